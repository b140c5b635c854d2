package overlay

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

// relayedPair returns two members that are connected only through a third, and
// that dial nobody by themselves.
func relayedPair(t *testing.T) (a, b *Network) {
	relay := found(t, onTCP)
	a, b = add(t, relay, ""), add(t, relay, "")
	// On a machine with a public address, only having met lets a dial b's private one.
	awaitMesh(t, a, b)
	for _, n := range []*Network{relay, a, b} {
		_ = n.Close()
	}
	relay, a, b = open(t, relay.cfg), open(t, a.cfg), open(t, b.cfg)
	for _, n := range []*Network{a, b} {
		_ = n.kademlia.Close()
		n.policy.LoopbackOnly = false // which allows circuits; every address is still on loopback
		must(n.dialer.Connect(t.Context(), relay.ID()))
	}
	must(client.Reserve(t.Context(), b.host, peer.AddrInfo{ID: relay.ID()}))
	a.host.Peerstore().AddAddr(b.ID(), addrOf(relay).Encapsulate(ma.StringCast("/p2p-circuit")), longWait)
	must(a.swarm.DialPeer(t.Context(), b.ID()))
	eventually(t, "they are relayed", func() bool {
		path, _ := a.Path(b.ID())
		return path.Relay == relay.ID()
	})
	return a, b
}

func TestTrafficLeavesARelayWithoutLoss(t *testing.T) {
	t.Parallel()
	a, b := relayedPair(t)
	var received atomic.Uint64
	cfg := rpc.ChannelConfig{
		Lost: func(peer.ID) { t.Error("a stream broke") },
		Receive: func(_ peer.ID, msg []byte) {
			if got, want := binary.BigEndian.Uint64(msg), received.Add(1); got != want {
				t.Errorf("got message %d, want %d", got, want)
			}
		},
	}
	b.Channel("test", rpc.ChannelConfig{Receive: cfg.Receive})
	c := a.Channel("test", cfg)
	sent, msg := uint64(0), make([]byte, 1<<10)
	sendUntil := func(what string, done func() bool) {
		eventually(t, what, func() bool {
			for range 20 {
				if binary.BigEndian.PutUint64(msg, sent+1); c.Send(b.ID(), msg) {
					sent++
				}
			}
			return done()
		})
	}
	sendUntil("more has passed than libp2p's default limit", func() bool { return received.Load() > 1000 })
	a.workers.Go(a.upgrader.Run)
	sendUntil("the circuit is closed", func() bool { return !slices.ContainsFunc(a.links.To(b.ID()), (*link.Link).Relayed) })
	eventually(t, "everything has arrived", func() bool { return received.Load() == sent })
	_ = a.Close()
}
