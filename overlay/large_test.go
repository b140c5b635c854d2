package overlay

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"
	"github.com/libp2p/go-libp2p/gologshim"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/internal/simnet"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

const testRTT = 40 * time.Millisecond

func init() { gologshim.SetDefaultHandler(slog.DiscardHandler) } // libp2p complains that a wire has no keep-alive

func onWire(wires *simnet.Network, machine byte, cfg Config) Config {
	return onSubnet(wires, 127, machine, cfg)
}

func onSubnet(wires *simnet.Network, subnet, machine byte, cfg Config) Config {
	ip := netip.AddrFrom4([4]byte{subnet, 0, 0, machine})
	cfg.Wire, cfg.Listen = wires.Boot(ip), []ma.Multiaddr{ma.StringCast(fmt.Sprintf("/ip4/%s/tcp/4747", ip))}
	return cfg
}

// inLargeNetwork runs a scenario in virtual time. The hubs are protected by everybody, so nobody
// lacks links; a and b are still connected; and all know of so many more that the network is large.
func inLargeNetwork(t *testing.T, scenario func(t *testing.T, wires *simnet.Network, hubs []*Network, a, b *Network)) {
	inLargeSubnet(t, 127, scenario)
}

func inLargeSubnet(t *testing.T, subnet byte, scenario func(t *testing.T, wires *simnet.Network, hubs []*Network, a, b *Network)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		wires, dir := simnet.New(simnet.Link{Delay: testRTT / 2}), t.TempDir()
		must(admission.Found(dir))
		all := []*Network{start(t, onSubnet(wires, subnet, 1, Config{Dir: dir}))}
		all[0].SetLedger(new(ledgertest.Ledger))
		for len(all) < link.MinLinks+3 {
			all = append(all, start(t, onSubnet(wires, subnet, byte(len(all)+1), Config{Token: invite(t, all[0], admission.InviteOptions{})})))
		}
		awaitMesh(t, all...)
		hubs := slices.Clip(all[:len(all)-2])
		for _, n := range all {
			for _, hub := range hubs {
				n.Protect(hub.ID(), "test")
			}
			pretendLarge(t, n)
		}
		scenario(t, wires, hubs, all[len(hubs)], all[len(hubs)+1])
	})
}

func pretendLarge(t *testing.T, n *Network) {
	for n.book.Small() {
		n.Learn(test.RandPeerIDFatal(t), nil)
	}
}

func TestALinkClosesWhenNeitherEndHasAUseForIt(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, hubs []*Network, a, b *Network) {
		a.Protect(b.ID(), "test")
		closed := eventsOf(a, Disconnected)
		time.Sleep(2 * time.Minute)
		if len(closed) > 0 {
			t.Fatal("a link was closed that one end protects")
		}
		a.Unprotect(b.ID(), "test")
		if e := receive(t, closed); e.Peer != b.ID() {
			t.Fatal("the wrong link was closed")
		}
		time.Sleep(time.Minute)
		if got := len(a.links.IDs()); got != len(hubs) {
			t.Errorf("%d members are connected, want the %d that are protected", got, len(hubs))
		}
	})
}

func TestALinkClosesWhoseEndsFallIdleTogether(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, _ []*Network, a, b *Network) {
		a.Protect(b.ID(), "test")
		b.Protect(a.ID(), "test")
		time.Sleep(time.Minute + restTick/2)
		a.Unprotect(b.ID(), "test")
		b.Unprotect(a.ID(), "test")
		time.Sleep(time.Minute)
		if a.Connected(b.ID()) {
			t.Error("the link is still open")
		}
	})
}

