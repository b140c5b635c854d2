package overlay

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/trust"
)

// maxStrangers bounds the inbound connections on which nobody was admitted.
const maxStrangers = 64

// link is a connection on which a member was admitted.
type link struct {
	conn     network.Conn
	chain    trust.Chain
	admin    bool
	run      uint64
	software string
	// observed is this peer's address as the member sees it.
	observed ma.Multiaddr
	// behindNAT says that a NAT lies at this end of the path; translated, at either end.
	behindNAT, translated bool
	// superseded, if set, is closed when the member gets a better link. links.mu guards it.
	superseded chan struct{}
}

func (l *link) relayed() bool { return isRelayed(l.conn.RemoteMultiaddr()) }

// near reports whether both ends are on one private network.
func (l *link) near() bool { return isLocal(l.conn.RemoteMultiaddr()) && !l.translated }

// cost orders a member's links: direct before relayed, LAN before internet,
// and TCP before QUIC, as only TCP tells at once that a process has died.
func (l *link) cost() int {
	switch {
	case l.relayed():
		return 4
	case l.near() && isQUIC(l.conn.RemoteMultiaddr()):
		return 1
	case l.near():
		return 0
	case isQUIC(l.conn.RemoteMultiaddr()):
		return 3
	}
	return 2
}

// stranger is a connection on which nobody has been admitted yet.
type stranger struct {
	since   time.Time
	inbound bool
	ip      netip.Addr
	timer   *time.Timer
	settled chan struct{} // closed on admission or disconnection
	refusal error
}

// links is the table of open connections.
type links struct {
	mu        sync.RWMutex
	members   map[peer.ID][]*link // cheapest first, then newest; replaced, never changed in place
	strangers map[network.Conn]*stranger
	arrival   chan struct{} // closed and replaced at each new connection
	// connected asks libp2p, which has each connection a moment before this table.
	connected func(peer.ID) bool
}

func newLinks(connected func(peer.ID) bool) *links {
	return &links{
		members: map[peer.ID][]*link{}, strangers: map[network.Conn]*stranger{},
		arrival: make(chan struct{}), connected: connected,
	}
}

// get returns the best link to a member.
func (t *links) get(id peer.ID) (*link, bool) {
	for _, l := range t.to(id) {
		if !l.conn.IsClosed() {
			return l, true
		}
	}
	return nil, false
}

func (t *links) to(id peer.ID) []*link {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.members[id]
}

// best returns the best link to each connected member.
func (t *links) best() []*link {
	var best []*link
	for _, id := range t.ids() {
		if l, ok := t.get(id); ok {
			best = append(best, l)
		}
	}
	return best
}

func (t *links) ids() []peer.ID {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.members))
}

// arrive records a new connection, which is closed after patience unless it is
// admitted. If there are too many, arrive returns one to close.
func (t *links) arrive(c network.Conn, patience time.Duration) (s *stranger, evict network.Conn) {
	s = &stranger{
		since: time.Now(), inbound: c.Stat().Direction == network.DirInbound, ip: ipOf(c.RemoteMultiaddr()),
		timer: time.AfterFunc(patience, func() { _ = c.Close() }), settled: make(chan struct{}),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.strangers[c] = s
	close(t.arrival)
	t.arrival = make(chan struct{})
	if evict = t.surplus(); evict != nil {
		t.settle(evict, errNotMember)
	}
	return s, evict
}

// surplus picks the oldest stranger of the address that has the most. Refusing
// the newest instead would let a flood keep members out.
func (t *links) surplus() (victim network.Conn) {
	total, byIP := 0, map[netip.Addr]int{}
	for _, s := range t.strangers {
		if s.inbound {
			total++
			byIP[s.ip]++
		}
	}
	if total <= maxStrangers {
		return nil
	}
	var worst *stranger
	for c, s := range t.strangers {
		if s.inbound && (worst == nil || byIP[s.ip] > byIP[worst.ip] ||
			(byIP[s.ip] == byIP[worst.ip] && s.since.Before(worst.since))) {
			victim, worst = c, s
		}
	}
	return victim
}

// extend lets a stranger's connection live until lifetime after it opened.
func (t *links) extend(c network.Conn, lifetime time.Duration) {
	if s := t.pending(c); s != nil {
		s.timer.Reset(lifetime - time.Since(s.since))
	}
}

func (t *links) pending(c network.Conn) *stranger {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.strangers[c]
}

// pendingTo returns one of id's connections that may yet be admitted.
func (t *links) pendingTo(id peer.ID, match func(*stranger) bool) *stranger {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for c, s := range t.strangers {
		if c.RemotePeer() == id && match(s) {
			return s
		}
	}
	return nil
}

func (t *links) dialled(id peer.ID) bool {
	return t.pendingTo(id, func(s *stranger) bool { return !s.inbound }) != nil
}

// await reports whether id is admitted, waiting while a hello may be under way.
func (t *links) await(id peer.ID, patience time.Duration) bool {
	if _, ok := t.get(id); ok {
		return true
	}
	timeout := time.After(patience)
	for {
		news := t.nextArrival()
		s := t.pendingTo(id, func(*stranger) bool { return true })
		// Identify can get here before its connection does, and it tries only once.
		if _, ok := t.get(id); ok || s == nil && !t.connected(id) {
			return ok
		}
		if s != nil {
			news = s.settled
		}
		select {
		case <-news:
		case <-timeout:
			return false
		}
	}
}

func (t *links) nextArrival() <-chan struct{} {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.arrival
}

func (t *links) settle(c network.Conn, refusal error) {
	if s := t.strangers[c]; s != nil {
		delete(t.strangers, c)
		s.timer.Stop()
		s.refusal = refusal
		close(s.settled)
	}
}

// admit records l, and reports whether it is its member's first link.
func (t *links) admit(l *link) (first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.strangers[l.conn] == nil {
		return false // closed meanwhile, or admitted by a hello in the other direction
	}
	id := l.conn.RemotePeer()
	all := append([]*link{l}, t.members[id]...)
	slices.SortStableFunc(all, func(a, b *link) int { return a.cost() - b.cost() })
	t.members[id] = all
	for _, other := range all {
		if other.cost() > l.cost() && other.superseded != nil {
			close(other.superseded)
			other.superseded = nil
		}
	}
	t.settle(l.conn, nil)
	return len(all) == 1
}

// supersession returns a channel that is closed once there is a better link than l.
func (t *links) supersession(l *link) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.members[l.conn.RemotePeer()] {
		if other.cost() < l.cost() && !other.conn.IsClosed() {
			already := make(chan struct{})
			close(already)
			return already
		}
	}
	if l.superseded == nil {
		l.superseded = make(chan struct{})
	}
	return l.superseded
}

// remove forgets c, and reports whether it was a member's last link.
func (t *links) remove(c network.Conn, why error) (last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(c, why)
	id := c.RemotePeer()
	before := t.members[id]
	t.members[id] = slices.DeleteFunc(slices.Clone(before), func(l *link) bool { return l.conn == c })
	if len(t.members[id]) > 0 {
		return false
	}
	delete(t.members, id)
	return len(before) > 0
}
