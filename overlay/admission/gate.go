package admission

import (
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"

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
	// guestCircuits bounds the circuits of all guests through this peer, and circuitsPerGuest those of
	// one. A relay counts a circuit against its far end too, so guests must leave most to members.
	guestCircuits, circuitsPerGuest = 64, 4
)

// relayProtocol asks a relay for a circuit, or for a reservation, which it gives only to members.
const relayProtocol = circuit.ProtoIDv2Hop

// gate keeps strangers from every protocol but hello and join, and guests from all
// but their own and the relay. It wraps the resource manager, which libp2p asks about each stream in either direction,
// its own protocols' included.
type gate struct {
	network.ResourceManager
	links  *link.Table
	guests *Guests

	mu       sync.Mutex
	streams  map[peer.ID]int
	circuits []peer.ID // the guest of each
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
	return &gatedScope{StreamManagementScope: scope, gate: g, peer: id, dir: dir, release: release}, nil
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

// takeCircuit counts a guest's circuit until release, unless that passes a limit.
func (g *gate) takeCircuit(id peer.ID) (release func(), ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(g.circuits), func(guest peer.ID) bool { return guest == id })
	if len(g.circuits) >= guestCircuits || len(g.circuits)-len(others) >= circuitsPerGuest {
		return nil, false
	}
	g.circuits = append(g.circuits, id)
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		i := slices.Index(g.circuits, id)
		g.circuits = slices.Delete(g.circuits, i, i+1)
	}), true
}

type gatedScope struct {
	network.StreamManagementScope
	gate    *gate
	peer    peer.ID
	dir     network.Direction
	release func()
	// A stream may be reset while its protocol is being set.
	mu             sync.Mutex
	done           bool
	releaseCircuit func()
}

func (s *gatedScope) SetProtocol(id protocol.ID) error {
	switch {
	case id == HelloProtocol || id == JoinProtocol:
	case len(s.gate.guests.Conns(s.peer)) > 0 && !s.gate.links.Connected(s.peer):
		if !forGuests(id, s.dir == network.DirInbound) || id == relayProtocol && !s.beginCircuit() {
			return link.ErrNotMember
		}
	case s.gate.links.Await(s.peer, holdTimeout):
		s.release()
	default:
		return link.ErrNotMember
	}
	return s.StreamManagementScope.SetProtocol(id)
}

func (s *gatedScope) beginCircuit() (ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.done && s.releaseCircuit == nil {
		s.releaseCircuit, ok = s.gate.takeCircuit(s.peer)
	}
	return ok
}

// forGuests reports whether a guest, or else a member, may open a protocol to the other.
func forGuests(id protocol.ID, byGuest bool) bool {
	if byGuest {
		return id == GuestAPIProtocol || id == GuestCheckInProtocol || id == relayProtocol
	}
	return id == GuestServiceProtocol
}

func (s *gatedScope) Done() {
	s.release()
	s.mu.Lock()
	if s.done = true; s.releaseCircuit != nil {
		s.releaseCircuit()
	}
	s.mu.Unlock()
	s.StreamManagementScope.Done()
}