// A circuit's address has one of the relay's, and in a large network the relay is seldom connected.
func TestAHiddenMemberIsReachedThroughARelayThatIsNotConnected(t *testing.T) {
	for name, prepare := range map[string]func(a, relay *Network) ma.Multiaddr{
		"the address in the circuit does not work from here": func(_, _ *Network) ma.Multiaddr {
			return ma.StringCast("/ip4/10.0.0.99/tcp/4747")
		},
		"a dial of the relay has failed before": func(a, relay *Network) ma.Multiaddr {
			a.swarm.Backoff().AddBackoff(relay.ID(), relay.Addrs()[0])
			return relay.Addrs()[0]
		},
	} {
		t.Run(name, func(t *testing.T) {
			// A peer that listens only on loopback uses no relay.
			inLargeSubnet(t, 10, func(t *testing.T, _ *simnet.Network, hubs []*Network, a, relay *Network) {
				hidden := hubs[1]
				a.Unprotect(hidden.ID(), "test")
				a.Drop(hidden.ID())
				a.Drop(relay.ID())
				time.Sleep(time.Second)
				a.host.Peerstore().ClearAddrs(relay.ID()) // as libp2p does a while after a connection
				must(client.Reserve(t.Context(), hidden.host, peer.AddrInfo{ID: relay.ID()}))
				a.Forget(hidden.ID())
				circuit := prepare(a, relay).Encapsulate(ma.StringCast("/p2p/" + relay.ID().String() + "/p2p-circuit"))
				a.Learn(hidden.ID(), []ma.Multiaddr{circuit})
				if a.Connected(relay.ID()) || a.Connected(hidden.ID()) {
					t.Fatal("a link has come back")
				}
				if err := a.Connect(t.Context(), hidden.ID()); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}

func TestClosingAnIdleLinkLosesNoCall(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, _ []*Network, a, b *Network) {
		echo := func(_ context.Context, _ peer.ID, request []byte) ([]byte, error) { return request, nil }
		services := map[*Network]*rpc.Service{a: a.Service("echo", 100, echo), b: b.Service("echo", 100, echo)}
		asked := func() bool {
			return slices.ContainsFunc(slices.Concat(a.swarm.ConnsToPeer(b.ID()), b.swarm.ConnsToPeer(a.ID())), func(c network.Conn) bool {
				return slices.ContainsFunc(c.GetStreams(), func(s network.Stream) bool { return s.Protocol() == closeProtocol })
			})
		}
		// Either end calls at each stage of the question and the closing.
		for i := range 12 {
			from, to := []*Network{a, b}[i%2], []*Network{b, a}[i%2]
			for deadline := time.Now().Add(time.Minute); !asked(); time.Sleep(testRTT / 4) {
				if time.Now().After(deadline) {
					t.Fatal("nobody asks to close the link")
				}
			}
			time.Sleep(time.Duration(i/2) * testRTT / 3)
			if _, err := services[from].Call(t.Context(), to.ID(), nil); err != nil {
				t.Fatalf("call %d: %v", i, err)
			}
		}
	})
}

// dialAgain opens a second connection, as two members do that dial each other at once.
func dialAgain(t *testing.T, a, b *Network) {
	eventually(t, "there are two connections", func() bool {
		a.Drop(b.ID())
		time.Sleep(testRTT)
		both := make(chan error, 2)
		go func() { both <- a.Connect(t.Context(), b.ID()) }()
		go func() { both <- b.Connect(t.Context(), a.ID()) }()
		<-both
		<-both
		time.Sleep(10 * testRTT)
		return len(a.links.To(b.ID())) == 2
	})
}

func TestTheSecondOfTwoConnectionsClosesWithoutLoss(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, _ []*Network, a, b *Network) {
		dialAgain(t, a, b)
		var received atomic.Int64
		cfg := rpc.ChannelConfig{Receive: func(peer.ID, []byte) { received.Add(1) }, Lost: func(peer.ID) { t.Error("a stream broke") }}
		fromA, fromB := a.Channel("test", cfg), b.Channel("test", cfg)
		const rounds = 400
		for range rounds {
			fromA.Send(b.ID(), nil)
			fromB.Send(a.ID(), nil)
			time.Sleep(100 * time.Millisecond)
		}
		if links, got := len(a.links.To(b.ID())), received.Load(); links != 1 || got != 2*rounds {
			t.Errorf("%d connections are open, and %d of %d messages came", links, got, 2*rounds)
		}
		time.Sleep(time.Minute) // until the streams have ended
	})
}

func TestPubsubKeepsSubscriptionsWhenAStreamEnds(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, _ []*Network, a, b *Network) {
		a.Protect(b.ID(), "test")
		for _, n := range []*Network{a, b} {
			must(n.Subscribe("topic", func(peer.ID, []byte) {}))
		}
		// That is what the end of one of two connections does, here more often than the library forgives.
		for i := range 8 {
			time.Sleep(10 * time.Second)
			if !slices.Contains(a.TopicPeers("topic"), b.ID()) || !slices.Contains(b.TopicPeers("topic"), a.ID()) {
				t.Fatalf("a subscription is forgotten after %d streams have ended", i)
			}
			_ = a.PubSub.host.streamTo(b.ID()).Stream.Reset()
		}
	})
}

func noteAllRunning(boots uint64, all ...*Network) {
	for _, n := range all {
		for _, other := range all {
			if other != n {
				n.NoteRunning(other.ID(), boots)
			}
		}
	}
}

