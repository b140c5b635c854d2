package gossip

import (
	"slices"
	"time"
)

// A peer gossips with a bounded random sample of the network, its neighbours,
// so that it needs few connections however many peers there are.
const (
	maxNeighbours = 24
	// One neighbour is replaced every so many rounds.
	rotateRounds = 30
	// A dead peer is tried every so many rounds, which heals partitions.
	reviveRounds = 3

	// The first round trips may include a dial, or the rush of a start. So a
	// link begins with the least of several, and a round pings a few such links.
	warmUpSamples, warmUpPings = 3, 8

	// confidenceFloor is added to each confidence, so the least trusted
	// neighbour is chosen at least a fifth as often as the most trusted.
	confidenceFloor = 0.25
	// evaporation is the share of a confidence that each exchange replaces.
	evaporation = 0.3
	// farShare is the part of a peer's reach that comes from its neighbours.
	// Below 1, it makes the recursion converge in spite of cycles.
	farShare = 0.5
)

// link is what the local peer has learned by talking to another itself.
type link struct {
	rtt, jitter time.Duration
	samples     int
	reliability float64
	confidence  float64
}

func (m *Machine) link(r *row) *link {
	l := m.links[r.key]
	if l == nil {
		l = &link{reliability: 1, confidence: m.cfg.Weights.Score(arpOf(r.vitals))}
		m.links[r.key] = l
	}
	return l
}

func (l *link) measure(rtt time.Duration) {
	l.samples++
	switch {
	case l.samples == 1, l.samples <= warmUpSamples && rtt < l.rtt:
		l.rtt, l.jitter = rtt, rtt/4
	case l.samples <= warmUpSamples:
	case rtt < l.rtt:
		l.jitter += (l.rtt - rtt - l.jitter) / 4
		l.rtt -= (l.rtt - rtt) / 2
	default:
		l.jitter += (rtt - l.rtt - l.jitter) / 4
		l.rtt += (rtt - l.rtt) / 8
	}
}

// Neighbours returns the peers that the local one gossips with.
func (m *Machine) Neighbours() []Member {
	out := make([]Member, len(m.neighbours))
	for i, r := range m.neighbours {
		out[i] = m.member(r)
	}
	return out
}

// considerNeighbour keeps the sample uniform as the table grows.
func (m *Machine) considerNeighbour(r *row) {
	if len(m.neighbours) < maxNeighbours {
		m.neighbours = append(m.neighbours, r)
	} else if i := m.rng.IntN(len(m.table.rows)); i < maxNeighbours {
		m.neighbours[i] = r
	}
}

func (m *Machine) dropNeighbour(r *row) {
	m.neighbours = slices.DeleteFunc(m.neighbours, func(n *row) bool { return n == r })
}

// tendNeighbours refills the sample, and updates what is derived from it.
func (m *Machine) tendNeighbours() {
	if len(m.neighbours) == maxNeighbours && m.rounds%rotateRounds == 0 {
		m.dropNeighbour(m.neighbours[m.rng.IntN(maxNeighbours)])
	}
	for len(m.neighbours) < maxNeighbours {
		r := m.randomRow(func(r *row) bool { return r.status == alive && !slices.Contains(m.neighbours, r) })
		if r == nil {
			break
		}
		m.neighbours = append(m.neighbours, r)
	}
	m.weighNeighbours()
	if m.rounds%reviveRounds == 0 {
		if r := m.randomRow(func(r *row) bool { return r.status == dead }); r != nil {
			m.accuse(r)
		}
	}
}

// weighNeighbours updates the reach and the pace.
func (m *Machine) weighNeighbours() {
	var confidence float64
	var rtts []time.Duration
	pings := 0
	for _, r := range m.neighbours {
		l := m.link(r)
		confidence += l.confidence
		if l.samples > 1 {
			rtts = append(rtts, l.rtt)
		}
		if l.samples < warmUpSamples && pings < warmUpPings {
			pings++
			m.startCheck(r)
		}
	}
	m.reach = m.cfg.Weights.Score(m.arp)
	if len(m.neighbours) > 0 {
		m.reach += farShare * (confidence/float64(len(m.neighbours)) - m.reach)
	}
	if len(rtts) > 0 {
		slices.Sort(rtts)
		m.health.pace = rtts[len(rtts)/2]
	}
}

// randomRow returns another peer's row that ok accepts, or nil.
func (m *Machine) randomRow(ok func(*row) bool) *row {
	start := m.table.keys[m.rng.IntN(len(m.table.keys))]
	return m.table.after(start, func(r *row) bool { return r != m.self && ok(r) })
}

// choosePartner prefers a peer that the table lacks. Otherwise it draws a
// neighbour as an ant draws a trail: the more capacity, the likelier.
func (m *Machine) choosePartner() ID {
	if m.contact != nil {
		if id := m.contact(); id != "" && m.table.find(KeyOf(id)) == nil {
			return id
		}
	}
	var chosen ID
	var total float64
	for _, r := range m.neighbours {
		if r.status != alive {
			continue
		}
		weight := confidenceFloor + m.link(r).confidence
		total += weight
		if m.rng.Float64()*total < weight {
			chosen = r.id()
		}
	}
	return chosen
}

// someNeighbours returns up to n random neighbours that are alive.
func (m *Machine) someNeighbours(n int, except *row) []*row {
	var some []*row
	for _, i := range m.rng.Perm(len(m.neighbours)) {
		if r := m.neighbours[i]; len(some) < n && r.status == alive && r != except {
			some = append(some, r)
		}
	}
	return some
}

// successor returns the next peer on the ring that is alive, or nil.
func (m *Machine) successor() *row {
	return m.table.after(m.self.key, func(r *row) bool { return r.status == alive && r != m.self })
}
