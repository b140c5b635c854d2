package pet

import "slices"

// Route chooses the replicas that one thread reads, by the paper's rules:
//
//  1. the replica that it has used before;
//  2. the one at its home;
//  3. one at a node that it has touched already;
//  4. one at a live node that the fewest other threads have touched.
//
// Threads do not talk to each other. For the last rule each assumes that the
// others meet the same groups, and works out their choices beside its own.
type Route struct {
	rank    int
	touched [][]string // by rank, beginning with the home
	chosen  map[string]string
}

// NewRoute returns the route of the thread whose home is homes[rank].
func NewRoute(homes []string, rank int) *Route {
	r := &Route{rank: rank, chosen: map[string]string{}}
	for _, home := range homes {
		r.touched = append(r.touched, []string{home})
	}
	return r
}

// Choose returns the node at which to read a group, given the nodes of its
// replicas, of which there must be one, and which of them seem to be up.
func (r *Route) Choose(group string, replicas []string, up func(node string) bool) string {
	if node, ok := r.chosen[group]; ok {
		return node
	}
	live := slices.DeleteFunc(slices.Clone(replicas), func(node string) bool { return !up(node) })
	if len(live) == 0 {
		live = replicas
	}
	for rank, touched := range r.touched {
		var node string
		if i := slices.IndexFunc(touched, func(node string) bool { return slices.Contains(live, node) }); i >= 0 {
			node = touched[i]
		} else {
			node = slices.MinFunc(live, func(a, b string) int { return r.visitors(a) - r.visitors(b) })
			r.touched[rank] = append(touched, node)
		}
		if rank == r.rank {
			r.chosen[group] = node
		}
	}
	return r.chosen[group]
}

func (r *Route) visitors(node string) (count int) {
	for _, touched := range r.touched {
		if slices.Contains(touched, node) {
			count++
		}
	}
	return count
}