// There is no gossip here, and a large network passes no contacts on but those of admins.
func TestTheDHTFindsAMemberThatHasMoved(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, wires *simnet.Network, hubs []*Network, a, b *Network) {
		noteAllRunning(1, append(hubs, a)...)
		_ = b.Close()
		time.Sleep(time.Second)
		moved := open(t, onWire(wires, 99, Config{Dir: b.cfg.Dir}))
		moved.Forget(a.ID()) // so that it cannot tell a itself
		pretendLarge(t, moved)
		if err := join(t, moved); err != nil {
			t.Fatal(err)
		}
		if a.Connect(t.Context(), moved.ID()) == nil {
			t.Fatal("the old address still works")
		}
		noteAllRunning(1, append(hubs, moved)...)
		time.Sleep(time.Hour) // libp2p has long forgotten the addresses of those that are not connected
		if known, _ := a.book.Get(b.ID()); ma.Contains(known.Addrs(), moved.Addrs()[0]) {
			t.Fatal("the new address came by another way")
		}
		a.NoteRunning(moved.ID(), 1)
		eventually(t, "the member is reached", func() bool { return a.Connect(t.Context(), moved.ID()) == nil })
	})
}

func TestRecordsFollowTheirKeepers(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, hubs []*Network, a, b *Network) {
		expect := func(when string) {
			time.Sleep(2 * calmTime)
			if result, err := b.FindProviders(t.Context(), "key"); !slices.Equal(result.Found, []peer.ID{a.ID()}) {
				t.Fatalf("%s, the DHT lists %v: %v", when, result.Found, err)
			}
		}
		noteAllRunning(1, append(hubs, a)...)
		for _, hub := range hubs {
			b.NoteRunning(hub.ID(), 1) // b keeps no records, and a has none of its own
		}
		a.Provide("key")
		expect("at first")
		for i, hub := range hubs {
			_ = hub.Close()
			hubs[i] = start(t, hub.cfg)
			a.NoteRunning(hub.ID(), 2)
		}
		expect("after all keepers have restarted")
		for _, hub := range hubs {
			_ = hub.Close()
		}
		if _, err := b.FindProviders(t.Context(), "key"); err == nil {
			t.Error("a search that nobody answered has succeeded")
		}
		for _, hub := range hubs {
			a.NoteStopped(hub.ID())
			b.NoteStopped(hub.ID())
		}
		noteAllRunning(1, a, b)
		expect("after they have died")
	})
}

func TestEnrolmentReachesAMemberBehindManyThatAreSilent(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, hubs []*Network, a, _ *Network) {
		admin := hubs[0]
		a.Unprotect(admin.ID(), "test")
		a.Drop(admin.ID())
		time.Sleep(time.Second)
		for i := range byte(100) { // these IDs sort before real ones
			admin.Learn(peer.ID([]byte{0, 1, i}), []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.99/tcp/4747")})
		}
		if admin.Connected(a.ID()) {
			t.Fatal("the link has come back")
		}
		if err := admin.EnrolMembers(t.Context()); err != nil {
			t.Fatal(err)
		}
		if !admin.Connected(a.ID()) {
			t.Error("a running member was not asked for its certificate")
		}
	})
}

// libp2p tries one relay at a time, in any order, and a silent one uses up the dial.
func TestASecondDialGoesThroughTheRelayThatAnswers(t *testing.T) {
	inLargeSubnet(t, 10, func(t *testing.T, _ *simnet.Network, hubs []*Network, a, relay *Network) {
		hidden := hubs[1]
		must(client.Reserve(t.Context(), hidden.host, peer.AddrInfo{ID: relay.ID()}))
		a.Unprotect(hidden.ID(), "test")
		circuits := []ma.Multiaddr{relay.Addrs()[0].Encapsulate(ma.StringCast("/p2p/" + relay.ID().String() + "/p2p-circuit"))}
		for range 3 {
			circuits = append(circuits, ma.StringCast("/ip4/10.0.0.99/tcp/4747/p2p/"+test.RandPeerIDFatal(t).String()+"/p2p-circuit"))
			a.policy.Allow(peer.AddrInfo{ID: maddr.Relay(circuits[len(circuits)-1]), Addrs: []ma.Multiaddr{ma.StringCast("/ip4/10.0.0.99/tcp/4747")}})
		}
		for range 6 {
			a.Drop(hidden.ID())
			a.Drop(relay.ID())
			time.Sleep(time.Second)
			a.Forget(hidden.ID())
			a.Learn(hidden.ID(), circuits)
			if a.Connect(t.Context(), hidden.ID()) != nil {
				time.Sleep(time.Second)
				if err := a.Connect(t.Context(), hidden.ID()); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
