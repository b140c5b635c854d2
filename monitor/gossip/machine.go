// Package gossip is the membership protocol as a state machine: a table of
// peers with their availability, reliability and performance (ARP), kept in
// step by push-pull exchanges of differences, and a failure detector.
//
// It does no I/O. A driver passes in messages and ticks with the time, and
// carries out what Drain returns. Times are durations since any fixed moment.
// Messages are never modified once sent, so a simulator may share them.
package gossip

import (
	"math/rand/v2"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

// ID is a peer ID in its binary form.
type ID string

// TickInterval is how often the driver must call Tick, unless Rest says otherwise.
// A tick that comes late tells the machine that its own host is slow.
const TickInterval = 50 * time.Millisecond

// Config holds the protocol's settings. Start from Defaults.
type Config struct {
	// Round is the time between the exchanges that a peer starts.
	Round time.Duration
	// Probe is the time between checks of the next peer on the ring. In a large network it is doubled.
	Probe time.Duration
	// Suspicion is the least time that a peer spends in transit before it is dead.
	Suspicion time.Duration
	// Forget is how long after its last sign of life a departed peer is listed.
	Forget time.Duration
	// Fanout is how many peers each rumour is passed to. With 0, news travels
	// by exchanges alone.
	Fanout  int
	Weights Weights
}

// Defaults returns the settings of a peer that configures nothing.
func Defaults() Config {
	return Config{
		Round:     time.Second,
		Probe:     500 * time.Millisecond,
		Suspicion: 1250 * time.Millisecond,
		Forget:    24 * time.Hour,
		Fanout:    4,
		Weights:   Weights{Availability: 0.5, Reliability: 0.3, Performance: 0.2},
	}
}

// Self describes the local peer at its start.
type Self struct {
	Profile *pb.Profile
	// Boots counts the peer's starts, from 1.
	Boots uint64
	ARP   ARP
	// Contact, if set, returns a random peer that the overlay knows, or "".
	// One that the table lacks becomes the partner of the round.
	Contact func() ID
	// Remembered are the other members of the peer's last run.
	Remembered []ID
}

// Envelope is a message and its receiver.
type Envelope struct {
	To      ID
	Message *pb.Message
}

// Change reports a member that is new, or has a new status or incarnation.
type Change struct {
	Member Member
	// Was is the previous status, unless the member is new.
	Was pb.Status
	New bool
	// Forgotten is set when the member has been dropped from the table.
	Forgotten bool
}

// Output is what the driver must carry out.
type Output struct {
	Send    []Envelope
	Changes []Change
}

// Machine is one peer's side of the protocol. It is not safe for concurrent use.
type Machine struct {
	cfg     Config
	rng     *rand.Rand
	contact func() ID
	now     time.Duration
	out     Output

	table table
	self  *row
	arp   ARP // as measured, which the published vitals follow
	news  []rumour

	chosen  choice
	refill  refill
	warming []*row
	links   map[uint64]*link
	reach   float64
	rounds  int

	checks   []*check
	relays   []relay
	suspects []*suspicion
	health   health

	nextRound, nextProbe, nextOutbid, nextArrivals time.Duration
	lastChange                                     time.Duration
}

// bootShift leaves room for the incarnations of one run below those of the next.
const bootShift = 20

// New returns a machine whose table holds the local peer alone.
func New(cfg Config, self Self, rng *rand.Rand, now time.Duration) *Machine {
	m := &Machine{
		cfg: cfg, rng: rng, contact: self.Contact, now: now, arp: self.ARP,
		links:     map[uint64]*link{},
		reach:     cfg.Weights.Score(self.ARP),
		health:    health{lastTick: now, due: now + TickInterval},
		nextRound: now + time.Duration(rng.Int64N(int64(cfg.Round))),
	}
	m.nextProbe = now + (m.nextRound-now)%cfg.Probe // in step with the rounds, which saves a wakeup
	m.self = &row{key: KeyOf(ID(self.Profile.GetId())), incarnation: self.Boots << bootShift, profile: self.Profile, since: now}
	m.table.insert(m.self)
	m.refill = newRefill(m.self.key, self.Remembered, now)
	m.publish()
	return m
}

// Tick lets time pass.
func (m *Machine) Tick(now time.Duration) {
	m.advance(now)
	m.health.lastTick, m.health.due = now, now+TickInterval
	m.expireChecks()
	m.expireSuspicions()
	if now >= m.nextProbe {
		m.nextProbe = following(m.nextProbe, m.probeInterval(), now)
		m.probe()
	}
	if now >= m.nextRound {
		m.nextRound = following(m.nextRound, m.cfg.Round, now)
		m.round()
	}
}

// Rest returns when Tick is next due, which is later while the machine waits for nobody.
// A driver that goes by it asks again after every other call.
func (m *Machine) Rest(now time.Duration) (until time.Duration) {
	m.advance(now)
	h := &m.health
	if h.lastTick == now {
		h.due = now + maxRest
	}
	switch waiting := len(m.checks)+len(m.relays)+len(m.suspects) > 0; {
	case waiting && m.Large() && m.health.allowance() == 0: // where everybody times each suspicion
		h.due = min(h.due, now+3*TickInterval, m.nextRound)
	case (waiting || h.starved()) && !m.Large():
		h.due = min(h.due, now+TickInterval)
	default:
		h.due = max(min(m.nextProbe, m.nextRound, h.lastTick+maxRest), min(h.due, now))
	}
	return h.due
}

func (m *Machine) probeInterval() time.Duration {
	if m.Large() {
		return 2 * m.cfg.Probe
	}
	return m.cfg.Probe
}

// following returns the next time of a periodic job, skipping missed turns.
func following(due, period, now time.Duration) time.Duration {
	return due + ((now-due)/period+1)*period
}

// calmTime is how long after the last change of a member a large network is calm.
const calmTime = 10 * time.Second

// roundsPerExchange is greater while only figures change, and on a starved host.
func (m *Machine) roundsPerExchange() int {
	switch {
	case m.Large() && m.now-m.lastChange > calmTime && !m.Refilling():
		return 4
	case m.Large() && m.health.starved():
		return 2
	}
	return 1
}

func (m *Machine) round() {
	m.rounds++
	m.sweep()
	m.expireRefill()
	m.tendNeighbours()
	m.assessSelf()
	if m.rounds%m.roundsPerExchange() != 0 {
		return
	}
	if partner := m.choosePartner(); partner != "" {
		m.offer(partner)
	}
}

// Receive handles a message from another member.
func (m *Machine) Receive(now time.Duration, from ID, msg *pb.Message) {
	m.advance(now)
	key := KeyOf(from)
	if key == m.self.key {
		return
	}
	m.mergeAll(from, msg)
	sender := m.table.find(key)
	if sender != nil {
		m.heardFrom(sender, msg)
	}
	switch msg.GetKind() {
	case pb.Kind_KIND_PING:
		m.passedCheck()
		m.send(from, &pb.Message{Kind: pb.Kind_KIND_ACK, Clock: msg.GetClock()})
	case pb.Kind_KIND_CHECK:
		m.checkFor(from, msg.GetTarget())
	case pb.Kind_KIND_VOUCH:
		m.pass(msg.GetTarget())
	case pb.Kind_KIND_NACK:
		m.nacked(key, msg.GetTarget())
	case pb.Kind_KIND_OFFER:
		m.answerOffer(from, msg)
	case pb.Kind_KIND_DIGEST:
		m.answerDigest(from, msg)
	case pb.Kind_KIND_UPDATE:
		m.answerWants(from, msg.GetStamps())
	}
}

// Meet starts an exchange with a peer that has just connected. If it is already
// known to be alive, only its round trip is measured.
func (m *Machine) Meet(now time.Duration, id ID) {
	m.advance(now)
	m.noteConnection(id, true)
	if r := m.table.find(KeyOf(id)); r == nil || r.status != alive {
		m.offer(id)
	} else {
		m.warm(r)
	}
}

// Drain returns what the calls since the last Drain have produced.
func (m *Machine) Drain() Output {
	m.spreadNews()
	out := m.out
	if len(out.Changes) > 0 {
		m.lastChange = m.now
	}
	m.out = Output{}
	return out
}

func (m *Machine) send(to ID, msg *pb.Message) {
	m.out.Send = append(m.out.Send, Envelope{to, msg})
}
