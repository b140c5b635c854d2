package spread

import (
	"cmp"
	"slices"
	"time"

	"example.com/kith/monitor/gossip"
	pb "example.com/kith/monitor/spread/spreadpb"
)

const (
	// A link lasts for linkTime after the hello of the peer that chose it.
	helloInterval, linkTime = 30 * time.Second, 75 * time.Second
	// A peer with so many links accepts no more.
	maxLinks = 32
	// noise is the difference between round trips that means nothing.
	noise = 5 * time.Millisecond

	// maxUpdateBytes bounds a message's updates. The rest go with the next tick.
	maxUpdateBytes = 256 << 10
	// MaxMessage is more than any message takes.
	MaxMessage = 1 << 20
)

// Candidate is a peer to which a link could be made.
type Candidate struct {
	Peer Peer
	// RTT is 0 if it is not known.
	RTT time.Duration
}

// link is an edge of the neighbour graph. It exists while either end chooses it.
type link struct {
	peer          Peer
	bit           linkSet
	chosen        bool
	until         time.Duration // when the other end's choice lapses
	nextHello     time.Duration
	fresh, broken bool

	queue []*entry

	demand      float64
	toldDemand  uint32
	cells       []byte // its summary
	toldSummary bool
}

// linkSet has a bit for each link.
type linkSet uint64

// enqueue holds an entry once, so the repository bounds the queue. A later
// version that overtakes a renewal takes on its duty.
func (l *link) enqueue(e *entry, renewal bool) {
	if e.queued&l.bit == 0 {
		e.queued |= l.bit
		l.queue = append(l.queue, e)
	}
	if renewal {
		e.renewing |= l.bit
	}
}

// Links returns the peers at the other ends of the links.
func (m *Machine) Links() []Peer {
	peers := make([]Peer, len(m.links))
	for i, l := range m.links {
		peers[i] = l.peer
	}
	return peers
}

// Follow chooses links among the gossip neighbours, and the other peers whose round
// trips are known. Those must be clearly nearer, as each takes a connection of its own.
func (m *Machine) Follow(now time.Duration, table *gossip.Machine) {
	var candidates []Candidate
	for _, member := range table.Neighbours() {
		candidates = append(candidates, Candidate{Peer(member.Key), member.RTT})
	}
	for _, member := range table.Timed() {
		candidates = append(candidates, Candidate{Peer(member.Key), member.RTT*3/2 + 4*noise})
	}
	var ring []Peer
	if next, ok := table.Successor(); ok {
		ring = append(ring, Peer(next.Key))
	}
	m.Choose(now, candidates, ring...)
}

// Choose links to the nearest candidates, and to the required peers: a ring
// through those keeps far clusters connected.
func (m *Machine) Choose(now time.Duration, candidates []Candidate, required ...Peer) {
	m.now = now
	ranked := slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return slices.Contains(required, c.Peer) })
	slices.SortStableFunc(ranked, func(a, b Candidate) int { return cmp.Compare(m.cost(a), m.cost(b)) })
	wanted := slices.Clone(required)
	for _, c := range ranked {
		if len(wanted) < m.cfg.Near+len(required) && !slices.Contains(wanted, c.Peer) {
			wanted = append(wanted, c.Peer)
		}
	}
	for _, l := range m.links {
		l.chosen = false
	}
	for _, p := range wanted {
		l := m.linkTo(p)
		if l == nil {
			l = m.addLink(p)
		}
		if l != nil {
			l.chosen = true
		}
	}
}

// cost favours a link that is in use by enough that noise does not replace it.
func (m *Machine) cost(c Candidate) time.Duration {
	const unknown = time.Minute
	rtt := cmp.Or(c.RTT, unknown)
	if l := m.linkTo(c.Peer); l != nil && l.chosen {
		return rtt*2/3 - noise
	}
	return rtt
}

func (m *Machine) linkTo(p Peer) *link {
	for _, l := range m.links {
		if l.peer == p {
			return l
		}
	}
	return nil
}

