package analysis

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/naive"
)

func randomSystem(r *rand.Rand, n int) *quorum.Voting {
	for {
		if v, err := quorum.New(naive.RandomPlan(r, n)); err == nil {
			return v
		}
	}
}

func TestAnalysisAgreesWithEnumeration(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		n := 1 + r.IntN(9)
		v, up := randomSystem(r, n), naive.RandomChances(r, n, 0)
		report, err := Analyze(v, up)
		if err != nil {
			t.Fatal(err)
		}
		want := naive.System(v.Plan())
		for got, isQuorum := range map[*Quorums]func(quorum.Set) bool{&report.Read: want.IsRead, &report.Write: want.IsWrite} {
			smallest, tolerates := n, n
			for s := range quorum.All(n) + 1 {
				if isQuorum(s) {
					smallest = min(smallest, s.Len())
				} else {
					tolerates = min(tolerates, n-s.Len()-1)
				}
			}
			groups := naive.Minimal(n, isQuorum)
			if !slices.Equal(slices.Sorted(slices.Values(got.Groups)), groups) || got.Count != uint64(len(groups)) ||
				got.Smallest != smallest || got.Tolerates != tolerates || math.Abs(got.Availability-naive.Availability(isQuorum, up)) > 1e-12 {
				t.Fatalf("%v: got %+v", v.Plan(), *got)
			}
			if low, high := loadByPlaying(n, groups); got.LoadIsBound || got.Load < low-1e-9 || got.Load > high+1e-6 {
				t.Fatalf("%v: the load is between %v and %v, got %+v", v.Plan(), low, high, *got)
			}
		}
	}
}

// loadByPlaying brackets the load by a game: one side picks the group that has
// least of the members picked so far, the other the busiest member so far.
func loadByPlaying(n int, groups []quorum.Set) (low, high float64) {
	const rounds = 1000
	busy, exposed := make([]float64, n), make([]float64, len(groups))
	for range rounds {
		for _, member := range groups[slices.Index(exposed, slices.Min(exposed))].Members() {
			busy[member]++
		}
		busiest := slices.Index(busy, slices.Max(busy))
		for i, group := range groups {
			exposed[i] += float64(group >> busiest & 1)
		}
	}
	return slices.Min(exposed) / rounds, slices.Max(busy) / rounds
}

func TestLoadOfSymmetricSystems(t *testing.T) {
	for _, c := range []struct {
		plan        quorum.Plan
		read, write float64
	}{
		{quorum.Equal(9), 5. / 9, 5. / 9},
		{quorum.Grid(4, 4), 4. / 16, 7. / 16},
		{quorum.ReadOneWriteAll(5), 1. / 5, 1},
		{quorum.Hierarchy(3, 3, 3), 8. / 27, 8. / 27},
		{quorum.Tree(2, 5), 2. / 6, 2. / 6},
	} {
		v, _ := quorum.New(c.plan)
		got, err := Analyze(v, make([]float64, c.plan.Members()))
		if err != nil || math.Abs(got.Read.Load-c.read) > 1e-9 || math.Abs(got.Write.Load-c.write) > 1e-9 {
			t.Errorf("%d members: loads %v and %v, %v", c.plan.Members(), got.Read.Load, got.Write.Load, err)
		}
	}
}

func naiveView(v *quorum.Voting, n Network, site int) (view View) {
	var reliability []float64
	for _, link := range n.Links {
		reliability = append(reliability, link.Reliability)
	}
	for up := range quorum.All(len(n.Availability)) + 1 {
		for working := range quorum.All(len(n.Links)) + 1 {
			reached := up & (1 << site)
			for range n.Availability {
				for i, link := range n.Links {
					if ends := quorum.Set(0).With(link.A).With(link.B); working.Has(i) && ends&reached != 0 {
						reached |= ends & up
					}
				}
			}
			chance := naive.Chance(up, n.Availability) * naive.Chance(working, reliability)
			if v.IsRead(reached) {
				view.Read += chance
			}
			if v.IsWrite(reached) {
				view.Write += chance
			}
		}
	}
	return view
}

func TestViewsAgreeWithEnumeration(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for i := range 60 {
		sites := 2 + r.IntN(5)
		v, n := randomSystem(r, sites-r.IntN(2)), Network{Availability: naive.RandomChances(r, sites, 0.5)}
		for range r.IntN(8) {
			a := r.IntN(sites)
			n.Links = append(n.Links, Link{a, (a + 1 + r.IntN(sites-1)) % sites, min(1.2*r.Float64(), 1)})
		}
		sampled := i%6 == 0
		padded := n
		if sampled { // sites that nothing reaches change no view
			padded.Availability = append(slices.Clone(n.Availability), make([]float64, exactSites)...)
		}
		views, margin, err := Views(v, padded)
		if err != nil || (margin > 0) != sampled {
			t.Fatal(margin, err)
		}
		for site := range sites {
			want := naiveView(v, n, site)
			if max(math.Abs(views[site].Read-want.Read), math.Abs(views[site].Write-want.Write)) > 2*margin+1e-12 {
				t.Fatalf("%v, %v, site %d: got %v, want %v", v.Plan(), n, site, views[site], want)
			}
		}
	}
}
