package gossip

import (
	"cmp"
	"slices"
	"time"
)

// A peer's neighbours are those before and after it on each of several rings, which
// order the members by different hashes (Law and Siu, "Distributed Construction of
// Random Expander Networks"). So both ends choose a link without a word, nobody has
// more than two on a ring, and a newcomer changes only its own surroundings.
const (
	rings = 4
	// smallNetwork is the most members that are all each other's neighbours.
	smallNetwork = 25

	// Every reviveRounds, each dead peer is tried by about revivers others, which heals partitions.
	reviveRounds, revivers = 3, 4

	// confidenceFloor is added to each confidence, so the least trusted
	// neighbour is chosen at least a fifth as often as the most trusted.
	confidenceFloor = 0.25
	// evaporation is the share of a confidence that each exchange replaces.
	evaporation = 0.3
	// farShare is the part of a peer's reach that comes from its neighbours.
	// Below 1, it makes the recursion converge in spite of cycles.
	farShare = 0.5
)

// Neighbours returns the peers that the local one gossips with, and stays connected to.
func (m *Machine) Neighbours() []Member {
	out := make([]Member, len(m.neighbours()))
	for i, r := range m.neighbours() {
		out[i] = m.member(r)
	}
	return out
}

// choice is the neighbours as of the last time that a peer came or went.
type choice struct {
	current bool
	rows    []*row
	large   bool
}

func (m *Machine) neighbours() []*row { return m.choose().rows }

func (m *Machine) isNeighbour(r *row) bool { return slices.Contains(m.neighbours(), r) }

// Large reports whether some members are not neighbours.
func (m *Machine) Large() bool { return m.choose().large }

func (m *Machine) choose() *choice {
	if m.chosen.current {
		return &m.chosen
	}
	var others []*row
	for _, r := range m.table.rows {
		if r != m.self && !r.departed() && (!m.Refilling() || m.refill.connected[r.key]) {
			others = append(others, r)
		}
	}
	large := len(others) >= smallNetwork || m.Refilling()
	if large && len(others) > 2*rings {
		others = onRings(m.self.key, others, func(r *row) uint64 { return r.key })
	}
	m.chosen = choice{current: true, rows: others, large: large}
	return &m.chosen
}

// onRings returns the peers that are next to key on any ring.
func onRings[P comparable](key uint64, peers []P, keyOf func(P) uint64) (next []P) {
	for ring := range uint64(rings) {
		own := place(key, ring)
		byDistance := func(a, b P) int { return cmp.Compare(place(keyOf(a), ring)-own, place(keyOf(b), ring)-own) }
		for _, r := range []P{slices.MinFunc(peers, byDistance), slices.MaxFunc(peers, byDistance)} {
			if !slices.Contains(next, r) {
				next = append(next, r)
			}
		}
	}
	return next
}

// place is where a key lies on a ring. The first is the table's own, along which peers are watched.
func place(key, ring uint64) uint64 {
	if ring == 0 {
		return key
	}
	return mix(key + ring)
}

// tendNeighbours updates what is derived from them.
func (m *Machine) tendNeighbours() {
	m.warmLinks()
	m.weighNeighbours()
	if m.rounds%reviveRounds == 0 {
		m.revive()
	}
}

// revive tries a dead peer. If all did so each time, one that comes back would be dialled by all.
func (m *Machine) revive() {
	count := 0
	for _, r := range m.table.rows {
		if r.status == dead {
			count++
		}
	}
	if count > 0 && (!m.Large() || m.rng.IntN(len(m.table.rows)) < revivers*count) {
		if r := m.randomRow(func(r *row) bool { return r.status == dead }); r != nil {
			m.accuse(r)
		}
	}
}

// weighNeighbours updates the reach and the pace.
func (m *Machine) weighNeighbours() {
	var confidence float64
	var rtts []time.Duration
	for _, r := range m.neighbours() {
		l := m.link(r)
		confidence += l.confidence
		if l.samples > 1 {
			rtts = append(rtts, l.rtt)
		}
	}
	m.reach = m.cfg.Weights.Score(m.arp)
	if count := len(m.neighbours()); count > 0 {
		m.reach += farShare * (confidence/float64(count) - m.reach)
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
	for _, r := range m.neighbours() {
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
func (m *Machine) someNeighbours(n int, except ...*row) []*row {
	var some []*row
	for _, i := range m.rng.Perm(len(m.neighbours())) {
		if r := m.neighbours()[i]; len(some) < n && r.status == alive && !slices.Contains(except, r) {
			some = append(some, r)
		}
	}
	return some
}

// successor returns the next peer on the ring that is alive, or nil. During a refill it is a connected one.
func (m *Machine) successor() *row {
	return m.table.after(m.self.key, func(r *row) bool {
		return r.status == alive && r != m.self && (!m.Refilling() || m.refill.connected[r.key])
	})
}
