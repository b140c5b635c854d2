package gossip

import (
	"slices"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

const (
	// helpers is how many peers are asked to check one that does not answer.
	helpers = 3
	// maxChecks bounds the checks under way, and those made for others.
	maxChecks = 256
)

// check is a reliability check under way: first direct, then through helpers.
// Any message from the target passes it.
type check struct {
	target   *row
	deadline time.Duration
	indirect bool
	waiting  []uint64 // the helpers that have not answered
	nacks    int
}

// relay is a check made for another peer.
type relay struct {
	asker    ID
	target   uint64
	deadline time.Duration
}

// probe checks the ring successor. Every peer is some peer's successor, so a
// failure is noticed within one interval, whatever the size of the network.
func (m *Machine) probe() {
	if r := m.successor(); r != nil {
		m.startCheck(r)
	}
	for _, s := range m.suspects {
		if s.mine || m.isNeighbour(s.target) {
			m.accuse(s.target)
		}
	}
}

// Check starts a check of a peer at once. In a large network, one that is still being
// dialled is left to its neighbours, as the helpers would all have to dial it too.
func (m *Machine) Check(now time.Duration, id ID) {
	m.advance(now)
	if r := m.table.find(KeyOf(id)); r != nil && (!m.Large() || m.isNeighbour(r) || m.isOpen(r) && !m.crowded()) {
		m.startCheck(r)
	}
}

func (m *Machine) isOpen(r *row) bool {
	l := m.links[r.key]
	return l != nil && l.open
}

// Lost reports that a stream to a peer broke, or that a dial failed.
func (m *Machine) Lost(now time.Duration, id ID) {
	m.advance(now)
	r := m.table.find(KeyOf(id))
	if r == nil {
		return
	}
	m.answerRelays(pb.Kind_KIND_NACK, func(rl relay) bool { return rl.target == r.key })
	if c := m.checkOf(r); c == nil {
		m.interrupted(r)
	} else if !c.indirect {
		m.askHelpers(c)
	}
}

// Disconnected reports that the last connection to a peer closed. Only peers in
// regular use are checked: the overlay may have closed the others as idle.
func (m *Machine) Disconnected(now time.Duration, id ID) {
	m.advance(now)
	if r := m.table.find(KeyOf(id)); r != nil {
		m.interrupted(r)
	}
	m.noteConnection(id, false)
}

func (m *Machine) interrupted(r *row) {
	if l := m.links[r.key]; l != nil {
		l.open = false
	}
	m.warming = slices.DeleteFunc(m.warming, func(w *row) bool { return w == r })
	if m.isNeighbour(r) || r == m.successor() {
		m.startCheck(r)
	}
}

func (m *Machine) checkOf(r *row) *check {
	for _, c := range m.checks {
		if c.target == r {
			return c
		}
	}
	return nil
}

func (m *Machine) startCheck(r *row) {
	if m.await(r) {
		m.ping(r)
	}
}

// await opens a check of r, and reports false if there is no need or no room.
func (m *Machine) await(r *row) bool {
	if r == m.self || r.status != alive || m.checkOf(r) != nil || len(m.checks) >= maxChecks {
		return false
	}
	m.checks = append(m.checks, &check{target: r, deadline: m.now + m.health.stretch(m.answerTime(r))})
	return true
}

func (m *Machine) ping(r *row) {
	m.send(r.id(), &pb.Message{Kind: pb.Kind_KIND_PING, Clock: m.clock()})
}

func (m *Machine) clock() uint64 { return uint64(m.now.Microseconds()) }

func (m *Machine) askHelpers(c *check) {
	c.indirect = true
	m.ping(c.target)
	var slowest time.Duration
	for _, h := range m.someNeighbours(helpers, c.target) {
		c.waiting = append(c.waiting, h.key)
		slowest = max(slowest, m.link(h).rtt)
		m.send(h.id(), &pb.Message{Kind: pb.Kind_KIND_CHECK, Target: c.target.key})
	}
	wait := m.answerTime(c.target) + 2*slowest + 2*TickInterval
	if m.Large() {
		wait += dialTrips * m.health.pace // the helpers are seldom connected to the target
	}
	c.deadline = m.now + m.health.stretch(wait)
}

func (m *Machine) checkFor(asker ID, target uint64) {
	r := m.table.find(target)
	if r == nil || r == m.self || len(m.relays) >= maxChecks {
		m.send(asker, &pb.Message{Kind: pb.Kind_KIND_NACK, Target: target})
		return
	}
	m.relays = append(m.relays, relay{asker, target, m.now + m.answerTime(r) + m.health.patience})
	m.ping(r)
}

func (m *Machine) answerRelays(kind pb.Kind, match func(relay) bool) {
	m.relays = slices.DeleteFunc(m.relays, func(rl relay) bool {
		if !match(rl) {
			return false
		}
		m.send(rl.asker, &pb.Message{Kind: kind, Target: rl.target})
		return true
	})
}

// heardFrom draws what any message proves about its sender.
func (m *Machine) heardFrom(r *row, msg *pb.Message) {
	kind := msg.GetKind()
	if r.status != alive && (kind == pb.Kind_KIND_PING || kind == pb.Kind_KIND_OFFER) {
		m.accuse(r)
	}
	m.answerRelays(pb.Kind_KIND_VOUCH, func(rl relay) bool { return rl.target == r.key })
	if r.departed() {
		return
	}
	m.pass(r.key)
	l := m.link(r)
	dialled := !l.open && l.samples > 0
	l.open = true
	if kind == pb.Kind_KIND_OFFER || kind == pb.Kind_KIND_DIGEST {
		l.confidence += evaporation * (fromMille(msg.GetReach()) - l.confidence)
	}
	if kind == pb.Kind_KIND_ACK || kind == pb.Kind_KIND_DIGEST {
		// A round trip that spans a local pause measures the pause, and one after a dial the dial.
		sent := time.Duration(min(msg.GetClock(), m.clock())) * time.Microsecond
		if sent > m.health.resumed && m.now-sent < maxRoundTrip && !dialled {
			l.measure(sent, m.now)
		}
	}
}

func (m *Machine) pass(target uint64) {
	m.checks = slices.DeleteFunc(m.checks, func(c *check) bool {
		if c.target.key != target {
			return false
		}
		l := m.link(c.target)
		l.reliability += (1 - l.reliability) * failureWeight
		m.health.doubtLess()
		return true
	})
}

func (m *Machine) nacked(helper, target uint64) {
	c := m.checkOf(m.table.find(target))
	if c == nil || !slices.Contains(c.waiting, helper) {
		return
	}
	c.nacks++
	c.waiting = slices.DeleteFunc(c.waiting, func(key uint64) bool { return key == helper })
	if len(c.waiting) == 0 {
		m.fail(c)
	}
}

func (m *Machine) expireChecks() {
	m.answerRelays(pb.Kind_KIND_NACK, func(rl relay) bool { return m.now >= rl.deadline })
	for _, c := range slices.Clone(m.checks) {
		switch {
		case m.now < c.deadline:
		case c.indirect:
			m.fail(c)
		default:
			m.askHelpers(c)
		}
	}
}

func (m *Machine) fail(c *check) {
	r := c.target
	if len(c.waiting) > 0 && c.nacks == 0 {
		m.health.doubtMore() // the helpers are silent too, so the fault may be here
	}
	l := m.link(r)
	l.reliability *= 1 - failureWeight
	l.confidence *= 1 - evaporation
	m.setStatus(r, transit)
	m.suspicionOf(r).mine = true
	m.news = append(m.news, rumour{about: r})
	m.accuse(r)
	// The suspect no longer watches its successor. Checking two for each that
	// fails covers a run of failures in logarithmic time.
	for range 2 {
		unchecked := func(n *row) bool { return n != m.self && n.status == alive && m.checkOf(n) == nil }
		if next := m.table.after(r.key, unchecked); next != nil {
			m.startCheck(next)
		}
	}
}
