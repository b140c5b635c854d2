package overlay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/internal/protofile"
)

func TestJoinOverEachTransport(t *testing.T) {
	for _, listen := range []string{"/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0/ws"} {
		t.Run(listen, func(t *testing.T) {
			addr := ma.StringCast(listen)
			admin := found(t, addr)
			a, b := add(t, admin, ""), add(t, admin, "admin")
			awaitMesh(t, admin, a, b)
			if path, _ := a.Path(b.ID()); path.Transport != maddr.Transport(addr) || path.Kind != "lan" {
				t.Errorf("the path is %+v", path)
			}
			if b.IsAdmin(a.ID()) || !a.IsAdmin(b.ID()) || a.NetworkID() != admin.NetworkID() {
				t.Error("the members disagree with their certificates")
			}
		})
	}
}

// tokenListing rewrites a token so that it lists only the given members.
func tokenListing(text string, members ...*Network) string {
	token := must(trust.ParseToken(text))
	token.Members = nil
	for _, m := range members {
		token.Members = append(token.Members, must(maddr.ParsePeer(addrOf(m))))
	}
	return must(token.Encode())
}

func TestAMemberForwardsAJoinToAnAdmin(t *testing.T) {
	admin := found(t)
	member := add(t, admin, "")
	newcomer := start(t, Config{Token: tokenListing(invite(t, admin, admission.InviteOptions{}), member)})
	awaitMesh(t, admin, member, newcomer)
}

func TestATokenOutlivesItsInviter(t *testing.T) {
	founder := found(t)
	second := add(t, founder, "admin")
	token := invite(t, founder, admission.InviteOptions{})
	_ = founder.Close()
	awaitMesh(t, second, start(t, Config{Token: token}))
}

func TestANewcomerThatCanDialNobodyJoinsWhenDialled(t *testing.T) {
	admin := found(t)
	newcomer := open(t, Config{Token: tokenListing(invite(t, admin, admission.InviteOptions{}))})
	joined := make(chan error, 1)
	go func() { joined <- join(t, newcomer) }()
	ctx, cancel := context.WithTimeout(t.Context(), longWait)
	defer cancel()
	if _, err := admin.Dial(ctx, addrOf(newcomer)); err != nil {
		t.Fatal(err)
	}
	if err := receive(t, joined); err != nil {
		t.Fatal(err)
	}
	awaitMesh(t, admin, newcomer)
}

func TestRefusedInvitations(t *testing.T) {
	admin := found(t)
	spent, cancelled := invite(t, admin, admission.InviteOptions{Uses: 2}), invite(t, admin, admission.InviteOptions{})
	start(t, Config{Token: spent})
	start(t, Config{Token: spent})
	must(admin.CancelInvitation(t.Context(), cancelled))
	expired := invite(t, admin, admission.InviteOptions{TTL: time.Nanosecond})
	for reason, token := range map[string]string{"used up": spent, "cancelled": cancelled, "expired": expired} {
		n := open(t, Config{Token: token})
		err := join(t, n)
		wantError(t, err, reason, "peer invite")
		if !errors.Is(err, api.ErrDenied) {
			t.Errorf("%v is not ErrDenied", err)
		}
		_ = n.Close()
		start(t, Config{Dir: n.cfg.Dir, Token: invite(t, admin, admission.InviteOptions{})})
	}
	if left := must(admin.Invitations(t.Context())); len(left) != 0 {
		t.Errorf("still open: %+v", left)
	}
}

func TestOnlyAdminsAdminister(t *testing.T) {
	admin := found(t)
	member := add(t, admin, "")
	_, inviting := member.Invite(t.Context(), admission.InviteOptions{})
	_, revoking := member.Revoke(t.Context(), admin.ID())
	if !errors.Is(inviting, api.ErrDenied) || !errors.Is(revoking, api.ErrDenied) {
		t.Errorf("a member's invite gave %v, and its revoke %v", inviting, revoking)
	}
}

func TestMembersRejoinWithoutTheirInviter(t *testing.T) {
	admin := found(t)
	a, b, c := add(t, admin, ""), add(t, admin, ""), add(t, admin, "")
	awaitMesh(t, admin, a, b, c)
	before := a.Addrs()
	for _, n := range []*Network{admin, a, b, c} {
		_ = n.Close()
	}
	// Two come back elsewhere, and find each other through the one that did not move.
	elsewhere := func(n *Network, ip string) *Network {
		return start(t, Config{Dir: n.cfg.Dir, Listen: []ma.Multiaddr{ma.StringCast("/ip4/" + ip + "/tcp/0/ws")}})
	}
	b, c = elsewhere(b, "127.0.0.1"), elsewhere(c, "127.0.0.1")
	a = restart(t, a)
	if !maddr.Equal(before, a.Addrs()) {
		t.Fatalf("the ports moved from %v to %v", before, a.Addrs())
	}
	awaitMesh(t, a, b, c)
}

