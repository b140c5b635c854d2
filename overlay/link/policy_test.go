package link

import (
	"net/netip"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
)

func TestWhichPrivateAddressesAreDialled(t *testing.T) {
	home, office := []netip.Addr{netip.MustParseAddr("203.0.113.1")}, []netip.Addr{netip.MustParseAddr("203.0.113.2")}
	private := ma.StringCast("/ip4/192.168.1.5/tcp/1")
	relayed := []ma.Multiaddr{private, ma.StringCast("/ip4/203.0.113.9/tcp/1/p2p-circuit")}
	for _, test := range []struct {
		name   string
		site   []netip.Addr
		member Contact
		want   bool
	}{
		{"behind the same NAT", home, Contact{Site: home}, true},
		{"behind another NAT", home, Contact{Site: office}, false},
		{"its site is not known yet", home, Contact{}, false},
		{"this site is not known yet", nil, Contact{Site: office}, false},
		{"known by gossip to need a relay", nil, Contact{Gossiped: relayed}, false},
		{"a network with no internet", nil, Contact{Announced: []ma.Multiaddr{private}}, true},
		{"over a VPN", home, Contact{Site: office, Near: true}, true},
		{"the address has worked before", home, Contact{LastDialled: private}, true},
	} {
		if got := mayDialPrivate(test.site, test.member, maddr.IP(private)); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}
