package election

import (
	"time"

	"example.com/kith/consensus/wave"
)

// maxDeferred bounds the explorers that wait for a round. One more is dropped,
// and its election is repeated.
const maxDeferred = 4096

// contest is a node's part in one election.
type contest struct {
	expires time.Duration
	// rounds are those that this node has reached. Extinction has only the first.
	rounds   []round
	deferred []Message
	handoffs wave.Handoffs[Message]

	// tally is set while this node waits for its own wave, in the last round.
	tally *wave.Tally
	met   wave.Set // the owners that the wave has reported
}

type round struct {
	neighbours wave.Set
	owner      wave.ID // whose explorer came first; with extinction, the strongest
}

// enter leaves the last election for a later one.
func (m *Machine) enter(now time.Duration, number uint64) {
	m.number, m.attempts = number, min(m.attempts+1, maxAttempts)
	m.contest = &contest{expires: now + time.Duration(m.attempts)*attemptTime, rounds: []round{{neighbours: m.cfg.Knows()}}}
	m.schedule(now)
}

func (m *Machine) stand(now time.Duration) {
	number := m.number + 1
	if Algorithm(number%2) != m.algorithm {
		number++
	}
	m.enter(now, number)
	m.campaign(now)
}

// campaign starts this node's wave in the last round.
func (m *Machine) campaign(now time.Duration) {
	c, self := m.contest, m.cfg.Self
	c.tally, c.met = new(wave.Tally), nil
	m.explore(now, Message{
		Kind: Explore, Election: m.number, Round: len(c.rounds) - 1, Candidate: self,
		Explorer: wave.Explorer{Fanout: m.cfg.Fanout, Assigned: wave.Set{self}, Weight: wave.Whole()},
	})
}

func (m *Machine) receiveExplorer(now time.Duration, e Message) {
	running := m.contest != nil && now < m.contest.expires
	switch {
	case m.leads():
		// The explorer ends here, so nobody can win against a leader within reach.
		if e.Election > m.number {
			m.number = e.Election
			m.spread(Message{Kind: Leads, Claim: m.claim})
		}
		m.Up(e.Candidate)
	case e.Election > m.number:
		m.enter(now, e.Election)
		m.explore(now, e)
	case !running:
		m.send(e.Candidate, Message{Kind: Over})
	case e.Election < m.number:
		m.send(e.Candidate, Message{Kind: Running})
	default:
		m.explore(now, e)
	}
}

func (m *Machine) explore(now time.Duration, e Message) {
	c := m.contest
	if e.Round >= len(c.rounds) {
		if len(c.deferred) < maxDeferred {
			c.deferred = append(c.deferred, e)
		}
		return
	}
	r, extinction := &c.rounds[e.Round], Algorithm(m.number%2) == Extinction
	var news wave.Set
	switch {
	case extinction && e.Candidate < r.owner:
		return
	case r.owner == "", extinction && e.Candidate > r.owner:
		r.owner, news = e.Candidate, r.neighbours
	}
	e.Owners, e.Explorer = e.Owners.Plus(wave.Set{r.owner}), e.Explorer.Visit(m.cfg.Self, news)
	m.forward(now, e, e.Explorer.Fanout)
}

// forward hands on an explorer's share, or ends it with an echo.
func (m *Machine) forward(now time.Duration, e Message, fanout wave.Fanout) {
	for _, hop := range m.cfg.Split(e.Explorer, fanout) {
		next := e
		next.Explorer = hop.Explorer
		next.Ticket = m.contest.handoffs.Add(hop.To, next, now+ackTimeout)
		m.send(hop.To, next)
	}
	if len(e.Explorer.Pending) > 0 {
		return
	}
	echo := Message{Kind: Echo, Election: m.number, Round: e.Round, Owners: e.Owners, Explorer: wave.Explorer{Weight: e.Explorer.Weight}}
	if e.Candidate == m.cfg.Self {
		m.gather(now, echo)
	} else {
		m.send(e.Candidate, echo)
	}
}

// bypass goes on without the nodes to which explorers were handed, as if they
// were in another part of the network. If one was only slow, its weight comes
// back twice, and there may be two leaders until they hear of each other.
func (m *Machine) bypass(now time.Duration, failed []wave.Handoff[Message], fanout wave.Fanout) {
	for _, h := range failed {
		if e := h.Message; m.contest != nil {
			e.Explorer.Pending = e.Explorer.Pending.Minus(wave.Set{h.To})
			m.forward(now, e, fanout)
		}
	}
}

func (m *Machine) gather(now time.Duration, echo Message) {
	c, self := m.contest, m.cfg.Self
	if c == nil || c.tally == nil || echo.Election != m.number || echo.Round != len(c.rounds)-1 {
		return
	}
	c.met = c.met.Plus(echo.Owners)
	if !c.tally.Add(echo.Explorer.Weight) {
		return
	}
	c.tally = nil
	rivals := c.met.Minus(wave.Set{self})
	if len(rivals) == 0 {
		m.win(now)
		return
	}
	// A candidate that drops out still stands for its region in the next round.
	c.rounds = append(c.rounds, round{neighbours: rivals})
	if self > rivals[len(rivals)-1] {
		m.campaign(now)
	}
	waiting := c.deferred
	c.deferred = nil
	for _, e := range waiting {
		if m.contest == c {
			m.explore(now, e)
		}
	}
}

func (m *Machine) win(now time.Duration) {
	claim := Claim{m.number, m.cfg.Self}
	m.contest = nil
	if m.role != Candidate {
		m.spread(Message{Kind: Resigned, Claim: claim})
		return
	}
	m.follow(now, claim)
	m.spread(Message{Kind: Leads, Claim: claim})
}
