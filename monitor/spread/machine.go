// Package spread is non-uniform dissemination as a state machine, after
// Iyengar, Tilak, Lewis and Abu-Ghazaleh. Peers pass updates of metrics and
// resources along a sparse graph of near neighbours, and hold some back, so
// that near peers have fresh detail and far ones less.
//
// It does no I/O, and times are durations since any fixed moment. Messages are
// never modified once sent, so a simulator may share them.
package spread

import (
	"math/rand/v2"
	"time"

	pb "example.com/kith/monitor/spread/spreadpb"
)

// Peer is a peer's gossip key.
type Peer uint64

// TickInterval is how often the driver should call Tick. The updates of one
// interval travel together.
const TickInterval = 100 * time.Millisecond

// Config holds the settings. Start from Defaults.
type Config struct {
	Protocol Protocol
	// Probability is that of forwarding, for Unbiased.
	Probability float64
	// Near is how many of the nearest candidates a peer links to.
	Near int
	// Renew is the least time between the renewals of an entry.
	Renew time.Duration
}

// Defaults returns the settings of a peer that configures nothing.
func Defaults() Config {
	return Config{Protocol: Adaptive, Probability: 0.5, Near: 2, Renew: time.Minute}
}

// Envelope is a message and its receiver.
type Envelope struct {
	To      Peer
	Message *pb.Message
}

// Machine is one peer's side of the protocol. It is not safe for concurrent use.
type Machine struct {
	cfg     Config
	self    Peer
	rng     *rand.Rand
	now     time.Duration
	version uint64

	entries   map[key]*entry
	heldBytes int
	own       []*entry
	links     []*link

	missRate float64
	demand   float64
	summary  summary

	nextMaintenance time.Duration
}

// bootShift leaves room for the versions of one run below those of the next.
const bootShift = 32

// New returns a machine with no links. boots counts the peer's starts.
func New(cfg Config, self Peer, boots uint64, rng *rand.Rand, now time.Duration) *Machine {
	return &Machine{cfg: cfg, self: self, rng: rng, now: now, version: boots << bootShift, entries: map[key]*entry{}, nextMaintenance: now}
}

// Receive handles a message from another member.
func (m *Machine) Receive(now time.Duration, from Peer, msg *pb.Message) {
	m.now = now
	l := m.heardFrom(from, msg)
	for _, u := range msg.GetUpdates() {
		switch origin := Peer(u.GetOrigin()); {
		case !wellFormed(u):
		case origin == m.self:
			m.outnumber(u)
		case origin == from:
			m.tellIfShadowed(u)
			m.take(l, u)
		default:
			m.take(l, u)
		}
	}
}

// maintenanceInterval is the time between the jobs that look at every entry.
const maintenanceInterval = 2 * time.Second

// Tick lets time pass, and returns the messages to send.
func (m *Machine) Tick(now time.Duration) []Envelope {
	m.now = now
	if now >= m.nextMaintenance {
		m.nextMaintenance = now + maintenanceInterval
		m.expire()
		m.renew()
		m.dropLinks(func(l *link) bool { return !l.chosen && now >= l.until })
		m.mendLinks()
		m.weighDemand()
		m.summarise()
	}
	var out []Envelope
	for _, l := range m.links {
		if msg := m.compose(l); msg != nil {
			out = append(out, Envelope{l.peer, msg})
		}
	}
	return out
}

// Departed drops what a dead peer published, and the link to it.
func (m *Machine) Departed(p Peer) {
	m.dropLinks(func(l *link) bool { return l.peer == p })
	m.dropEntries(func(e *entry) bool { return e.origin() == p && p != m.self })
}
