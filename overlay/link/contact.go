package link

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	pb "example.com/kith/overlay/overlaypb"
)

// Contact is what is known of how to reach one member. Its slices are
// replaced, never changed in place, so a copy is safe to read.
type Contact struct {
	ID            peer.ID
	Announced     []ma.Multiaddr // by the member, or by one connected to it
	Gossiped      []ma.Multiaddr // which may be older or newer
	LastDialled   ma.Multiaddr   // where a dial last succeeded
	Site          []netip.Addr   // where the outside sees it
	Admin         bool
	Reachable     bool // from the internet
	Near          bool // on a private network with this peer
	overQUIC      bool // LastDialled is, and dates from this run
	everConnected bool // in this run or an earlier one
}

// Addrs returns all its addresses, the best first.
func (c Contact) Addrs() []ma.Multiaddr {
	return maddr.Best(slices.Concat([]ma.Multiaddr{c.LastDialled}, c.Announced, c.Gossiped), 2*maddr.MaxAddrs)
}

// Encode returns the contact as it is sent and saved.
func (c Contact) Encode() *pb.Contact {
	addrs := c.Announced
	if len(addrs) == 0 {
		addrs = c.Gossiped
	}
	return &pb.Contact{
		Id: []byte(c.ID), Addrs: maddr.EncodeAll(addrs), Site: maddr.EncodeIPs(c.Site),
		Admin: c.Admin, Reachable: c.Reachable, Near: c.Near,
	}
}

// DecodeContact undoes Encode, and reports whether m names a peer.
func DecodeContact(m *pb.Contact) (Contact, bool) {
	id, err := peer.IDFromBytes(m.GetId())
	return Contact{
		ID: id, Announced: maddr.DecodeAll(m.GetAddrs()), Site: maddr.DecodeIPs(m.GetSite()),
		Admin: m.GetAdmin(), Reachable: m.GetReachable(), Near: m.GetNear(),
	}, err == nil
}

// SameContact compares what a member says of itself.
func SameContact(a, b Contact) bool {
	return maddr.Equal(a.Announced, b.Announced) && slices.Equal(a.Site, b.Site) && a.Reachable == b.Reachable && a.Admin == b.Admin
}
