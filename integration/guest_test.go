package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

// addGuest starts a guest with these grants.
func (n *network) addGuest(grants ...string) *node {
	flags := []string{"--role", "guest"}
	for _, grant := range grants {
		flags = append(flags, "--allow", grant)
	}
	guest := n.add()
	guest.start("--token", n.peers[0].invite(flags...))
	return guest
}

// memberOf waits until a guest has a spare member too, and returns the one in use.
func (n *network) memberOf(guest *node) (member *node) {
	eventually(n.t, func(ctx context.Context) error {
		d, err := guest.Client.Diagnose(ctx, "")
		if err != nil || len(d.Links) < 2 || d.Links[0].Name == "" {
			return fmt.Errorf("the guest has the links %+v (%w)", d.Links, err)
		}
		member = n.peers[slices.IndexFunc(n.peers, func(p *node) bool { return p.Name == d.Links[0].Name })]
		return nil
	})
	return member
}

// filesWith lists those under dir that hold text.
func filesWith(t *testing.T, dir, text string) (files []string) {
	noErrors(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
				files = append(files, path)
			}
		}
		return nil
	}))
	return files
}

func (p *node) awaitExit(reason string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		if p.Running() || !strings.Contains(p.Log(), reason) {
			return fmt.Errorf("%s has not ended with %q", p.Name, reason)
		}
		return nil
	})
}

func TestGuestDoesWhatItIsGranted(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	admin := n.peers[0]
	admin.cli("invite", "--allow", "read:x").fails(2, "--role guest")
	admin.cli("invite", "--role", "guest", "--allow", "eat:x").fails(2, "is not a grant")
	admin.cli("put", "app/motd", "hello").ok()
	guest := n.addGuest("read:app/*", "write:out/*")

	guest.cli("get", "app/motd").prints("hello")
	guest.cli("put", "app/motd", "mine").fails(1, "write:app/motd")
	guest.cli("get", "out/none").fails(3)
	guest.cli("members").fails(1, "permission denied")
	large := bytes.Repeat([]byte("0123456789"), 500_000)
	guest.pipe(large, "put", "out/large", "-").ok()
	if got := guest.cli("get", "out/large").ok(); got != string(large) {
		t.Errorf("a large value came back with %d bytes", len(got))
	}
	if status := decode[client.Status](guest.cli("status", "--json")); status.Role != "guest" {
		t.Errorf("its status is %+v", status)
	}
	shown := decode[client.Access](admin.cli("access", "show", guest.Name, "--json"))
	if own := decode[[]client.Access](guest.cli("access", "show", "--json")); shown.Role != client.RoleGuest ||
		!slices.Equal(shown.Grants, []string{"read:app/*", "write:out/*"}) || len(own) != 1 || !slices.Equal(own[0].Grants, shown.Grants) {
		t.Errorf("the admin shows %+v, and the guest %+v", shown, own)
	}
	if members := decode[[]memberJSON](admin.cli("members", "--json")); len(members) != 3 {
		t.Errorf("the guest is among the members: %+v", members)
	}

	n.peers[1].cli("access", "set", guest.Name, "--allow", "read:*").fails(1, "only an admin")
	admin.cli("access", "set", "p2", "--allow", "read:*").fails(2, "is a member")
	admin.cli("promote", guest.Name).fails(2, "is a guest")
	admin.cli("access", "set", guest.Name, "--allow", "write:app/*").ok()
	eventually(t, func(context.Context) error { return guest.cli("put", "app/motd", "mine").err() })
	guest.cli("get", "out/large").fails(1, "permission denied")

	member := n.memberOf(guest)
	member.Kill()
	// Each member learns of the new grants in its own time.
	eventually(t, func(context.Context) error { return guest.cli("put", "app/motd", "again").err() })
	guest.stop()
	guest.start()
	guest.cli("get", "app/motd").prints("again")
	member.start()

	guest.cli("leave").ok()
	guest.awaitExit("left the network")
	admin.cli("access", "show", shown.ID).fails(3)
	guest.tryRun().fails(2, "has left")
	guest.start("--token", admin.invite("--role", "guest"))
	admin.cli("revoke", guest.Name).ok()
	guest.awaitExit("revoked")
	guest.tryRun().fails(1, "revoked")
}

