package link

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
)

// MaxStrangers bounds the inbound connections on which nobody was admitted.
const MaxStrangers = 64

// ErrNotMember is why a stranger is turned away.
var ErrNotMember = errors.New("not a member of this network")

// stranger is a connection on which nobody has been admitted yet.
type stranger struct {
	since   time.Time
	inbound bool
	ip      netip.Addr
	timer   *time.Timer
	settled chan struct{} // closed on admission or disconnection
	refusal error
}

// Table holds the open connections: members' links, and strangers.
type Table struct {
	workers *run.Group
	// hasConn asks libp2p, which has each connection a moment before this table.
	hasConn func(peer.ID) bool
	changed func(id peer.ID, connected bool)
	order   sync.Mutex // keeps the calls of changed in the order of the changes
	arrival run.Signal

	mu        sync.RWMutex
	members   map[peer.ID][]*Link // cheapest first, then newest; replaced, never changed in place
	strangers map[network.Conn]*stranger
}

// NewTable returns a table that calls changed when a member gets its first link or loses its last.
func NewTable(workers *run.Group, hasConn func(peer.ID) bool, changed func(id peer.ID, connected bool)) *Table {
	return &Table{
		workers: workers, hasConn: hasConn, changed: changed,
		members: map[peer.ID][]*Link{}, strangers: map[network.Conn]*stranger{},
	}
}

// Connected reports whether there is a connection on which id was admitted.
func (t *Table) Connected(id peer.ID) bool {
	_, ok := t.Get(id)
	return ok
}

// Get returns the best link to a member.
func (t *Table) Get(id peer.ID) (*Link, bool) {
	for _, l := range t.To(id) {
		if !l.Conn.IsClosed() {
			return l, true
		}
	}
	return nil, false
}

// To returns all links to a member, the best first.
func (t *Table) To(id peer.ID) []*Link {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.members[id]
}

// Best returns the best link to each connected member.
func (t *Table) Best() []*Link {
	var best []*Link
	for _, id := range t.IDs() {
		if l, ok := t.Get(id); ok {
			best = append(best, l)
		}
	}
	return best
}

// IDs returns the members that have a link.
func (t *Table) IDs() []peer.ID {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.members))
}

// Arrive records a new connection, which is closed after timeout unless it is
// admitted. If there are too many, it closes one.
func (t *Table) Arrive(c network.Conn, timeout time.Duration) {
	s := &stranger{
		since: time.Now(), inbound: c.Stat().Direction == network.DirInbound, ip: maddr.IP(c.RemoteMultiaddr()),
		timer: time.AfterFunc(timeout, func() { _ = c.Close() }), settled: make(chan struct{}),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.strangers[c] = s
	t.arrival.Notify()
	if evicted := t.surplus(); evicted != nil {
		t.settle(evicted, ErrNotMember)
		t.Close(evicted)
	}
}

// surplus picks the oldest stranger of the address that has the most. Refusing
// the newest instead would let a flood keep members out.
func (t *Table) surplus() (victim network.Conn) {
	total, byIP := 0, map[netip.Addr]int{}
	for _, s := range t.strangers {
		if s.inbound {
			total++
			byIP[s.ip]++
		}
	}
	if total <= MaxStrangers {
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

// Extend lets a stranger's connection live until lifetime after it opened.
func (t *Table) Extend(c network.Conn, lifetime time.Duration) {
	if s := t.pending(c); s != nil {
		s.timer.Reset(lifetime - time.Since(s.since))
	}
}

// IsStranger reports whether c is open, and nobody has been admitted on it.
func (t *Table) IsStranger(c network.Conn) bool { return t.pending(c) != nil }

func (t *Table) pending(c network.Conn) *stranger {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.strangers[c]
}

// pendingTo returns one of id's connections that may yet be admitted.
func (t *Table) pendingTo(id peer.ID, match func(*stranger) bool) *stranger {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for c, s := range t.strangers {
		if c.RemotePeer() == id && match(s) {
			return s
		}
	}
	return nil
}

// Dialled reports whether this peer has dialled id, and the hello has not ended.
func (t *Table) Dialled(id peer.ID) bool {
	return t.pendingTo(id, func(s *stranger) bool { return !s.inbound }) != nil
}

// Await reports whether id is admitted, waiting while a hello may be under way.
func (t *Table) Await(id peer.ID, timeout time.Duration) bool {
	if _, ok := t.Get(id); ok {
		return true
	}
	expired := time.After(timeout)
	for {
		changed := t.arrival.Next()
		s := t.pendingTo(id, func(*stranger) bool { return true })
		// Identify can get here before its connection does, and it tries only once.
		if _, ok := t.Get(id); ok || s == nil && !t.hasConn(id) {
			return ok
		}
		if s != nil {
			changed = s.settled
		}
		select {
		case <-changed:
		case <-expired:
			return false
		}
	}
}

func (t *Table) settle(c network.Conn, refusal error) {
	if s := t.strangers[c]; s != nil {
		delete(t.strangers, c)
		s.timer.Stop()
		s.refusal = refusal
		close(s.settled)
	}
}

// Admit turns a stranger's connection into a member's link.
func (t *Table) Admit(l *Link) {
	t.order.Lock()
	defer t.order.Unlock()
	if first := t.add(l); first {
		t.changed(l.Peer(), true)
	}
}

func (t *Table) add(l *Link) (first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.strangers[l.Conn] == nil {
		return false // closed meanwhile, or admitted by a hello in the other direction
	}
	id := l.Peer()
	l.used = time.Now()
	t.rank(id, append([]*Link{l}, t.members[id]...))
	t.settle(l.Conn, nil)
	return len(t.members[id]) == 1
}

// rank makes all a member's links, and tells the users of those that are not among the best.
func (t *Table) rank(id peer.ID, all []*Link) {
	slices.SortStableFunc(all, func(a, b *Link) int { return a.cost() - b.cost() })
	t.members[id] = all
	best := slices.IndexFunc(all, func(l *Link) bool { return !l.Conn.IsClosed() })
	for _, l := range all {
		if best >= 0 && l.cost() > all[best].cost() && l.superseded != nil {
			close(l.superseded)
			l.superseded = nil
		}
	}
}

// supersession returns a channel that is closed once there is a better link than l.
func (t *Table) supersession(l *Link) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.members[l.Peer()] {
		if other.cost() < l.cost() && !other.Conn.IsClosed() {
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

// Close closes connections without waiting, as a dead one can be slow to close.
func (t *Table) Close(conns ...network.Conn) {
	for _, c := range conns {
		t.workers.Go(func() { _ = c.Close() })
	}
}

// Remove forgets c. A dial that waits for its hello fails with why.
func (t *Table) Remove(c network.Conn, why error) {
	t.order.Lock()
	defer t.order.Unlock()
	if last := t.remove(c, why); last {
		t.changed(c.RemotePeer(), false)
	}
}

func (t *Table) remove(c network.Conn, why error) (last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(c, why)
	id := c.RemotePeer()
	before := t.members[id]
	t.members[id] = slices.DeleteFunc(slices.Clone(before), func(l *Link) bool { return l.Conn == c })
	if len(t.members[id]) > 0 {
		return false
	}
	delete(t.members, id)
	return len(before) > 0
}
