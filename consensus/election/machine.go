package election

import (
	"slices"
	"time"

	"example.com/kith/consensus/wave"
)

const (
	// ackTimeout is how long a node may take to acknowledge an explorer.
	ackTimeout = 2 * time.Second
	// attemptTime is how long an election may take. It is multiplied by the
	// number of those that have failed in a row, up to maxAttempts.
	attemptTime = 5 * time.Second
	maxAttempts = 12
	maxStagger  = 2 * time.Second
	// pulse spaces a follower's polls, and a leader's reminders.
	pulse = 2 * time.Second
	// maxUnanswered is how many polls in a row a leader may ignore.
	maxUnanswered = 4
	// idleTime is how long a bystander's state is of use.
	idleTime = 2 * maxAttempts * attemptTime
)

// Machine is one node's part in the elections for one office. It is not safe
// for concurrent use.
type Machine struct {
	cfg       Config
	role      Role
	algorithm Algorithm

	number   uint64   // of the latest election
	contest  *contest // nil if that is over
	attempts int      // elections since the last that had a winner
	startAt  time.Duration

	claim      Claim // a bystander follows nobody
	pulseAt    time.Duration
	unanswered int
	reminded   wave.ID
	heard      time.Duration

	out Output
}

// New returns a bystander.
func New(cfg Config) *Machine { return &Machine{cfg: cfg, startAt: wave.Never, pulseAt: wave.Never} }

// Take returns what has to be done since the last call.
func (m *Machine) Take() (out Output) {
	out, m.out = m.out, Output{}
	return out
}

// Leader returns whom this node follows, which may be itself or nobody.
func (m *Machine) Leader() wave.ID { return m.claim.Leader }

func (m *Machine) leads() bool { return m.claim.Leader == m.cfg.Self }

// IdleAt returns when the machine may be thrown away if nothing more happens, or wave.Never.
func (m *Machine) IdleAt() time.Duration {
	if m.role != Bystander {
		return wave.Never
	}
	return m.heard + idleTime
}

// SetRole changes this node's role, and the algorithm of the elections that it
// starts. A leader that is no longer a candidate resigns.
func (m *Machine) SetRole(now time.Duration, role Role, algorithm Algorithm) {
	before := m.role
	m.role, m.algorithm, m.heard = role, algorithm, now
	if role == before {
		return
	}
	resigns := m.leads()
	if resigns {
		m.spread(Message{Kind: Resigned, Claim: m.claim})
	}
	if resigns || role == Bystander || m.claim == (Claim{}) {
		m.lose(now)
	}
}

// lose leaves this node without a leader, and looks for the next.
func (m *Machine) lose(now time.Duration) {
	m.claim, m.pulseAt = Claim{}, wave.Never
	if m.role == Observer {
		m.spread(Message{Kind: Seek})
	}
	m.schedule(now)
}

// schedule decides when this node starts an election. One that it has been
// drawn into has to end or fail first.
func (m *Machine) schedule(now time.Duration) {
	m.startAt = wave.Never
	if m.role != Candidate || m.claim != (Claim{}) {
		return
	}
	stagger := min(m.cfg.Stagger*time.Duration(len(m.cfg.Knows())), maxStagger)
	if m.contest != nil {
		now, stagger = max(now, m.contest.expires), maxStagger
	}
	m.startAt = now + time.Duration(m.cfg.Rand.Int64N(int64(stagger)+1))
}

// follow adopts a claim, which may be this node's own.
func (m *Machine) follow(now time.Duration, claim Claim) {
	m.claim, m.unanswered, m.attempts = claim, 0, 0
	m.startAt, m.pulseAt = wave.Never, now+pulse
	if m.contest != nil {
		m.contest.tally = nil
	}
}

