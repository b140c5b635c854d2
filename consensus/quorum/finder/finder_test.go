package finder

import (
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/naive"
)

// find returns the number of dimensions, having checked them on every set.
func find(t *testing.T, n int, groups []quorum.Set) int {
	t.Helper()
	level, _, err := Find(n, groups)
	if err != nil {
		t.Fatal(err)
	}
	votes := naive.System{Levels: []quorum.Level{level}, ReadDims: 1}
	for s := range quorum.All(n) + 1 {
		if votes.IsRead(s) != slices.ContainsFunc(groups, func(group quorum.Set) bool { return group&^s == 0 }) {
			t.Fatalf("%b: %v is wrong about %b", groups, level, s)
		}
	}
	return len(level.Read)
}

func TestVotesStandForExactlyTheGroups(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 10))
	for range 300 {
		n := 1 + r.IntN(9)
		groups := make([]quorum.Set, 1+r.IntN(20))
		for i := range groups {
			groups[i] = 1 + quorum.Set(r.Uint64N(uint64(quorum.All(n))))
		}
		if dims := find(t, n, groups); dims > len(groups) {
			t.Errorf("%b: %d dimensions", groups, dims)
		}
	}
}

func TestWeightedSystemsTakeOneDimension(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 12))
	for range 200 {
		votes, total := make([]int, 1+r.IntN(11)), 0
		for i := range votes {
			votes[i] = 1 + r.IntN(50)
			total += votes[i]
		}
		system := naive.System(quorum.Weighted(votes, 1+r.IntN(total), total))
		if dims := find(t, len(votes), naive.Minimal(len(votes), system.IsRead)); dims != 1 {
			t.Errorf("%v: %d dimensions", system, dims)
		}
	}
}

func TestVotesAreRightWhenTheBudgetRunsOut(t *testing.T) {
	groups := naive.Minimal(9, naive.System(quorum.Hierarchy(3, 3)).IsRead)
	s, err := newSearch(9, groups)
	if err != nil {
		t.Fatal(err)
	}
	s.budget = 20_000
	found := s.cover(s.groups)
	if s.budget >= 0 {
		t.Fatal("the budget was enough")
	}
	for set := range quorum.All(9) + 1 {
		if slices.ContainsFunc(found, func(d dimension) bool { return d.accepts(set) }) != s.quorums.Holds(uint64(set)) {
			t.Fatalf("%v is wrong about %b", found, set)
		}
	}
}