// addLink returns nil if every bit is taken.
func (m *Machine) addLink(p Peer) *link {
	var taken linkSet
	for _, l := range m.links {
		taken |= l.bit
	}
	l := &link{peer: p, bit: ^taken & (taken + 1), fresh: true, nextHello: m.now}
	if l.bit == 0 {
		return nil
	}
	m.links = append(m.links, l)
	m.catchUp(l)
	return l
}

// catchUp queues what a link would have been sent had it always been there.
func (m *Machine) catchUp(l *link) {
	l.toldSummary = false
	for _, e := range m.sorted(func(e *entry) bool { return e.passed != nil && e.origin() != l.peer }) {
		if e.metric() || e.passed == e.update {
			l.enqueue(e, true)
		}
	}
}

// Lost reports that messages to or from a peer may have been dropped.
func (m *Machine) Lost(p Peer) {
	if l := m.linkTo(p); l != nil {
		l.broken = true
	}
}

// mendLinks has both ends of each broken link catch up.
func (m *Machine) mendLinks() {
	for _, l := range m.links {
		if l.broken {
			l.broken, l.fresh, l.nextHello = false, true, m.now
			m.catchUp(l)
		}
	}
}

func (m *Machine) dropLinks(drop func(*link) bool) {
	m.links = slices.DeleteFunc(m.links, func(l *link) bool {
		if !drop(l) {
			return false
		}
		m.summary.stale = m.summary.stale || l.cells != nil
		for _, e := range m.entries {
			e.from, e.served, e.queued, e.renewing = e.from&^l.bit, e.served&^l.bit, e.queued&^l.bit, e.renewing&^l.bit
		}
		return true
	})
}

// heardFrom updates the link to a sender, and returns it if there is one.
func (m *Machine) heardFrom(from Peer, msg *pb.Message) linkSet {
	l := m.linkTo(from)
	switch {
	case l == nil && (!msg.GetHello() || from == m.self || len(m.links) >= maxLinks):
		return 0
	case l == nil:
		l = m.addLink(from)
		l.fresh = !msg.GetFresh()
	case msg.GetFresh():
		m.catchUp(l)
		l.nextHello = m.now // the sender may have restarted, and lost the link
	}
	if msg.GetHello() {
		l.until = m.now + linkTime
	}
	l.demand = float64(min(msg.GetDemand(), 100)) / 100
	if s := msg.GetSummary(); s != nil && (len(s.GetCells()) == 0 || len(s.GetCells()) == summaryCells/2) {
		l.cells, m.summary.stale = s.GetCells(), true
	}
	return l.bit
}

// compose returns what is due on a link, or nil.
func (m *Machine) compose(l *link) *pb.Message {
	hello, demand := l.chosen && m.now >= l.nextHello, m.demandPercent()
	if !hello && !l.fresh && len(l.queue) == 0 && l.toldSummary && demand == l.toldDemand {
		return nil
	}
	msg := &pb.Message{Hello: hello, Fresh: l.fresh, Demand: demand}
	l.fresh, l.toldDemand = false, demand
	if hello {
		l.nextHello = m.now + helloInterval
	}
	if !l.toldSummary {
		msg.Summary, l.toldSummary = &pb.Summary{Cells: m.summary.packed}, true
	}
	for size := 0; len(l.queue) > 0 && size < maxUpdateBytes; l.queue = l.queue[1:] {
		e := l.queue[0]
		if !e.dropped && m.now < e.expires() {
			msg.Updates = append(msg.Updates, m.onward(e, e.renewing&l.bit != 0))
			size += sizeOf(e.update)
		}
		e.queued, e.renewing = e.queued&^l.bit, e.renewing&^l.bit
	}
	if len(l.queue) == 0 {
		l.queue = nil
	}
	return msg
}

// onward returns an entry as its next hop is to see it.
func (m *Machine) onward(e *entry, renewal bool) *pb.Update {
	u := e.update
	return &pb.Update{
		Origin: u.GetOrigin(), Name: u.GetName(), Version: u.GetVersion(), Value: u.GetValue(), Step: u.GetStep(),
		Attrs: u.GetAttrs(), Class: u.GetClass(), LifetimeS: u.GetLifetimeS(), Withdrawn: u.GetWithdrawn(),
		Hops: uint32(e.hops + 1), AgeMs: uint32((m.now - e.published).Milliseconds()), Renewal: renewal,
	}
}
