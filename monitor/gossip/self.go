package gossip

import (
	"math"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

// Every peer must hear every version, so the time between a peer's versions
// grows with the network, and the traffic of each peer stays level.
const (
	minPublishGap, publishGapPerPeer = 5 * time.Second, 500 * time.Millisecond
	minRefresh, refreshPerPeer       = 30 * time.Second, 2 * time.Second

	// outbidGap keeps two processes with one identity from flooding the network
	// as each outbids the other.
	outbidGap = 5 * time.Second

	// notable is the change in an ARP figure that is worth a new version.
	notable = 0.05
)

// Measured records the local peer's availability and performance.
func (m *Machine) Measured(availability, performance float64) {
	m.arp.Availability, m.arp.Performance = availability, performance
}

// Profile returns the local peer's profile, which must not be modified.
func (m *Machine) Profile() *pb.Profile { return m.self.profile }

// SetProfile publishes a new profile of the local peer.
func (m *Machine) SetProfile(now time.Duration, profile *pb.Profile) {
	m.advance(now)
	m.self.profile = profile
	m.reincarnate(m.self.incarnation)
}

// Leave announces that the local peer has gone for good.
func (m *Machine) Leave(now time.Duration) {
	m.advance(now)
	m.setStatus(m.self, left)
	m.reincarnate(m.self.incarnation)
}

// Introduction returns a message that carries the local peer's entry.
func (m *Machine) Introduction() *pb.Message {
	return &pb.Message{Kind: pb.Kind_KIND_RUMOUR, Entries: []*pb.Entry{m.entry(m.self, true)}}
}

func (m *Machine) reincarnate(past uint64) {
	m.self.incarnation = past + 1
	m.publish()
	m.news = append(m.news, rumour{about: m.self})
}

func (m *Machine) publish() {
	m.self.counter++
	m.self.published = m.now
	m.self.vitals = &pb.Vitals{
		Availability: toMille(m.arp.Availability),
		Reliability:  toMille(m.arp.Reliability),
		Performance:  toMille(m.arp.Performance),
		GraceMs:      uint32(m.grace().Milliseconds()),
	}
}

// defend answers what another peer holds about the local one. A suspicion is
// refuted with a new incarnation; so is a version from the future, which a
// data directory restored from a copy meets.
func (m *Machine) defend(from ID, s *pb.Stamp) {
	switch {
	case !m.self.behind(s):
	case s.GetStatus() != alive:
		m.arp.Reliability *= 1 - failureWeight
		m.health.doubtMore()
		m.reincarnate(s.GetIncarnation())
	case m.now >= m.nextOutbid:
		m.nextOutbid = m.now + outbidGap
		m.reincarnate(s.GetIncarnation())
	}
	if s.GetIncarnation() < m.self.incarnation {
		m.send(from, m.Introduction())
	}
}

// passedCheck lets the local peer's reliability recover.
func (m *Machine) passedCheck() {
	m.arp.Reliability += (1 - m.arp.Reliability) * recoveryWeight
}

// assessSelf publishes a version when the last one has become misleading or old.
func (m *Machine) assessSelf() {
	m.health.relax(m.rounds, m.now)
	size, age := time.Duration(len(m.table.rows)), m.now-m.self.published
	told, toldGrace, grace := arpOf(m.self.vitals), graceOf(m.self), m.grace()
	drifted := math.Abs(told.Availability-m.arp.Availability) >= notable ||
		math.Abs(told.Reliability-m.arp.Reliability) >= notable ||
		math.Abs(told.Performance-m.arp.Performance) >= notable
	switch {
	case grace > toldGrace*3/2+m.cfg.Suspicion/4,
		grace < toldGrace*2/3-TickInterval && age >= size*publishGapPerPeer,
		drifted && age >= max(minPublishGap, size*publishGapPerPeer),
		age >= min(max(minRefresh, size*refreshPerPeer), m.cfg.Forget/8):
		m.publish()
	}
}