func TestBadBootstrapAddressesAreWarnings(t *testing.T) {
	admin, foreign, dead := found(t), found(t), found(t)
	bootstrap := []ma.Multiaddr{addrOf(foreign), addrOf(dead)}
	_ = dead.Close()
	var log logBuffer
	token := invite(t, admin, admission.InviteOptions{})
	n := start(t, Config{Token: token, Bootstrap: bootstrap, Logger: log.logger()})
	awaitMesh(t, admin, n)
	eventually(t, "both are reported", func() bool { return strings.Count(log.String(), "cannot use a bootstrap address") == 2 })
	if !strings.Contains(log.String(), "another network") || strings.Contains(log.String(), token[5:40]) {
		t.Errorf("the log is:\n%s", log.String())
	}
	if len(n.Known()) != 1 || len(foreign.Known()) != 0 {
		t.Errorf("the networks mixed: %v and %v", n.Known(), foreign.Known())
	}
}

func TestBootstrapByName(t *testing.T) {
	admin := found(t, onTCP)
	named := ma.StringCast(fmt.Sprintf("/dns4/localhost/tcp/%d/p2p/%s", maddr.Port(admin.Addrs()[0]), admin.ID()))
	n := start(t, Config{Token: tokenListing(invite(t, admin, admission.InviteOptions{})), Bootstrap: []ma.Multiaddr{named}})
	awaitMesh(t, admin, n)
}

func TestAPortInUseIsAnError(t *testing.T) {
	first := found(t)
	for _, taken := range first.Addrs() {
		dir := t.TempDir()
		must(admission.Found(dir))
		_, err := Open(Config{Dir: dir, Listen: []ma.Multiaddr{onTCP, taken}})
		wantError(t, err, "in use", "--listen")
	}
}

func TestARememberedPortThatIsTakenIsGivenUp(t *testing.T) {
	n := found(t, onTCP)
	port := maddr.Port(n.Addrs()[0])
	_ = n.Close()
	defer must(net.Listen("tcp4", fmt.Sprint("127.0.0.1:", port))).Close()
	if got := maddr.Port(restart(t, n).Addrs()[0]); got == port || got == 0 {
		t.Errorf("the port is %d", got)
	}
}

func TestDataDirectories(t *testing.T) {
	admin := found(t)
	reopen := func(dir, token string) error {
		_, err := Open(Config{Dir: dir, Token: token, Listen: []ma.Multiaddr{onTCP}})
		return err
	}
	wantError(t, reopen(t.TempDir(), ""), "peer init", "--token")
	_, err := admission.Found(admin.cfg.Dir)
	wantError(t, err, "already belongs")
	wantError(t, reopen(admin.cfg.Dir, invite(t, found(t), admission.InviteOptions{})), "another network")

	leaver := add(t, admin, "")
	must(leaver.Leave(t.Context(), false))
	if err := leaver.Close(); err != nil {
		t.Fatal(err)
	}
	wantError(t, reopen(leaver.cfg.Dir, ""), "has left")
	awaitMesh(t, admin, start(t, Config{Dir: leaver.cfg.Dir, Token: invite(t, admin, admission.InviteOptions{})}))

	newer := copyDir(t, admin.cfg.Dir)
	saved := must(readMembership(newer))
	saved.Format = 1000
	_ = protofile.Write(newer, membershipFile, saved)
	wantError(t, reopen(newer, ""), "newer version")
}

func TestADirectoryIsBoundToItsMachine(t *testing.T) {
	dir := t.TempDir()
	must(admission.Found(dir))
	saved := must(readMembership(dir))
	if len(saved.Machine) == 0 {
		t.Skip("this machine has no identifier")
	}
	saved.Machine[0]++
	_ = protofile.Write(dir, membershipFile, saved)
	_, err := Open(Config{Dir: dir, Listen: []ma.Multiaddr{onTCP}})
	wantError(t, err, "another machine", "peer adopt")
	if err := admission.Adopt(dir); err != nil {
		t.Fatal(err)
	}
	start(t, Config{Dir: dir})
}

func TestAnIdentityRunningTwiceIsReported(t *testing.T) {
	admin := found(t)
	original := add(t, admin, "")
	clone := open(t, Config{Dir: copyDir(t, original.cfg.Dir)})
	reports := []<-chan Event{eventsOf(admin, Duplicated), eventsOf(original, Duplicated), eventsOf(clone, Duplicated)}
	if err := join(t, clone); err != nil {
		t.Fatal(err)
	}
	for _, report := range reports {
		if e := receive(t, report); e.Peer != original.ID() || strings.Count(e.Detail, "/ip4/127.0.0.1/") != 2 {
			t.Errorf("got %+v", e)
		}
	}
	if clone.Connected(admin.ID()) {
		t.Error("the second process was admitted")
	}
}

func TestARestartIsNoDuplicate(t *testing.T) {
	admin := found(t, onQUIC)
	member := add(t, admin, "")
	reports := eventsOf(admin, Duplicated)
	for range 3 {
		member = restart(t, member)
		awaitMesh(t, admin, member)
	}
	if len(reports) > 0 {
		t.Errorf("got %+v", <-reports)
	}
}
