package wave

import (
	"maps"
	"slices"
	"time"
)

const (
	// maxAckTimeout is how long a node that was given a share may stay silent. A
	// wave with little time left allows a quarter of that time.
	maxAckTimeout = time.Second
	// lossTime is how long after a send its failure is still reported.
	lossTime = 15 * time.Second
	// remembered is how many waves a node recognises when they come again.
	remembered = 4096
	// sweeps is how often the initiator of a PIF2 wave turns to the nodes that no
	// echo has named, each time when half of the remaining time has passed.
	sweeps = 3
)

// Machine is one node's part in all waves. It is not safe for concurrent use.
type Machine struct {
	node     Node
	number   uint64
	own      map[uint64]*gathering
	seen     map[Name]*visit
	order    []Name // of seen, oldest first
	handoffs Handoffs[sent]
	out      Output
}

// gathering is a wave that this node began, and that has not ended.
type gathering struct {
	Result
	first   sent // the explorer before it was split
	tally   Tally
	sweepAt time.Duration
	swept   int
}

type visit struct {
	knows Set // as at the first visit
	// weighed is set once an explorer with weight has taken on knows.
	weighed bool
}

type sent struct {
	Explore
	deadline time.Duration
}

// New returns a machine whose waves are numbered from after number, which must
// not repeat those of an earlier run.
func New(node Node, number uint64) *Machine {
	return &Machine{node: node, number: number, own: map[uint64]*gathering{}, seen: map[Name]*visit{}}
}

// Take returns what has to be done since the last call.
func (m *Machine) Take() (out Output) {
	out, m.out = m.out, Output{}
	return out
}

// Start begins a wave, and returns its number.
func (m *Machine) Start(now time.Duration, spec Spec) uint64 {
	m.number++
	self := Set{m.node.Self}
	e := Explore{Name: Name{m.node.Self, m.number}, Kind: spec.Kind, Payload: spec.Payload, Left: spec.Timeout}
	e.Fanout = spec.Fanout
	if !spec.AsPrinted {
		e.Assigned = spec.Except.Plus(self)
	}
	if spec.Kind == PIF1 {
		e.Weight = Whole()
	}
	knows := m.node.Knows().Minus(e.Assigned)
	m.remember(e.Name, knows).weighed = true
	e.Explorer = e.Visit(m.node.Self, knows)
	g := &gathering{Result: Result{Number: m.number, Known: knows.Plus(self)}, first: sent{e, now + e.Left}, sweepAt: Never}
	if spec.Kind == PIF2 && !spec.AsPrinted {
		g.Visited, g.sweepAt = self, now+e.Left/2
	}
	if spec.Kind != PI {
		m.own[m.number] = g
	}
	m.forward(now, g.first, e.Fanout)
	return m.number
}

// Abandon ends a wave that this node began, as its deadline would.
func (m *Machine) Abandon(number uint64) {
	if g := m.own[number]; g != nil {
		m.end(g)
	}
}

// Receive takes a message from another node.
func (m *Machine) Receive(now time.Duration, from ID, msg Message) {
	switch {
	case msg.Explore != nil:
		m.explore(now, *msg.Explore)
		if msg.Explore.Ticket != 0 {
			m.send(from, Message{Ack: msg.Explore.Ticket})
		}
	case msg.Echo != nil:
		m.gather(now, msg.Echo)
	default:
		m.handoffs.Ack(from, msg.Ack)
	}
}

func (m *Machine) explore(now time.Duration, e Explore) {
	v, again := m.seen[e.Name]
	if !again {
		v = m.remember(e.Name, m.node.Knows())
		m.out.Visits = append(m.out.Visits, Visit{e.Name, e.Payload, e.Left, e.Known.Has(m.node.Self)})
	}
	// An explorer without weight must not take work from one with, or all the
	// weight could be back before that work is done.
	weighs := e.Weight.parts != nil
	var news Set
	if !again || weighs && !v.weighed {
		news, v.weighed = v.knows, weighs
	}
	if e.Kind == PIF2 {
		// What is assigned and not in Known, the initiator knew.
		e.Known = e.Known.Plus(v.knows.Minus(e.Assigned))
	}
	e.Explorer = e.Visit(m.node.Self, news)
	m.forward(now, sent{e, now + e.Left}, e.Fanout)
}

func (m *Machine) remember(name Name, knows Set) *visit {
	if len(m.order) == remembered {
		delete(m.seen, m.order[0])
		m.order = m.order[1:]
	}
	v := &visit{knows: knows}
	m.seen[name], m.order = v, append(m.order, name)
	return v
}

