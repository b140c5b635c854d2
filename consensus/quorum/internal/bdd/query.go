package bdd

import (
	"math"
	"slices"
)

// Graph is a function's diagram alone, to be asked many questions.
type Graph struct {
	order []int
	nodes []node
	root  ref
}

// Graph copies f out of its space.
func (f Func) Graph() *Graph {
	s := f.space
	g := &Graph{order: s.order, nodes: slices.Clone(s.nodes[:2])}
	copied := map[ref]ref{never: never, always: always}
	var visit func(ref) ref
	visit = func(r ref) ref {
		c, known := copied[r]
		if !known {
			n := s.nodes[r]
			n.without, n.with = visit(n.without), visit(n.with)
			c = ref(len(g.nodes))
			g.nodes, copied[r] = append(g.nodes, n), c
		}
		return c
	}
	g.root = visit(f.root)
	return g
}

// Size returns the number of nodes, which is the cost of most questions.
func (g *Graph) Size() int { return len(g.nodes) }

// Holds reports whether the function holds for a set.
func (g *Graph) Holds(set uint64) bool {
	r := g.root
	for r > always {
		if n := g.nodes[r]; set>>g.order[n.position]&1 == 1 {
			r = n.with
		} else {
			r = n.without
		}
	}
	return r == always
}

// Probability returns the chance that the function holds for a set that has
// each member i with chance p[i].
func (g *Graph) Probability(p []float64) float64 {
	chance := make([]float64, len(g.nodes))
	chance[always] = 1
	for r := 2; r < len(chance); r++ {
		n := g.nodes[r]
		q := p[g.order[n.position]]
		chance[r] = q*chance[n.with] + (1-q)*chance[n.without]
	}
	return chance[g.root]
}

// Blockers returns the function that holds for the sets that meet every set
// for which g holds.
func (g *Graph) Blockers() *Graph {
	flip := func(r ref) ref {
		if r <= always {
			return always - r
		}
		return r
	}
	b := &Graph{order: g.order, nodes: slices.Clone(g.nodes), root: flip(g.root)}
	for r := 2; r < len(b.nodes); r++ {
		n := &b.nodes[r]
		n.without, n.with = flip(n.with), flip(n.without)
	}
	return b
}

// Lightest returns the set of least weight for which g holds; there must be one.
// No weight may be negative. Sums of integers are exact in T's range.
func Lightest[T int64 | float64](g *Graph, weights []T) (set uint64, weight T) {
	least := make([]T, len(g.nodes))
	least[never] = math.MaxInt64 / 2
	for r := 2; r < len(least); r++ {
		n := g.nodes[r]
		least[r] = min(least[n.without], least[n.with]+weights[g.order[n.position]])
	}
	for r := g.root; r > always; {
		if n := g.nodes[r]; least[r] == least[n.without] {
			r = n.without
		} else {
			r, set = n.with, set|1<<g.order[n.position]
		}
	}
	return set, least[g.root]
}

// Leaving looks for a set for which f holds while g holds for the other members.
func (f Func) Leaving(g Func) (set uint64, found bool, err error) {
	s := f.space
	searched := map[[2]ref]bool{}
	var search func(f, g ref) bool
	search = func(f, g ref) bool {
		if f == always && g == always {
			return true
		}
		if f == never || g == never || searched[[2]ref{f, g}] || !s.step() {
			return false
		}
		searched[[2]ref{f, g}] = true
		position := min(s.nodes[f].position, s.nodes[g].position)
		f0, f1 := s.split(f, position)
		g0, g1 := s.split(g, position)
		if search(f1, g0) {
			set |= 1 << s.order[position]
			return true
		}
		return search(f0, g1)
	}
	found = search(f.root, g.root)
	return set, found, s.Err()
}

// Minimal counts the minimal sets for which f holds, and returns them if there
// are at most limit.
func (f Func) Minimal(limit uint64) (sets []uint64, count uint64, err error) {
	m := &minimalSets{Space: f.space, counts: map[[2]ref]uint64{}}
	count = m.count(f.root, never)
	if count <= limit && m.Err() == nil {
		m.list(f.root, never, 0)
	}
	return m.sets, count, m.Err()
}

// minimalSets finds the minimal sets of f for which another function, except, does
// not hold. A set needs a member only if the rest would not do without it, so
// taking a member adds "f without it" to the exceptions.
type minimalSets struct {
	*Space
	counts map[[2]ref]uint64
	sets   []uint64
}

func (m *minimalSets) branches(f, except ref) (position int32, without, with [2]ref) {
	position = min(m.nodes[f].position, m.nodes[except].position)
	f0, f1 := m.split(f, position)
	except0, except1 := m.split(except, position)
	if f0 == f1 {
		return position, [2]ref{f0, except0}, [2]ref{never, never}
	}
	return position, [2]ref{f0, except0}, [2]ref{f1, m.choose(f0, always, except1)}
}

func (m *minimalSets) count(f, except ref) uint64 {
	switch {
	case f == never || except == always || f == except:
		return 0
	case f == always:
		return 1
	}
	count, known := m.counts[[2]ref{f, except}]
	if !known && m.step() {
		_, without, with := m.branches(f, except)
		count = m.count(without[0], without[1]) + m.count(with[0], with[1])
		m.counts[[2]ref{f, except}] = count
	}
	return count
}

func (m *minimalSets) list(f, except ref, set uint64) {
	switch {
	case m.count(f, except) == 0:
	case f == always:
		m.sets = append(m.sets, set)
	default:
		position, without, with := m.branches(f, except)
		m.list(with[0], with[1], set|1<<m.order[position])
		m.list(without[0], without[1], set)
	}
}
