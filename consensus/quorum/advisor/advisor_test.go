package advisor

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/naive"
)

func failure(g Goal, s quorum.System) float64 {
	return 1 - g.ReadShare*naive.Availability(s.IsRead, g.Availability) - (1-g.ReadShare)*naive.Availability(s.IsWrite, g.Availability)
}

func tolerates(s quorum.System, n, failures int) bool {
	for up := range quorum.All(n) + 1 {
		if up.Len() >= n-failures && !s.IsWrite(up) {
			return false
		}
	}
	return true
}

// best returns the advice, having checked that it is safe and as good as it says.
func best(t *testing.T, g Goal) (Choice, bool) {
	t.Helper()
	c, proven := g.Best()
	v, err := quorum.New(c.Plan())
	if err != nil || math.Abs(failure(g, v)-c.Failure) > 1e-12 || c.Failure > g.Majority().Failure || !tolerates(v, len(c.Votes), g.Tolerate) {
		t.Fatalf("%+v: %+v, %v", g, c, err)
	}
	return c, proven
}

// table is the system with a bit for each write quorum of 4 members. Whatever
// meets them all may read.
type table uint16

func (t table) IsWrite(s quorum.Set) bool { return t>>s&1 == 1 }
func (t table) IsRead(s quorum.Set) bool  { return !t.IsWrite(15 &^ s) }

func TestNoSystemOfFourBeatsTheAdvice(t *testing.T) {
	var systems []table
	for bits := range 1 << 16 {
		system := table(bits)
		valid := system.IsWrite(15)
		for s := range quorum.Set(16) {
			for member := range 4 {
				valid = valid && (!system.IsWrite(s) || system.IsWrite(s.With(member)) && system.IsRead(s))
			}
		}
		if valid {
			systems = append(systems, system)
		}
	}
	r := rand.New(rand.NewPCG(13, 14))
	for range 200 {
		g := Goal{naive.RandomChances(r, 4, r.Float64()), r.Float64(), r.IntN(2), 0}
		least := 1.0
		for _, system := range systems {
			if tolerates(system, 4, g.Tolerate) {
				least = min(least, failure(g, system))
			}
		}
		if c, _ := best(t, g); math.Abs(c.Failure-least) > 1e-9 {
			t.Fatalf("%+v: %+v, but %v is possible", g, c, least)
		}
	}
}

func TestLogOddsAreAsGoodAsTryingEverything(t *testing.T) {
	r := rand.New(rand.NewPCG(15, 16))
	for range 15 {
		g := Goal{Availability: naive.RandomChances(r, 6, 0.5), ReadShare: r.Float64()}
		small, _ := best(t, g)
		if bound := g.bound(); math.Abs(small.Failure-bound) > 1e-9 {
			t.Fatalf("%+v: %+v, but the bound is %v", g, small, bound)
		}
		g.Availability = naive.RandomChances(r, 8+r.IntN(4), 0.5)
		if large, proven := best(t, g); !proven {
			t.Fatalf("%+v: %+v misses the bound %v", g, large, g.bound())
		}
		g.Availability[0], g.Tolerate = 0.2, 2
		best(t, g)
	}
}

func TestEqualMembersGetEqualVotes(t *testing.T) {
	for _, c := range []struct {
		n, read       int
		up, readShare float64
	}{{5, 3, 0.9, 0.5}, {9, 5, 0.99, 0}, {5, 1, 0.9, 1}, {5, 2, 0.9, 0.99}, {3, 2, 1, 0.5}, {9, 5, 1, 0.5}, {3, 2, 0, 0.5}} {
		got, _ := best(t, Goal{Availability: slices.Repeat([]float64{c.up}, c.n), ReadShare: c.readShare})
		if got.Read != c.read || !slices.Equal(got.Votes, slices.Repeat([]int{1}, c.n)) {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestMonitoredGroupsChangeOnlyForAClearGain(t *testing.T) {
	equal, three := []int{1, 1, 1, 1, 1}, []int{1, 1, 1, 0, 0}
	for _, c := range []struct {
		reliability []float64
		votes, want []int
	}{
		{[]float64{1, 1, 1, 1, 1}, equal, nil},
		{[]float64{1, 0.998, 1, 0.997, 1}, equal, nil},
		{[]float64{1, 1, 1, 0, 0}, equal, three},
		{[]float64{1, 1, 0, 0, 0}, three, nil},
		{[]float64{1, 1, 1, 1, 1}, three, equal},
	} {
		most := quorum.Weighted(c.votes, 0, 0).Levels[0].Totals()[0]/2 + 1
		got, change := Monitored(c.reliability, 0.5).Improve(c.votes, most, most)
		if change != (c.want != nil) || change && !slices.Equal(got.Votes, c.want) {
			t.Errorf("%+v: %v, %+v", c, change, got)
		}
	}
}
