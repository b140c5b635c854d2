// Package finder turns a list of groups into votes in few dimensions.
//
// One dimension can stand for several groups if the linear program of Ahamad,
// Ammar and Cheung ("Multi-Dimensional Voting", appendix A) has a solution: each
// of them gets at least q votes, and each set that holds no group at most q-1.
// The paper starts from all the groups and removes some until there is one; this
// starts from one and adds while there is. It also lets a dimension accept groups
// that an earlier one has covered. The solver's floating-point answers are only
// suggestions: a dimension is kept once it has been checked in integers.
package finder

import (
	"math"
	"slices"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/bdd"
	"example.com/kith/consensus/quorum/internal/linear"
)

const (
	workBudget = 60_000_000
	// attempts is how many orders of the groups are tried, if the budget allows.
	attempts = 8
)

// Find returns votes such that a set reaches the level's Read quorum in some
// dimension exactly if it holds one of the groups, none of which may be empty.
// hurried says that time ran out, and the last groups got a dimension each.
func Find(members int, groups []quorum.Set) (level quorum.Level, hurried bool, err error) {
	s, err := newSearch(members, groups)
	if err != nil {
		return level, false, err
	}
	best := s.cover(s.groups)
	hurried = s.budget < 0
	for i := 1; i < attempts && len(best) > 2 && s.budget > workBudget/2; i++ {
		first := i * len(s.groups) / attempts
		if other := s.cover(slices.Concat(s.groups[first:], s.groups[:first])); len(other) < len(best) {
			best = other
		}
	}
	level.Votes = make([][]int, members)
	for _, d := range best {
		level.Read = append(level.Read, int(d.quorum))
		for member, vote := range d.votes {
			level.Votes[member] = append(level.Votes[member], int(vote))
		}
	}
	return level, hurried, nil
}

type search struct {
	members  int
	groups   []quorum.Set // the minimal ones
	quorums  *bdd.Graph
	blockers *bdd.Graph // the complements of the sets that hold no group
	budget   linear.Budget
}

func newSearch(members int, groups []quorum.Set) (*search, error) {
	var sets []uint64
	for _, group := range groups {
		sets = append(sets, uint64(group))
	}
	f := bdd.NewSpace(quorum.All(members).Members()).AnyOf(sets)
	minimal, _, err := f.Minimal(uint64(len(groups)))
	s := &search{members: members, quorums: f.Graph(), budget: workBudget}
	s.blockers = s.quorums.Blockers()
	for _, set := range minimal {
		s.groups = append(s.groups, quorum.Set(set))
	}
	return s, err
}

type dimension struct {
	votes  []int64
	quorum int64
}

func (d dimension) accepts(group quorum.Set) bool { return weigh(d.votes, group) >= d.quorum }

func weigh(votes []int64, group quorum.Set) (sum int64) {
	for member, vote := range votes {
		sum += vote * int64(group>>member&1)
	}
	return sum
}

// cover returns dimensions that between them accept all the groups.
func (s *search) cover(groups []quorum.Set) (found []dimension) {
	if d, ok := s.solve(linear.New(s.members+1, &s.budget), groups); ok {
		return []dimension{d}
	}
	for left := slices.Clone(groups); len(left) > 0; {
		d := s.grow(left)
		found = append(found, d)
		left = left[1:]
		if s.budget.Spend(len(left) * s.members) {
			left = slices.DeleteFunc(left, d.accepts)
		}
	}
	return found
}

// grow returns a dimension for the first group, and for as many others as fit.
func (s *search) grow(groups []quorum.Set) dimension {
	d := dimension{make([]int64, s.members), int64(groups[0].Len())}
	for _, member := range groups[0].Members() {
		d.votes[member] = 1
	}
	taken := []quorum.Set{groups[0]}
	program := linear.New(s.members+1, &s.budget)
	for _, group := range groups[1:] {
		if s.budget < 0 {
			break
		}
		if d.accepts(group) {
			taken = append(taken, group)
			continue
		}
		if slices.ContainsFunc(taken, func(other quorum.Set) bool { return s.clash(group, other) }) {
			continue
		}
		trial := program.Clone()
		if wider, ok := s.solve(trial, append(taken, group)); ok {
			d, program, taken = wider, trial, append(taken, group)
		}
	}
	return d
}

// clash spares most hopeless programs: two groups cannot share a dimension if
// they can trade a member and both cease to be quorums, since one of them has
// not lost votes.
func (s *search) clash(a, b quorum.Set) bool {
	for x := a &^ b; x != 0; x &= x - 1 {
		for y := b &^ a; y != 0; y &= y - 1 {
			s.budget.Spend(s.members)
			if trade := x&-x | y&-y; !s.quorums.Holds(uint64(a^trade)) && !s.quorums.Holds(uint64(b^trade)) {
				return true
			}
		}
	}
	return false
}

// solve looks for a dimension that accepts the groups. The program's variables
// are the votes and then the quorum. Of its exponentially many constraints only
// those that a solution breaks are added.
func (s *search) solve(program *linear.Program, groups []quorum.Set) (dimension, bool) {
	const slack = 1e-7
	for s.budget.Spend(s.blockers.Size() + len(groups)*s.members) {
		values, err := program.Solve()
		if err != nil {
			break
		}
		votes, q := values[:s.members], values[s.members]
		weakest, least := lightestOf(groups, votes)
		blocker, _ := bdd.Lightest(s.blockers, votes)
		strongest, most := lightestOf([]quorum.Set{quorum.All(s.members) &^ quorum.Set(blocker)}, votes)
		if least >= q-slack && most <= q-1+slack {
			return s.round(votes, groups)
		}
		if least < q-slack {
			program.Require(s.row(weakest, 1), 0)
		}
		if most > q-1+slack {
			program.Require(s.row(strongest, -1), 1)
		}
	}
	return dimension{}, false
}

func lightestOf(groups []quorum.Set, votes []float64) (lightest quorum.Set, least float64) {
	least = math.Inf(1)
	for _, group := range groups {
		sum := 0.0
		for member, vote := range votes {
			sum += vote * float64(group>>member&1)
		}
		if sum < least {
			lightest, least = group, sum
		}
	}
	return lightest, least
}

// row returns the coefficients of sign × (the set's votes - the quorum).
func (s *search) row(set quorum.Set, sign float64) []float64 {
	row := make([]float64, s.members+1)
	for _, member := range set.Members() {
		row[member] = sign
	}
	row[s.members] = -sign
	return row
}

// round returns the smallest multiple of the votes that works in integers. At
// members+1 times, the gap of one vote exceeds all the rounding together.
func (s *search) round(votes []float64, groups []quorum.Set) (dimension, bool) {
	for scale := 1; scale <= s.members+1; scale++ {
		d := dimension{quorum: math.MaxInt64}
		for _, vote := range votes {
			d.votes = append(d.votes, int64(math.Round(vote*float64(scale))))
		}
		for _, group := range groups {
			d.quorum = min(d.quorum, weigh(d.votes, group))
		}
		_, blocking := bdd.Lightest(s.blockers, d.votes)
		if strongestOther := weigh(d.votes, quorum.All(s.members)) - blocking; strongestOther < d.quorum {
			return d, slices.Max(d.votes) <= quorum.MaxVote
		}
	}
	return dimension{}, false
}