// Receive takes a message from another node, or one that it has spread.
func (m *Machine) Receive(now time.Duration, from wave.ID, msg Message) {
	m.heard = now
	switch msg.Kind {
	case Explore:
		m.send(from, Message{Kind: Ack, Ticket: msg.Ticket})
		m.receiveExplorer(now, msg)
	case Ack:
		if m.contest != nil {
			m.contest.handoffs.Ack(from, msg.Ticket)
		}
	case Echo:
		m.gather(now, msg)
	case Running:
		if msg.Election > m.number {
			m.enter(now, msg.Election)
		}
	case Over:
		m.conclude(now, msg.Election)
	case Leads:
		m.conclude(now, msg.Election)
		m.weigh(now, from, msg.Claim)
	case Resigned:
		m.conclude(now, msg.Election)
		if m.claim == msg.Claim && m.claim.Leader == from {
			m.lose(now)
		}
	case Seek:
		m.Up(from)
	case Poll:
		m.send(from, Message{Kind: Status, Claim: m.claim})
	case Status:
		m.receiveStatus(now, from, msg.Claim)
	}
}

// conclude notes that the elections up to number are over.
func (m *Machine) conclude(now time.Duration, number uint64) {
	if number > m.number || number == m.number && m.contest != nil {
		m.number, m.contest = number, nil
		m.schedule(now)
	}
}

// weigh keeps the stronger of two claims, and lets the weaker leader know.
func (m *Machine) weigh(now time.Duration, from wave.ID, claim Claim) {
	held := m.claim
	if claim.Leader == m.cfg.Self || claim.Leader == "" {
		return
	}
	m.attempts = 0
	if m.role == Bystander {
		return
	}
	if claim.beats(held) {
		m.follow(now, claim)
	}
	switch {
	case held.Leader == claim.Leader, held.Leader == "":
	case m.leads():
		m.Up(claim.Leader)
	case held.Leader != m.cfg.Self && from == claim.Leader:
		m.send(held.Leader, Message{Kind: Leads, Claim: claim})
	}
}

func (m *Machine) receiveStatus(now time.Duration, from wave.ID, claim Claim) {
	switch {
	case from != m.claim.Leader:
	case claim.Leader == "" || claim.Leader == m.cfg.Self:
		m.lose(now)
	default:
		m.follow(now, claim)
	}
}

// Up says that a node has come within reach. A leader makes itself known to it.
func (m *Machine) Up(id wave.ID) {
	if m.leads() {
		m.send(id, Message{Kind: Leads, Claim: m.claim})
	}
}

// Down says that a node is dead.
func (m *Machine) Down(now time.Duration, id wave.ID) {
	m.Unreachable(now, id)
	if id == m.claim.Leader && !m.leads() {
		m.lose(now)
	}
}

// Unreachable says that messages to a node fail. An election goes on without it.
func (m *Machine) Unreachable(now time.Duration, id wave.ID) {
	if c := m.contest; c != nil {
		m.bypass(now, c.handoffs.Remove(func(h wave.Handoff[Message]) bool { return h.To == id }), wave.Sequential)
	}
}

// Tick acts on the timers that are due.
func (m *Machine) Tick(now time.Duration) {
	if m.contest != nil {
		m.bypass(now, m.contest.handoffs.Overdue(now), wave.Parallel)
	}
	if now >= m.startAt {
		m.stand(now)
	}
	if now < m.pulseAt {
		return
	}
	m.pulseAt = now + pulse
	switch {
	case m.leads():
		m.remind()
	case m.unanswered == maxUnanswered:
		m.lose(now)
	default:
		m.unanswered++
		m.send(m.claim.Leader, Message{Kind: Poll})
	}
}

// remind tells the known nodes in turn who leads, which finds a rival even if
// nobody has noticed a partition.
func (m *Machine) remind() {
	others := m.cfg.Knows().Minus(wave.Set{m.cfg.Self})
	if len(others) == 0 {
		return
	}
	next := slices.IndexFunc(others, func(id wave.ID) bool { return id > m.reminded })
	m.reminded = others[max(next, 0)]
	m.Up(m.reminded)
}

// Next returns when Tick is due, or wave.Never.
func (m *Machine) Next() time.Duration {
	next := min(m.startAt, m.pulseAt)
	if m.contest != nil {
		next = min(next, m.contest.handoffs.Next())
	}
	return next
}

func (m *Machine) send(to wave.ID, msg Message) {
	msg.Election = m.number
	m.out.Sends = append(m.out.Sends, Send{to, msg})
}

func (m *Machine) spread(msg Message) {
	msg.Election = m.number
	m.out.Spread = append(m.out.Spread, msg)
}
