package search

import (
	"cmp"
	"slices"
)

// Polling prices the polls of a search. Each is paid only if those before it failed.
type Polling struct {
	PerPoll, PerPeer float64
	// MaxGroups bounds the number of polls, unless it is 0.
	MaxGroups int
}

// Groups splits peers, given the chance that each has the resource, into the
// polls of least mean cost. A group lists indices of chances.
func (p Polling) Groups(chances []float64) (groups [][]int, cost float64) {
	n := len(chances)
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(chances[b], chances[a]) })
	tail := make([]float64, n+1)
	for i := n - 1; i >= 0; i-- {
		tail[i] = tail[i+1] + chances[order[i]]
	}
	poll := func(from, to int) float64 { return tail[from] * (p.PerPoll + p.PerPeer*float64(to-from)) }

	// In round g, rest[i] is the least cost of the peers from i on in at most g
	// polls, and ends[g-1][i] is where the first of those polls ends.
	rest := make([]float64, n+1)
	var ends [][]int
	for g := 1; g <= min(cmp.Or(p.MaxGroups, n), n); g++ {
		end := make([]int, n)
		for i := range n {
			end[i], rest[i] = n, poll(i, n)
			for j := i + 1; j < n && g > 1; j++ {
				if c := poll(i, j) + rest[j]; c < rest[i] { // rest[j] is still that of the round before
					end[i], rest[i] = j, c
				}
			}
		}
		ends = append(ends, end)
	}
	for i, g := 0, len(ends)-1; i < n; i, g = ends[g][i], g-1 {
		groups = append(groups, order[i:ends[g][i]])
	}
	return groups, rest[0]
}
