package admission

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/overlay/link"
)

const (
	// holdTimeout is how long a stream waits for its peer's hello. Refusing at
	// once would make identify fail, and the DHT and pubsub ignore the peer.
	holdTimeout = 4 * time.Second

	// Open streams of a peer that has not been admitted. One that this peer
	// dialled may have said hello already, and have begun to talk.
	strangerStreams = 8
	dialledStreams  = 64
	// guestStreams bounds those that a guest has opened. All its calls share one.
	guestStreams = 16
)

// gate keeps strangers from every protocol but hello and join, and guests from all
// but their own. It wraps the resource manager, which libp2p asks about each stream in either direction,
// its own protocols' included.
type gate struct {
	network.ResourceManager
	links  *link.Table
	guests *Guests

	mu      sync.Mutex
	streams map[peer.ID]int
}

// NewGate returns limits with a gate in front of them.
func NewGate(limits network.ResourceManager, links *link.Table, guests *Guests) network.ResourceManager {
	return &gate{ResourceManager: limits, links: links, guests: guests, streams: map[peer.ID]int{}}
}

func (g *gate) OpenStream(id peer.ID, dir network.Direction) (network.StreamManagementScope, error) {
	release := func() {}
	if _, member := g.links.Get(id); !member && dir == network.DirInbound {
		if counted := g.count(id, 1); !counted {
			return nil, link.ErrNotMember
		}
		release = sync.OnceFunc(func() { g.count(id, -1) })
	}
	scope, err := g.ResourceManager.OpenStream(id, dir)
	if err != nil {
		release()
		return nil, err
	}
	return &gatedScope{scope, g, id, dir, release}, nil
}

// count adds to a stranger's open streams, unless that passes its limit.
func (g *gate) count(id peer.ID, change int) bool {
	limit := strangerStreams
	if g.links.Dialled(id) {
		limit = dialledStreams
	} else if len(g.guests.Conns(id)) > 0 {
		limit = guestStreams
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if change > 0 && g.streams[id] >= limit {
		return false
	}
	g.streams[id] += change
	if g.streams[id] == 0 {
		delete(g.streams, id)
	}
	return true
}

type gatedScope struct {
	network.StreamManagementScope
	gate    *gate
	peer    peer.ID
	dir     network.Direction
	release func()
}

func (s *gatedScope) SetProtocol(id protocol.ID) error {
	switch {
	case id == HelloProtocol || id == JoinProtocol:
	case len(s.gate.guests.Conns(s.peer)) > 0 && !s.gate.links.Connected(s.peer):
		if !forGuests(id, s.dir == network.DirInbound) {
			return link.ErrNotMember
		}
	case s.gate.links.Await(s.peer, holdTimeout):
		s.release()
	default:
		return link.ErrNotMember
	}
	return s.StreamManagementScope.SetProtocol(id)
}

// forGuests reports whether a guest, or else a member, may open a protocol to the other.
func forGuests(id protocol.ID, byGuest bool) bool {
	if byGuest {
		return id == GuestAPIProtocol || id == GuestCheckInProtocol
	}
	return id == GuestServiceProtocol
}

func (s *gatedScope) Done() {
	s.release()
	s.StreamManagementScope.Done()
}
