package nat

import (
	"slices"
	"sync"

	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	pb "example.com/kith/overlay/overlaypb"
)

// Reachability is what a peer has found out about how the internet reaches it.
// Its zero value knows nothing, and is ready.
type Reachability struct {
	mu        sync.Mutex
	inbound   pb.Reachability_Inbound
	udp       pb.Reachability_Udp
	confirmed []ma.Multiaddr // a member has dialled these from outside
	circuits  []ma.Multiaddr
}

// Public reports whether other sites can dial this peer.
func (r *Reachability) Public() bool { return r.encode().Inbound == pb.Reachability_INBOUND_OPEN }

// Addrs returns the addresses that were confirmed from outside, and those through relays.
func (r *Reachability) Addrs() []ma.Multiaddr {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.confirmed, r.circuits)
}

func (r *Reachability) encode() *pb.Reachability {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &pb.Reachability{Inbound: r.inbound, Udp: r.udp}
}

// needsRelay is false only with an open IPv4 port for TCP, which every member can dial.
func (r *Reachability) needsRelay() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(r.confirmed, func(a ma.Multiaddr) bool { return maddr.IP(a).Is4() && !maddr.IsQUIC(a) })
}

func (r *Reachability) setCircuits(circuits []ma.Multiaddr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.circuits = circuits
}

func (r *Reachability) setInbound(inbound pb.Reachability_Inbound, confirmed []ma.Multiaddr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inbound, r.confirmed = inbound, confirmed
}

func (r *Reachability) setUDP(udp pb.Reachability_Udp) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.udp = udp
}