// forward hands on an explorer's share, or ends it with an echo.
func (m *Machine) forward(now time.Duration, s sent, fanout Fanout) {
	s.Left = s.deadline - now
	if s.Left <= 0 {
		return
	}
	if len(s.Pending) == 0 {
		m.echo(now, s.Explore, nil)
	}
	for _, hop := range m.node.Split(s.Explorer, fanout) {
		e := s.Explore
		e.Explorer, e.Ticket = hop.Explorer, 0
		switch {
		case len(e.Pending) > 1:
			e.Ticket = m.handoffs.Add(hop.To, sent{e, s.deadline}, now+min(e.Left/4, maxAckTimeout))
		case e.Kind == PIF2:
			// Nobody else depends on the last node of a share, so it sends no Ack.
			note := Explore{Name: e.Name, Kind: e.Kind, Explorer: Explorer{Visited: e.Visited}, Known: e.Known}
			m.handoffs.Add(hop.To, sent{Explore: note}, now+min(e.Left, lossTime))
		}
		m.send(hop.To, Message{Explore: &e})
	}
}

func (m *Machine) echo(now time.Duration, e Explore, unreachable Set) {
	echo := &Echo{Number: e.Name.Number, Visited: e.Visited, Known: e.Known, Unreachable: unreachable, Weight: e.Weight}
	switch {
	case e.Kind == PI:
	case e.Name.Initiator == m.node.Self:
		m.gather(now, echo)
	default:
		m.send(e.Name.Initiator, Message{Echo: echo})
	}
}

func (m *Machine) gather(now time.Duration, echo *Echo) {
	g := m.own[echo.Number]
	if g == nil {
		return
	}
	g.Visited, g.Unreachable = g.Visited.Plus(echo.Visited), g.Unreachable.Plus(echo.Unreachable)
	news := echo.Known.Minus(g.Known).Minus(g.Visited).Minus(g.Unreachable)
	g.Known = g.Known.Plus(echo.Known).Plus(echo.Visited)
	if g.first.Kind == PIF1 {
		g.Finished = g.tally.Add(echo.Weight)
	} else {
		g.Finished = len(g.awaited()) == 0
	}
	if g.Finished {
		m.end(g)
	} else if g.swept > 0 && len(news) > 0 {
		m.sweep(now, g, news)
	}
}

func (g *gathering) awaited() Set { return g.Known.Minus(g.Visited).Minus(g.Unreachable) }

// sweep makes good what no handoff covers: a lost echo, or a share whose node
// acknowledged it and then died.
func (m *Machine) sweep(now time.Duration, g *gathering, nodes Set) {
	s := g.first
	s.Known = g.Known.Minus(s.Assigned)
	s.Pending, s.Assigned = nodes, s.Assigned.Plus(s.Known)
	m.forward(now, s, Parallel)
}

func (m *Machine) end(g *gathering) {
	delete(m.own, g.Number)
	g.Unreachable = g.Unreachable.Minus(g.Visited)
	m.out.Results = append(m.out.Results, g.Result)
}

// Unreachable says that messages to a node fail. Its shares go to others.
func (m *Machine) Unreachable(now time.Duration, id ID) {
	for _, h := range m.handoffs.Remove(func(h Handoff[sent]) bool { return h.To == id }) {
		s := without(h)
		m.echo(now, s.Explore, Set{id})
		m.forward(now, s, Sequential)
	}
}

// without is what remains of an explorer when its node drops out. That node
// may yet act on it, so the weight cannot be used again.
func without(h Handoff[sent]) sent {
	s := h.Message
	s.Pending, s.Weight = s.Pending.Minus(Set{h.To}), Weight{}
	return s
}

// Tick acts on the timers that are due.
func (m *Machine) Tick(now time.Duration) {
	for _, h := range m.handoffs.Overdue(now) {
		// A silent node may only be slow. A second share would then split again
		// at each slow node, so this node takes the share on itself.
		m.forward(now, without(h), Parallel)
	}
	for _, number := range slices.Sorted(maps.Keys(m.own)) {
		if g := m.own[number]; g.first.deadline <= now {
			m.end(g)
		} else if g.sweepAt <= now {
			g.sweepAt = Never
			g.swept++
			if g.swept < sweeps {
				g.sweepAt = now + (g.first.deadline-now)/2
			}
			m.sweep(now, g, g.awaited())
		}
	}
}

// Next returns when Tick is due, or Never.
func (m *Machine) Next() time.Duration {
	next := m.handoffs.Next()
	for _, g := range m.own {
		next = min(next, g.first.deadline, g.sweepAt)
	}
	return next
}

func (m *Machine) send(to ID, msg Message) { m.out.Sends = append(m.out.Sends, Send{to, msg}) }
