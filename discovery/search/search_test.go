package search

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

type walkCase struct {
	Name    string
	Network Network
	Orders  [][]int
	Cost    float64
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

// The cases are the paper's examples, or follow from its formulas. Those of
// polling are for the model of Polling.
func TestKnownCases(t *testing.T) {
	var cases struct {
		Uninformed, References []struct {
			Peers, References               int
			LookupsPerMove, Cost, CostOfAll float64
		}
		Walks, Traversals []walkCase
		Polling           []struct {
			Name    string
			Chances []float64
			Polling Polling
			Groups  [][]int
			Cost    float64
		}
	}
	data, err := os.ReadFile("testdata/cases.json")
	if err == nil {
		err = json.Unmarshal(data, &cases)
	}
	if n := len(cases.Uninformed) + len(cases.References) + len(cases.Walks) + len(cases.Traversals) + len(cases.Polling); err != nil || n != 17 {
		t.Fatalf("read %d cases: %v", n, err)
	}
	for _, c := range cases.Uninformed {
		if got := SerialCost(c.Peers, c.References); !near(got, c.Cost) {
			t.Errorf("%+v: costs %v", c, got)
		}
	}
	for _, c := range cases.References {
		some, want := bestShortOfAll(c.Peers, c.LookupsPerMove), c.References
		if c.CostOfAll < c.Cost {
			want = c.Peers
		}
		if some != c.References || References(c.Peers, c.LookupsPerMove) != want ||
			!near(TotalCost(c.Peers, some, c.LookupsPerMove), c.Cost) || !near(TotalCost(c.Peers, c.Peers, c.LookupsPerMove), c.CostOfAll) {
			t.Errorf("%+v: got %d, or %d short of all", c, References(c.Peers, c.LookupsPerMove), some)
		}
	}
	for _, c := range cases.Walks {
		if got := c.Network.Cost(c.Orders[0]); !near(got, c.Cost) {
			t.Errorf("%s costs %v, want %v", c.Name, got, c.Cost)
		}
	}
	for _, c := range cases.Traversals {
		got := c.Network.Traverse(0)
		if !got.Optimal || !near(got.Cost, c.Cost) || !slices.ContainsFunc(c.Orders, func(o []int) bool { return slices.Equal(o, got.Order) }) {
			t.Errorf("%s: got %+v, want %v and one of %v", c.Name, got, c.Cost, c.Orders)
		}
	}
	for _, c := range cases.Polling {
		groups, cost := c.Polling.Groups(c.Chances)
		for _, g := range groups {
			slices.Sort(g)
		}
		if !near(cost, c.Cost) || !slices.EqualFunc(groups, c.Groups, slices.Equal) {
			t.Errorf("%s: got %v for %v, want %v for %v", c.Name, groups, cost, c.Groups, c.Cost)
		}
	}
}

// randomNetwork is a tree with some more links, or a ring.
func randomNetwork(rng *rand.Rand, size, extra int, ring bool) Network {
	n, total := Network{Chances: make([]float64, size)}, 0.0
	link := func(a, b int) { n.Links = append(n.Links, Link{a, b, float64(1 + rng.IntN(9))}) }
	for i := 1; i < size; i++ {
		n.Chances[i] = math.Pow(rng.Float64(), 3)
		total += n.Chances[i]
		if ring {
			link(i-1, i)
		} else {
			link(rng.IntN(i), i)
		}
	}
	if ring {
		link(size-1, 0)
	}
	for range extra {
		link(rng.IntN(size), rng.IntN(size))
	}
	for i := range n.Chances {
		n.Chances[i] /= total
	}
	return n
}

func cheapest(n Network, distance [][]float64, order []int, fixed int) float64 {
	best := n.cost(distance, order)
	for i := fixed; i < len(order); i++ {
		order[fixed], order[i] = order[i], order[fixed]
		best = min(best, cheapest(n, distance, order, fixed+1))
		order[fixed], order[i] = order[i], order[fixed]
	}
	return best
}

func TestTraversalMatchesBruteForce(t *testing.T) {
	rng, optimal, greedy := rand.New(rand.NewPCG(1, 2)), 0.0, 0.0
	for i := range 90 {
		n := randomNetwork(rng, 7, i%3/2*3, i%3 == 1)
		got := n.Traverse(0)
		if want := cheapest(n, n.distances(), []int{0, 1, 2, 3, 4, 5, 6}, 1); !got.Optimal || !near(got.Cost, want) {
			t.Fatalf("%+v: got %+v, want %v", n, got, want)
		}
		optimal, greedy = optimal+got.Cost, greedy+n.Cost(n.greedy(n.distances(), 0))
	}
	if greedy > 1.1*optimal {
		t.Errorf("the heuristic costs %.2f times the optimum", greedy/optimal)
	}
}

func TestTheCapSparesRingsAndStopsBushyTrees(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for _, c := range []struct {
		size          int
		ring, optimal bool
	}{{64, true, true}, {40, false, false}, {70, true, false}} {
		got := randomNetwork(rng, c.size, 0, c.ring).Traverse(0)
		if visited := slices.Compact(slices.Sorted(slices.Values(got.Order))); got.Optimal != c.optimal || len(visited) != c.size || len(got.Order) != c.size {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestReferencesMatchBruteForce(t *testing.T) {
	for peers := 1; peers < 60; peers++ {
		for ratio := 0.01; ratio < 200; ratio *= 1.7 {
			got := References(peers, ratio)
			for other := 1; other <= peers; other++ {
				if got < 1 || got > peers || TotalCost(peers, other, ratio) < TotalCost(peers, got, ratio)-1e-9 {
					t.Fatalf("%d peers, %v lookups a move: %d references beat %d", peers, ratio, other, got)
				}
			}
		}
	}
}

func TestThinningLeavesTheRingUnderAFullMesh(t *testing.T) {
	const size = 20
	mesh := Network{Chances: slices.Repeat([]float64{1.0 / size}, size)}
	for a := range size {
		for b := range a {
			mesh.Links = append(mesh.Links, Link{a, b, float64(min(a-b, size-a+b))})
		}
	}
	if thin := mesh.Thinned(); len(thin.Links) != size || !thin.Traverse(0).Optimal || mesh.Traverse(0).Optimal {
		t.Errorf("%d links remain", len(thin.Links))
	}
}