func TestPromoteAndDemote(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	eventually(t, n.whole)
	founder, heir := n.peers[0], n.peers[1]
	heir.cli("promote", "p2").fails(1, "only an admin")
	founder.cli("demote", "p1").fails(4, "last admin")
	founder.cli("promote", "p2").prints("p2 is now an admin.\n")
	founder.cli("promote", "p2").prints("p2 is an admin already.\n")
	founder.cli("demote", "p1").prints("p1 is now a member.\n")
	founder.cli("invite").fails(1, "only an admin")
	heir.cli("demote", "p2").fails(4, "last admin")
	heir.cli("group", "create", "orders").ok()
	n.add().start("--token", heir.invite())
	founder.stop()
	founder.start()
	eventually(t, n.whole)
	var roles []string
	for _, a := range decode[[]client.Access](founder.cli("access", "show", "--json")) {
		roles = append(roles, a.Name+" "+string(a.Role))
	}
	if want := []string{"p2 admin", "p1 member", "p3 member"}; !slices.Equal(roles, want) {
		t.Errorf("the roles are %q, want %q", roles, want)
	}
	founder.cli("leave").ok()
}

func TestUpgradeKeepsGuestsFromReleasedPeers(t *testing.T) {
	if *released == "" {
		t.Skip("it needs -released")
	}
	t.Parallel()
	n := startNetwork(t, 1)
	admin, old := n.peers[0], n.addReleased()
	old.start("--token", admin.invite("--role", "admin"))
	eventually(t, n.whole)
	oldAddress := decode[statusJSON](old.releasedCLI("status", "--json")).Addrs[0]
	token := admin.invite("--role", "guest", "--allow", "write:app/*", "--uses", "5")
	old.releasedCLI("invite").ok() // it tidies the invitations that it can see

	impostor := n.addReleased()
	impostor.launch("--token", token, "--bootstrap", oldAddress)
	impostor.awaitExit("cannot join")
	guest := n.add()
	guest.start("--token", token, "--bootstrap", oldAddress)
	guest.cli("put", "app/x", "1").ok()
	guest.stop()
	v, chain := visitWithKeyOf(t, guest, oldAddress)
	for _, hello := range hellosOf(chain) {
		if err := v.greet(hello); !errors.Is(err, errHelloRefused) {
			t.Errorf("the released peer's answer to a guest: %v", err)
		}
	}
	old.releasedCLI("run", "--data-dir", guest.Dir).fails(1, "newer version")

	// Changes of role pass a released peer by, and do it no harm.
	member := n.add()
	member.start("--token", admin.invite())
	eventually(t, n.whole)
	admin.cli("promote", member.Name).ok()
	member.cli("demote", admin.Name).ok()
	old.stop()
	old.start()
	old.releasedCLI("revoke", decode[client.Access](member.cli("access", "show", guest.Name, "--json")).ID).ok()
	member.cli("access", "show", guest.Name).fails(3)
	admin.cli("invite").fails(1, "only an admin")
	n.add().start("--token", member.invite())
	eventually(t, n.whole)
}

func TestDoctorFindsAProblemOnAGuestWithNoMember(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	guest := n.addGuest("read:*")
	eventually(t, func(context.Context) error { return guest.cli("doctor", "--check").err() })
	n.peers[0].stop()
	eventually(t, func(context.Context) error {
		if r := guest.cli("doctor", "--check"); r.code != 1 || !strings.Contains(r.stdout, "problem: ") {
			return fmt.Errorf("with no member: %s", r)
		}
		return nil
	})
}

func TestOneAllowTakesSeveralGrants(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	admin, guest := n.peers[0], n.add()
	guest.start("--token", admin.invite("--role", "guest", "--allow", "read:a", "write:b"))
	if got := decode[client.Access](admin.cli("access", "show", guest.Name, "--json")).Grants; !slices.Equal(got, []string{"read:a", "write:b"}) {
		t.Errorf("invited with %q", got)
	}
	if got := decode[client.Access](admin.cli("access", "set", guest.Name, "--allow", "read:c", "write:d", "--json")).Grants; !slices.Equal(got, []string{"read:c", "write:d"}) {
		t.Errorf("set to %q", got)
	}
	admin.cli("access", "set", guest.Name, "read:e", "--none").fails(2, "too many arguments")
}
