package monitor

import (
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
)

// Overlay is what the monitor uses of an overlay.Network.
type Overlay interface {
	ID() peer.ID
	Addrs() []ma.Multiaddr
	Description() []byte
	IsRevoked(peer.ID) bool
	Watch(func(overlay.Event)) (stop func())
	Channel(name string, cfg rpc.ChannelConfig) *rpc.Channel
	Service(name string, maxMessage int, handle rpc.Handler) *rpc.Service

	Known() []peer.ID
	AnyKnown() peer.ID
	Learn(peer.ID, []ma.Multiaddr)
	LearnDescribed(id peer.ID, addrs []ma.Multiaddr, description []byte)
	Forget(peer.ID)
	NoteRunning(id peer.ID, boots uint64)
	NoteStopped(peer.ID)

	Connected(peer.ID) bool
	BeginWith([]peer.ID)
	Seek(peer.ID)
	Drop(peer.ID)
	Protect(id peer.ID, tag string)
	Unprotect(id peer.ID, tag string)
}

const (
	protectTag = "monitor"
	maxAddrs   = 32
)

// describe puts into a profile how the local peer is reached.
func describe(net Overlay) func(*gossippb.Profile) {
	var addrs [][]byte
	for _, addr := range net.Addrs() {
		if transport, _ := peer.SplitAddr(addr); len(transport) > 0 && len(addrs) < maxAddrs {
			addrs = append(addrs, transport.Bytes())
		}
	}
	slices.SortFunc(addrs, slices.Compare)
	contact := append([]byte{}, net.Description()...) // set even if it is empty
	return func(p *gossippb.Profile) { p.Addrs, p.Contact = addrs, contact }
}

func peerIDs(ids []gossip.ID) (converted []peer.ID) {
	for _, id := range ids {
		converted = append(converted, peer.ID(id))
	}
	return converted
}

// connectedContact returns a random known peer if it is connected.
func connectedContact(net Overlay) gossip.ID {
	if id := net.AnyKnown(); id != "" && net.Connected(id) {
		return gossip.ID(id)
	}
	return ""
}

// tellOverlay passes on who is running, and where. The addresses of a dead peer stay,
// even once it is forgotten here, because they are how a long partition heals.
func tellOverlay(net Overlay, change gossip.Change) {
	member := change.Member
	id := peer.ID(member.ID())
	switch {
	case change.Forgotten:
	case member.Status == gossippb.Status_STATUS_LEFT:
		net.Forget(id)
	case member.Departed() && !change.New:
		net.NoteStopped(id)
		net.Drop(id)
	case member.Status == gossippb.Status_STATUS_ALIVE || change.New:
		learn(net, id, member.Profile)
	}
	if !member.Departed() {
		net.NoteRunning(id, member.Boots)
	}
}

func learn(net Overlay, id peer.ID, profile *gossippb.Profile) {
	var addrs []ma.Multiaddr
	for _, raw := range profile.GetAddrs() {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil && len(addrs) < maxAddrs {
			addrs = append(addrs, addr)
		}
	}
	if profile.Contact == nil {
		net.Learn(id, addrs)
	} else {
		net.LearnDescribed(id, addrs, profile.Contact)
	}
}

// protected is the peers that the overlay has been told to stay connected to.
type protected struct {
	ids []peer.ID // owned by set's caller
	// few has them too in a large network, where they are few enough to keep streams to.
	few atomic.Pointer[[]peer.ID]
}

func (p *protected) set(net Overlay, ids []peer.ID, large bool) {
	for _, id := range ids {
		if !slices.Contains(p.ids, id) {
			net.Protect(id, protectTag)
		}
	}
	for _, id := range p.ids {
		if !slices.Contains(ids, id) {
			net.Unprotect(id, protectTag)
		}
	}
	p.ids = ids
	if large {
		p.few.Store(&ids)
	} else {
		p.few.Store(nil)
	}
}

// keepsStream spares a stream that is seldom used its opening and closing, which cost more than its messages.
func (p *protected) keepsStream(id peer.ID) bool {
	few := p.few.Load()
	return few != nil && slices.Contains(*few, id)
}
