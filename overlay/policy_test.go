package overlay

import (
	"errors"
	"net/netip"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func TestWhichPrivateAddressesAreDialled(t *testing.T) {
	home, office := []netip.Addr{netip.MustParseAddr("203.0.113.1")}, []netip.Addr{netip.MustParseAddr("203.0.113.2")}
	private := ma.StringCast("/ip4/192.168.1.5/tcp/1")
	relayed := []ma.Multiaddr{private, ma.StringCast("/ip4/203.0.113.9/tcp/1/p2p-circuit")}
	for _, test := range []struct {
		name   string
		site   []netip.Addr
		member contact
		want   bool
	}{
		{"behind the same NAT", home, contact{site: home}, true},
		{"behind another NAT", home, contact{site: office}, false},
		{"its site is not known yet", home, contact{}, false},
		{"this site is not known yet", nil, contact{site: office}, false},
		{"known by gossip to need a relay", nil, contact{heard: relayed}, false},
		{"a network with no internet", nil, contact{told: []ma.Multiaddr{private}}, true},
		{"over a VPN", home, contact{site: office, near: true}, true},
		{"the address has worked before", home, contact{proven: private}, true},
	} {
		if got := mayDialPrivate(test.site, test.member, ipOf(private)); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}

func TestAPeerOnLoopbackDialsNothingElse(t *testing.T) {
	n, other := found(t), found(t)
	for addr, want := range map[string]bool{
		"/ip4/127.0.0.1/tcp/1": true, "/ip6/::1/tcp/1": true,
		"/ip4/192.168.1.5/tcp/1": false, "/ip4/203.0.113.1/udp/1/quic-v1": false, "/dns4/example.com/tcp/1/ws": false,
	} {
		if got := n.policy.InterceptAddrDial(other.ID(), ma.StringCast(addr)); got != want {
			t.Errorf("%s: got %v", addr, got)
		}
	}
	// The policy is in the dial's path: it stops even a circuit on loopback.
	n.Learn(other.ID(), []ma.Multiaddr{addrOf(found(t)).Encapsulate(ma.StringCast("/p2p-circuit"))})
	eventually(t, "the dial is out of bounds", func() bool { return errors.Is(n.Connect(t.Context(), other.ID()), errOutOfBounds) })
}
