// Package bdd represents monotone functions of a set of members, such as "is a
// read quorum", as reduced ordered binary decision diagrams. Questions that would
// take a pass over all 2^n sets then take one over the diagram, which for the
// usual quorum systems has a few hundred nodes. A set is a bit for each member.
package bdd

import (
	"cmp"
	"slices"

	"example.com/kith/api"
)

// ref is the index of a node. A node's children come before it.
type ref = int32

const (
	never  ref = 0
	always ref = 1
)

// node asks about the member at a position of the order.
type node struct {
	position      int32
	without, with ref
}

// maxSteps bounds the time and memory of one Space: well under a second, and
// some tens of megabytes.
const maxSteps = 1_500_000

// Space holds functions that share their nodes. Once it has run out of steps
// its results mean nothing, and Err says so.
type Space struct {
	order   []int
	nodes   []node
	unique  map[node]ref
	choices map[[3]ref]ref
	steps   int
}

// Func is a function in a Space.
type Func struct {
	space *Space
	root  ref
}

// NewSpace returns a space whose diagrams ask about the members in this order.
func NewSpace(order []int) *Space {
	end := node{position: int32(len(order))}
	return &Space{order: order, nodes: []node{end, end}, unique: map[node]ref{}, choices: map[[3]ref]ref{}}
}

// Err returns api.ErrInvalid if the space has run out of steps.
func (s *Space) Err() error {
	if s.steps <= maxSteps {
		return nil
	}
	return api.Errorf(api.ErrInvalid, "this system of %d nodes is too intricate to enumerate; use fewer nodes, smaller votes or fewer dimensions", len(s.order))
}

func (s *Space) step() bool {
	s.steps++
	return s.steps <= maxSteps
}

func (s *Space) node(position int32, without, with ref) ref {
	if without == with {
		return with
	}
	n := node{position, without, with}
	r, known := s.unique[n]
	if !known {
		r = ref(len(s.nodes))
		s.nodes, s.unique[n] = append(s.nodes, n), r
	}
	return r
}

// split returns what is left of r without and with the member at a position,
// which must not be after r's own.
func (s *Space) split(r ref, position int32) (without, with ref) {
	if n := s.nodes[r]; n.position == position {
		return n.without, n.with
	}
	return r, r
}

// choose returns "if test then yes, else no".
func (s *Space) choose(test, yes, no ref) ref {
	switch {
	case test == always || yes == no:
		return yes
	case test == never:
		return no
	case yes == always && no == never:
		return test
	}
	key := [3]ref{test, yes, no}
	if r, known := s.choices[key]; known || !s.step() {
		return r
	}
	position := min(s.nodes[test].position, s.nodes[yes].position, s.nodes[no].position)
	test0, test1 := s.split(test, position)
	yes0, yes1 := s.split(yes, position)
	no0, no1 := s.split(no, position)
	r := s.node(position, s.choose(test0, yes0, no0), s.choose(test1, yes1, no1))
	s.choices[key] = r
	return r
}

// And returns the function that holds where both f and g do.
func (f Func) And(g Func) Func { return Func{f.space, f.space.choose(f.root, g.root, never)} }

// Members returns, for each member, the function "the set has this member".
func (s *Space) Members() []Func {
	members := make([]Func, len(s.order))
	for position, member := range s.order {
		members[member] = Func{s, s.node(int32(position), never, always)}
	}
	return members
}

// Tabulate returns the diagram of holds by calling it on every set.
func (s *Space) Tabulate(holds func(set uint64) bool) Func {
	var build func(position int, set uint64) ref
	build = func(position int, set uint64) ref {
		switch {
		case position < len(s.order):
			return s.node(int32(position), build(position+1, set), build(position+1, set|1<<s.order[position]))
		case holds(set):
			return always
		}
		return never
	}
	return Func{s, build(0, 0)}
}

// Vote is a weight that counts where a function holds.
type Vote struct {
	If     Func
	Weight int
}

// AtLeast returns the function that holds where the votes come to quorum. It
// reorders votes.
func (s *Space) AtLeast(quorum int, votes []Vote) Func {
	slices.SortStableFunc(votes, func(a, b Vote) int {
		return cmp.Compare(s.nodes[a.If.root].position, s.nodes[b.If.root].position)
	})
	left := make([]int, len(votes)+1)
	for i, vote := range slices.Backward(votes) {
		left[i] = left[i+1] + vote.Weight
	}
	built := map[[2]int]ref{}
	var build func(i, missing int) ref
	build = func(i, missing int) ref {
		switch {
		case missing <= 0:
			return always
		case missing > left[i]:
			return never
		}
		r, known := built[[2]int{i, missing}]
		if !known && s.step() {
			r = s.choose(votes[i].If.root, build(i+1, missing-votes[i].Weight), build(i+1, missing))
			built[[2]int{i, missing}] = r
		}
		return r
	}
	return Func{s, build(0, quorum)}
}

// AnyOf returns the function that holds for the supersets of the groups.
func (s *Space) AnyOf(groups []uint64) Func {
	result := never
	for _, group := range groups {
		all := always
		for position, member := range slices.Backward(s.order) {
			if group>>member&1 == 1 {
				all = s.node(int32(position), never, all)
			}
		}
		result = s.choose(all, always, result)
	}
	return Func{s, result}
}
