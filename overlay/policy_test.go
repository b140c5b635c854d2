package overlay

import (
	"errors"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/link"
)

func TestAPeerOnLoopbackDialsNothingElse(t *testing.T) {
	n, other := found(t), found(t)
	for addr, want := range map[string]bool{
		"/ip4/127.0.0.1/tcp/1": true, "/ip6/::1/tcp/1": true,
		"/ip4/192.168.1.5/tcp/1": false, "/ip4/203.0.113.1/udp/1/quic-v1": false, "/dns4/example.com/tcp/1/ws": false,
	} {
		if got := n.policy.Permits(other.ID(), ma.StringCast(addr)); got != want {
			t.Errorf("%s: got %v", addr, got)
		}
	}
	// The policy is in the dial's path: it stops even a circuit on loopback.
	n.Learn(other.ID(), []ma.Multiaddr{addrOf(found(t)).Encapsulate(ma.StringCast("/p2p-circuit"))})
	eventually(t, "the dial is out of bounds", func() bool { return errors.Is(n.Connect(t.Context(), other.ID()), link.ErrOutOfBounds) })
}
