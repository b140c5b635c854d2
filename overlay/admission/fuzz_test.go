package admission

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"unicode"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// newFounder returns the parts of an admin that has a ledger, and no connection.
func newFounder(f *testing.F) (Config, *Admin, *Greeter) {
	dir := f.TempDir()
	must(Found(dir))
	self := must(LoadIdentity(dir, ""))
	h := must(libp2p.New(libp2p.Identity(self.key), libp2p.NoListenAddrs, libp2p.NoTransports, libp2p.DisableMetrics()))
	workers, _ := run.NewGroup()
	f.Cleanup(func() { _, _ = workers.Close(), h.Close() })
	cfg := Config{
		Self: self, Workers: workers, Logger: slog.New(slog.DiscardHandler), Host: h,
		Guests: NewGuests(), Links: link.NewTable(workers, nil, nil), Book: link.NewBook(dir, self.id, self.IsRevoked),
	}
	cfg.Dialer = link.NewDialer(link.DialerConfig{Links: cfg.Links})
	cfg.Endpoint = rpc.NewEndpoint(workers, h, cfg.Dialer)
	revocations := NewRevocations(cfg, func(peer.ID) { panic("a forged revocation was accepted") })
	admin := NewAdmin(cfg, revocations, func() []link.Contact { return nil })
	admin.SetLedger(new(ledgertest.Ledger))
	return cfg, admin, NewGreeter(cfg, revocations, NewDuplicates(cfg, func(peer.ID, string) {}), nil)
}

// connFrom is an open connection to a peer on this machine.
type connFrom struct {
	network.Conn
	id peer.ID
}

func (c connFrom) RemotePeer() peer.ID         { return c.id }
func (connFrom) RemoteMultiaddr() ma.Multiaddr { return ma.StringCast("/ip4/127.0.0.1/tcp/1") }
func (connFrom) LocalMultiaddr() ma.Multiaddr  { return ma.StringCast("/ip4/127.0.0.1/tcp/2") }
func (connFrom) IsClosed() bool                { return false }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func seed(f *testing.F, messages ...proto.Message) {
	for _, m := range messages {
		whole := wire.Encode(m)
		f.Add(whole)
		f.Add(whole[:len(whole)/2])
	}
	f.Add([]byte{})
}

// FuzzStranger feeds what a stranger may send, or answer, to the code that checks it.
func FuzzStranger(f *testing.F) {
	cfg, admin, greeter := newFounder(f)
	sponsor := newSponsor(cfg, admin)
	member := must(LoadIdentity(f.TempDir(), must(admin.Invite(f.Context(), InviteOptions{Uses: maxUses}))))
	c, token := connFrom{id: member.id}, member.token
	request := &pb.JoinRequest{Version: ownVersion(), Network: []byte(token.Network), Claim: token.Claim(member.id)}
	chain := must(sponsor.certify(c, request))
	hello := greeter.ownHello(c)
	hello.Chain = chain
	must(greeter.checkHello(c, hello))
	seed(f, hello, greeter.ownHello(c), request, &pb.JoinReply{Version: &pb.Version{OldestProtocol: 5}, Chain: chain})
	genuine := chain[0].Payload
	f.Fuzz(func(t *testing.T, msg []byte) {
		var hello pb.Hello
		if proto.Unmarshal(msg, &hello) == nil {
			greeter.revocations.acceptRevocations(hello.Revocations)
			if _, err := greeter.checkHello(c, &hello); err == nil && !bytes.Equal(hello.Chain[0].Payload, genuine) {
				t.Fatal("a forged certificate was accepted")
			}
		}
		var request pb.JoinRequest
		if proto.Unmarshal(msg, &request) == nil {
			if _, err := sponsor.certify(c, &request); err == nil && trust.InvitationID(request.Claim.Key) != token.InvitationID() {
				t.Fatal("a peer joined with no invitation")
			}
		}
		var reply pb.JoinReply
		if proto.Unmarshal(msg, &reply) == nil && member.adopt(reply.Chain) == nil && !bytes.Equal(reply.Chain[0].Payload, genuine) {
			t.Fatal("a forged certificate was adopted")
		}
	})
}

// FuzzMember feeds the handlers of a member's claims and probes.
func FuzzMember(f *testing.F) {
	cfg, admin, greeter := newFounder(f)
	seed(f, &pb.Claim{Key: []byte{1}}, &pb.Probe{DuplicateAddrs: []string{"one"}}, &pb.Probe{DuplicateAddrs: []string{"one", "\x1b[2J"}})
	f.Fuzz(func(t *testing.T, msg []byte) {
		var probe pb.Probe
		if proto.Unmarshal(msg, &probe) == nil {
			greeter.duplicates.hear(probe.DuplicateAddrs)
		}
		if detail, _ := greeter.duplicates.Get(cfg.Self.id); strings.ContainsFunc(detail, unicode.IsControl) {
			t.Fatalf("%q would reach a terminal", detail)
		}
		if _, err := rpc.Handle(admin.redeem)(t.Context(), "member", msg); err == nil {
			t.Fatal("a peer joined with no invitation")
		}
	})
}
