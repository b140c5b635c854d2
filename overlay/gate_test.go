package overlay

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"

	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// connectStranger connects a plain libp2p host, which has no gate and no certificate.
func connectStranger(t testing.TB, n *Network, addr ma.Multiaddr) (host.Host, network.Conn) {
	t.Helper()
	h := must(libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics(), libp2p.ResourceManager(&network.NullResourceManager{})))
	t.Cleanup(func() { _ = h.Close() })
	h.Peerstore().AddAddr(n.ID(), addr, longWait)
	return h, must(h.Network().DialPeer(t.Context(), n.ID()))
}

func TestAStrangerGetsNothingButHelloAndJoin(t *testing.T) {
	t.Parallel()
	admin := found(t)
	member := add(t, admin, "")
	admin.Channel("test", rpc.ChannelConfig{Receive: func(peer.ID, []byte) { t.Error("a stranger's message arrived") }})
	protocols := admin.host.Mux().Protocols()
	if len(protocols) < 12 {
		t.Fatalf("only %v are served", protocols)
	}
	var all sync.WaitGroup
	for i, id := range protocols {
		if id == admission.HelloProtocol || id == admission.JoinProtocol {
			continue
		}
		h, c := connectStranger(t, admin, admin.Addrs()[i%2])
		all.Go(func() {
			var reply pb.Hello
			err := rpc.Exchange(t.Context(), c, admission.HelloProtocol, &pb.Hello{Version: &pb.Version{Protocol: 1, OldestProtocol: 1}, Chain: member.self.Signer().Chain}, &reply, admission.MaxNews)
			if err != nil || !strings.Contains(reply.Refusal, "another peer's") {
				t.Errorf("showing a member's certificate gave %v, %v", &reply, err)
			}
			s := must(c.NewStream(t.Context()))
			lazy := multistream.NewMSSelect(s, id)
			_, _ = lazy.Write(append([]byte{64}, make([]byte, 64)...))
			got, err := io.ReadAll(lazy)
			if len(got) > 0 || !resetByGate(err) {
				t.Errorf("%s gave a stranger %q, %v", id, got, err)
			}
			if len(admin.host.Peerstore().Addrs(h.ID())) > 0 {
				t.Errorf("%s made the member remember a stranger", id)
			}
		})
	}
	all.Wait()
	if len(admin.Known()) != 1 {
		t.Errorf("the member knows %v", admin.Known())
	}
}

func TestAStrangerIsBoundedInBytesStreamsAndTime(t *testing.T) {
	t.Parallel()
	admin := found(t, onTCP)
	h, c := connectStranger(t, admin, admin.Addrs()[0])
	if rpc.Exchange(t.Context(), c, admission.JoinProtocol, &pb.JoinRequest{Network: make([]byte, rpc.SmallMessage)}, &pb.JoinReply{}, admission.MaxNews) == nil {
		t.Error("an oversized request was answered")
	}
	const strangerStreams = 8
	ended := make(chan error, 100)
	for range cap(ended) {
		s := must(c.NewStream(t.Context()))
		go func() {
			_, err := io.ReadAll(s)
			ended <- err
		}()
	}
	for range cap(ended) - strangerStreams {
		if err := receive(t, ended); !resetByGate(err) {
			t.Fatalf("a surplus stream ended with %v", err)
		}
	}
	eventually(t, "the stranger is cut off", func() bool { return len(h.Network().Conns()) == 0 })
}

func TestAFloodOfStrangersDoesNotKeepMembersOut(t *testing.T) {
	admin := found(t, onTCP)
	member := add(t, admin, "")
	lost := eventsOf(admin, Disconnected)
	echo := func(_ context.Context, _ peer.ID, req []byte) ([]byte, error) { return req, nil }
	admin.Service("echo", 10, echo)
	service := member.Service("echo", 10, echo)
	for range 2 * link.MaxStrangers {
		connectStranger(t, admin, admin.Addrs()[0])
		must(service.Call(t.Context(), admin.ID(), nil))
		strangers := slices.DeleteFunc(admin.swarm.Conns(), func(c network.Conn) bool { return !admin.links.IsStranger(c) })
		if count := len(strangers); count > link.MaxStrangers+1 {
			t.Errorf("%d strangers are connected", count)
		}
	}
	add(t, admin, "")
	if len(lost) > 0 {
		t.Errorf("got %+v", <-lost)
	}
}

func TestAnIncompatiblePeerIsToldBothVersions(t *testing.T) {
	admin := found(t)
	_, c := connectStranger(t, admin, admin.Addrs()[0])
	future := &pb.Version{Protocol: 9, OldestProtocol: 7, Software: "v9.0.0\x1b[2J"}
	var hello pb.Hello
	var joined pb.JoinReply
	_ = rpc.Exchange(t.Context(), c, admission.HelloProtocol, &pb.Hello{Version: future}, &hello, admission.MaxNews)
	_ = rpc.Exchange(t.Context(), c, admission.JoinProtocol, &pb.JoinRequest{Version: future}, &joined, admission.MaxNews)
	want := "incompatible versions: kith " + admission.SoftwareVersion() + " speaks protocol 1, " +
		"and kith v9.0.0?[2J speaks protocol 9 and none before 7; upgrade the older peer"
	if hello.Refusal != want || joined.Failure.GetMessage() != want {
		t.Errorf("hello gave %q, and join %q", hello.Refusal, joined.Failure.GetMessage())
	}
}

func TestAnIncompatibleMemberIsDiagnosed(t *testing.T) {
	admin := found(t)
	future := must(libp2p.New(libp2p.ListenAddrs(onTCP), libp2p.DisableMetrics()))
	defer future.Close()
	future.SetStreamHandler(admission.HelloProtocol, func(s network.Stream) {
		_ = rpc.WriteReply(s, &pb.Hello{Version: &pb.Version{Protocol: 9, OldestProtocol: 7, Software: "v9.0.0"}})
	})
	admin.Learn(future.ID(), future.Addrs())
	report := admin.ExamineLink(t.Context(), future.ID())
	if wantError(t, report.Err, "v9.0.0", admission.SoftwareVersion()); !report.Refused {
		t.Errorf("got %+v", report)
	}
}

// resetByGate reports whether a stream was reset by the gate.
func resetByGate(err error) bool {
	var reset *network.StreamError
	return errors.As(err, &reset) && reset.ErrorCode == network.StreamResourceLimitExceeded
}
