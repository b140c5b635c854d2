package search

import (
	"math"
	"slices"
)

// MaxFrontiers caps the states of an exact traversal. A ring has about the
// square of its size, but a bushy tree has exponentially many.
const MaxFrontiers = 1 << 15

// Link joins two peers in both directions.
type Link struct {
	A, B int
	Cost float64
}

// Network is a connected graph of peers, numbered from 0, with the chance that
// each has the resource. What the chances lack of 1 is that of none having it.
type Network struct {
	Links   []Link
	Chances []float64
}

// Traversal is an order of first visits, which begins with the searcher.
type Traversal struct {
	Order []int
	// Cost is the mean cost of the links crossed until the resource is found.
	Cost    float64
	Optimal bool
}

// Cost returns the mean cost of visiting peers in order, each by a shortest
// path. Each step is paid with the chance that all before it have failed.
func (n Network) Cost(order []int) float64 { return n.cost(n.distances(), order) }

func (n Network) cost(distance [][]float64, order []int) (cost float64) {
	left, seen := 1.0, make([]bool, len(n.Chances))
	for i, peer := range order {
		if i > 0 {
			cost += left * distance[order[i-1]][peer]
		}
		if !seen[peer] {
			seen[peer], left = true, left-n.Chances[peer]
		}
	}
	return cost
}

// Traverse returns the cheapest traversal from start or, past MaxFrontiers, a greedy one.
func (n Network) Traverse(start int) Traversal {
	distance := n.distances()
	order := n.optimal(distance, start)
	optimal := order != nil
	if !optimal {
		order = n.greedy(distance, start)
	}
	return Traversal{order, n.cost(distance, order), optimal}
}

func (n Network) distances() [][]float64 {
	d := make([][]float64, len(n.Chances))
	for i := range d {
		d[i] = slices.Repeat([]float64{math.Inf(1)}, len(d))
		d[i][i] = 0
	}
	for _, l := range n.Links {
		d[l.A][l.B] = min(d[l.A][l.B], l.Cost)
		d[l.B][l.A] = d[l.A][l.B]
	}
	for via := range d {
		for a := range d {
			for b := range d {
				d[a][b] = min(d[a][b], d[a][via]+d[via][b])
			}
		}
	}
	return d
}

// frontier is all that the rest of a search depends on.
type frontier struct {
	visited uint64
	at      int
}

type path struct {
	frontier
	cost, left float64
	before     *path
}

// optimal is the paper's dynamic programme over frontiers. The visited peers
// are always connected, which is all that it needs of a tree, so it serves for
// rings and other graphs as it is. It returns nil past the cap.
func (n Network) optimal(distance [][]float64, start int) (order []int) {
	size := len(n.Chances)
	if size > 64 {
		return nil
	}
	neighbours := make([]uint64, size)
	for _, l := range n.Links {
		neighbours[l.A] |= 1 << l.B
		neighbours[l.B] |= 1 << l.A
	}
	level, frontiers := []*path{{frontier: frontier{1 << start, start}, left: 1 - n.Chances[start]}}, 1
	for range size - 1 {
		var next []*path
		best := map[frontier]*path{}
		for _, p := range level {
			for peer := range size {
				if p.visited&(1<<peer) != 0 || p.visited&neighbours[peer] == 0 {
					continue
				}
				longer := path{frontier{p.visited | 1<<peer, peer}, p.cost + p.left*distance[p.at][peer], p.left - n.Chances[peer], p}
				switch rival := best[longer.frontier]; {
				case rival == nil:
					next = append(next, new(longer))
					best[longer.frontier] = next[len(next)-1]
				case longer.cost < rival.cost:
					*rival = longer
				}
			}
			if frontiers+len(next) > MaxFrontiers {
				return nil
			}
		}
		level, frontiers = next, frontiers+len(next)
	}
	var last *path
	for _, p := range level {
		if last == nil || p.cost < last.cost {
			last = p
		}
	}
	for ; last != nil; last = last.before {
		order = append(order, last.at)
	}
	slices.Reverse(order)
	return order
}

// greedy goes each time to the peer whose way offers the most chance for its
// cost, and visits those on the way.
func (n Network) greedy(distance [][]float64, start int) []int {
	order, visited := []int{start}, make([]bool, len(n.Chances))
	visited[start] = true
	for len(order) < len(n.Chances) {
		at, best, bestYield := order[len(order)-1], []int(nil), -1.0
		for goal := range n.Chances {
			if visited[goal] {
				continue
			}
			way, chance := wayTo(distance, at, goal, visited), 0.0
			for _, peer := range way {
				chance += n.Chances[peer]
			}
			if yield := chance / (distance[at][goal] + tiny); yield > bestYield {
				best, bestYield = way, yield
			}
		}
		for _, peer := range best {
			order, visited[peer] = append(order, peer), true
		}
	}
	return order
}

const tiny = 1e-9

// wayTo lists the unvisited peers on one shortest path, which end with goal.
func wayTo(distance [][]float64, from, goal int, visited []bool) (way []int) {
	for from != goal {
		next := goal
		for peer := range visited {
			onTheWay := distance[from][peer]+distance[peer][goal] <= distance[from][goal]+tiny
			if onTheWay && !visited[peer] && peer != from && !slices.Contains(way, peer) && distance[from][peer] < distance[from][next] {
				next = peer
			}
		}
		way, from = append(way, next), next
	}
	return way
}

// Thinned returns the network without the links for which two shorter ones are
// nearly as good. Where peers lie along a tree or a ring, that is what remains,
// and an exact traversal has far fewer frontiers.
func (n Network) Thinned() Network {
	const nearly = 1.1
	distance, thin := n.distances(), Network{Chances: n.Chances}
	for _, l := range n.Links {
		needed := true
		for via := range distance {
			first, second := distance[l.A][via], distance[via][l.B]
			needed = needed && (max(first, second) >= distance[l.A][l.B] || first+second > nearly*l.Cost)
		}
		if needed {
			thin.Links = append(thin.Links, l)
		}
	}
	return thin
}
