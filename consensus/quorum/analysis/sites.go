package analysis

import (
	"math"
	"math/bits"
	"math/rand/v2"

	"example.com/kith/consensus/quorum"
)

// Network is where a system's members and users are. Its first sites are the
// members; any others hold no replica. Sites pass on messages while they are up.
type Network struct {
	// Availability is the chance that each site is up. There are at most
	// quorum.MaxMembers.
	Availability []float64
	Links        []Link
}

// Link joins two different sites, both ways, with a chance of working.
type Link struct {
	A, B        int
	Reliability float64
}

// View is the chance that a user at a site can read and write: the site is up,
// and can reach a quorum (Ammar, Ahamad and Cheung, "Performance of Quorum
// Consensus Protocols for Mutual Exclusion from the User's Point of View").
type View struct{ Read, Write float64 }

const (
	exactSites = 17
	samples    = 100_000
)

// Views returns the view from each site. For a large network they are sampled,
// and margin is then the half-width of a 95% confidence interval, else 0.
func Views(v *quorum.Voting, n Network) (views []View, margin float64, err error) {
	d, err := v.Diagrams()
	if err != nil {
		return nil, 0, err
	}
	read, write := d.Read.Graph(), d.Write.Graph()
	views = make([]View, len(n.Availability))
	// count notes the chance of a set being a partition: whole, and cut off.
	count := func(partition quorum.Set, chance float64) {
		if chance == 0 || !read.Holds(uint64(partition)) {
			return
		}
		writes := write.Holds(uint64(partition))
		for rest := partition; rest != 0; rest &= rest - 1 {
			view := &views[lowest(rest)]
			view.Read = min(view.Read+chance, 1)
			if writes {
				view.Write = min(view.Write+chance, 1)
			}
		}
	}
	if len(views) <= exactSites {
		n.everyPartition(count)
		return views, 0, nil
	}
	n.samplePartitions(count)
	for _, view := range views {
		margin = max(margin, marginOf(view.Read), marginOf(view.Write))
	}
	return views, margin, nil
}

// marginOf is at least 3/samples, the bound for an event that was never seen.
func marginOf(p float64) float64 { return max(1.96*math.Sqrt(p*(1-p)/samples), 3.0/samples) }

func lowest(s quorum.Set) int { return bits.TrailingZeros64(uint64(s)) }

// broken returns, for each pair of sites, the chance that no link joins them.
func (n Network) broken() [][]float64 {
	broken := make([][]float64, len(n.Availability))
	for a := range broken {
		for range broken {
			broken[a] = append(broken[a], 1)
		}
	}
	for _, link := range n.Links {
		broken[link.A][link.B] *= 1 - link.Reliability
		broken[link.B][link.A] = broken[link.A][link.B]
	}
	return broken
}

// everyPartition takes 3^sites/2 steps however many links there are. A set's
// links fail to join it if the piece around its first site is a smaller set, so
// each set, once its own chance is known, is subtracted from the larger ones.
func (n Network) everyPartition(count func(quorum.Set, float64)) {
	all, broken := quorum.All(len(n.Availability)), n.broken()
	split := make([]float64, all+1) // the chance that a set's links do not join it
	cut := make([]float64, all+1)   // the chance that no link joins a set to the piece
	apart := make([]float64, len(n.Availability))
	cut[0] = 1
	for piece := quorum.Set(1); piece <= all; piece++ {
		joined := 1 - split[piece]
		if joined < 1e-14 { // nothing but rounding
			continue
		}
		chance, members := joined, piece.Members()
		for site, up := range n.Availability {
			if piece.Has(site) {
				chance *= up
				continue
			}
			apart[site] = 1
			for _, member := range members {
				apart[site] *= broken[site][member]
			}
			chance *= 1 - up + up*apart[site]
		}
		count(piece, chance)
		later := all &^ piece &^ quorum.All(lowest(piece))
		for more := -later & later; more != 0; more = (more - later) & later {
			cut[more] = cut[more&(more-1)] * apart[lowest(more)]
			split[piece|more] += joined * cut[more]
		}
	}
}

func (n Network) samplePartitions(count func(quorum.Set, float64)) {
	random := rand.New(rand.NewPCG(1, 1)) // the same question gets the same answer
	broken := n.broken()
	neighbours := make([]quorum.Set, len(broken))
	for _, link := range n.Links {
		neighbours[link.A], neighbours[link.B] = neighbours[link.A].With(link.B), neighbours[link.B].With(link.A)
	}
	for range samples {
		var unreached quorum.Set
		for site, up := range n.Availability {
			if random.Float64() < up {
				unreached = unreached.With(site)
			}
		}
		for unreached != 0 {
			partition := unreached & -unreached
			unreached &^= partition
			for frontier := partition; frontier != 0; {
				site := lowest(frontier)
				frontier &= frontier - 1
				for next := neighbours[site] & unreached; next != 0; next &= next - 1 {
					if other := next & -next; random.Float64() >= broken[site][lowest(next)] {
						partition, frontier, unreached = partition|other, frontier|other, unreached&^other
					}
				}
			}
			count(partition, 1.0/samples)
		}
	}
}
