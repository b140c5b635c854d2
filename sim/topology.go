package sim

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/api"
)

// Topologies names the shapes that a simulated network can take.
func Topologies() []string { return []string{"random", "waxman", "locality", "hierarchical"} }

// Network describes the simulated network.
type Network struct {
	Peers int
	Seed  uint64
	// Topology is one of Topologies.
	Topology string
	// RTT is the mean round trip between two peers.
	RTT time.Duration
	// Loss is the share of messages that vanish. Nothing resends them.
	Loss float64
	// Churn is how many peers a minute depart and are replaced.
	Churn float64
}

const maxPeers = 10000

func (n Network) check() error {
	switch {
	case n.Peers < 2 || n.Peers > maxPeers:
		return api.Errorf(api.ErrInvalid, "cannot simulate %d peers; give 2 to %d", n.Peers, maxPeers)
	case !slices.Contains(Topologies(), n.Topology):
		return api.Errorf(api.ErrInvalid, "unknown topology %q; choose from %v", n.Topology, Topologies())
	case n.RTT < 0 || n.RTT > 2*time.Second:
		return api.Errorf(api.ErrInvalid, "the round trip is %v; give 0 to 2s", n.RTT)
	case !(n.Loss >= 0 && n.Loss <= 0.5):
		return api.Errorf(api.ErrInvalid, "the loss is %v; give a share from 0 to 0.5", n.Loss)
	case !(n.Churn >= 0 && n.Churn <= 6000):
		return api.Errorf(api.ErrInvalid, "the churn is %v peers a minute; give 0 to 6000", n.Churn)
	}
	return nil
}

// churnGap is the time between two departures.
func (n Network) churnGap() time.Duration {
	return time.Duration(min(float64(time.Minute)/n.Churn, float64(2*maxDuration)))
}

const (
	meanDegree = 4
	// waxmanReach is the distance, as a share of the greatest, over which the
	// chance of an edge falls by a factor e.
	waxmanReach = 0.1
	// Edges shorter than localRadius are localOdds times as likely as others.
	localRadius, localOdds = 0.25, 5.0 / 3
	hierarchyLayers        = 4
)

// topology is a connected graph of sites in the unit square.
type topology struct {
	x, y  []float64
	edges [][]int
	// Messages take base plus perUnit of the distance.
	base, perUnit time.Duration
}

func newTopology(n Network, rng *rand.Rand) *topology {
	t := &topology{edges: make([][]int, n.Peers)}
	for range n.Peers {
		t.x, t.y = append(t.x, rng.Float64()), append(t.y, rng.Float64())
	}
	switch n.Topology {
	case "random":
		t.scatter(rng, func(float64) float64 { return 1 })
	case "waxman":
		t.scatter(rng, func(d float64) float64 { return math.Exp(-d / (waxmanReach * math.Sqrt2)) })
	case "locality":
		t.scatter(rng, func(d float64) float64 {
			if d < localRadius {
				return 1
			}
			return 1 / localOdds
		})
	case "hierarchical":
		t.nest(rng, 0, n.Peers, hierarchyLayers, 0.5, 0.5, 1)
	}
	t.connect()
	t.calibrate(n.RTT, rng)
	return t
}

func (t *topology) distance(a, b int) float64 { return math.Hypot(t.x[a]-t.x[b], t.y[a]-t.y[b]) }

func (t *topology) delay(a, b int) time.Duration {
	return t.base + time.Duration(float64(t.perUnit)*t.distance(a, b))
}

// calibrate makes half of the mean round trip fixed, and half due to distance.
func (t *topology) calibrate(rtt time.Duration, rng *rand.Rand) {
	const samples = 4096
	n, sum := len(t.x), 0.0
	for range samples {
		a := rng.IntN(n)
		sum += t.distance(a, (a+1+rng.IntN(n-1))%n)
	}
	t.base, t.perUnit = rtt/4, time.Duration(float64(rtt/4)/(sum/samples))
}

func (t *topology) link(a, b int) bool {
	if a == b || slices.Contains(t.edges[a], b) {
		return false
	}
	t.edges[a], t.edges[b] = append(t.edges[a], b), append(t.edges[b], a)
	return true
}

// scatter adds edges up to the mean degree, each with a chance that depends on its length.
func (t *topology) scatter(rng *rand.Rand, chance func(distance float64) float64) {
	n := len(t.x)
	for wanted := min(n*meanDegree/2, n*(n-1)/2); wanted > 0; {
		a, b := rng.IntN(n), rng.IntN(n)
		if rng.Float64() < chance(t.distance(a, b)) && t.link(a, b) {
			wanted--
		}
	}
}

// nest places the sites from..to in a square, as clusters within clusters. The
// gateways of sibling clusters form a ring with chords.
func (t *topology) nest(rng *rand.Rand, from, to, layers int, x, y, size float64) {
	n := to - from
	if n == 1 {
		t.x[from], t.y[from] = x, y
		return
	}
	parts := min(n, int(math.Ceil(math.Pow(float64(n), 1/float64(layers)))))
	for i := range parts {
		start := from + i*n/parts
		t.nest(rng, start, from+(i+1)*n/parts, layers-1, x+size*(rng.Float64()-0.5), y+size*(rng.Float64()-0.5), size/4)
		t.link(start, from+(i+1)%parts*n/parts)
		t.link(start, from+rng.IntN(n))
	}
}

// connect joins each island to the mainland at its nearest site.
func (t *topology) connect() {
	for {
		hops := t.hops(0)
		island := slices.Index(hops, -1)
		if island < 0 {
			return
		}
		nearest := 0
		for site, h := range hops {
			if h >= 0 && t.distance(island, site) < t.distance(island, nearest) {
				nearest = site
			}
		}
		t.link(island, nearest)
	}
}

// hops returns the length of the shortest path to each site, or -1.
func (t *topology) hops(from int) []int {
	hops := slices.Repeat([]int{-1}, len(t.edges))
	hops[from] = 0
	for queue := []int{from}; len(queue) > 0; queue = queue[1:] {
		for _, next := range t.edges[queue[0]] {
			if hops[next] < 0 {
				hops[next] = hops[queue[0]] + 1
				queue = append(queue, next)
			}
		}
	}
	return hops
}
