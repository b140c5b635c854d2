package sim

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/monitor/spread"
	"example.com/kith/monitor/spread/spreadpb"
)

// DisseminationOptions describes a comparison of dissemination protocols. The
// topology is the neighbour graph.
type DisseminationOptions struct {
	Network
	// Model is one of Models.
	Model string
	// Protocols are some of Protocols, or all if empty. Flooding always runs,
	// as the measure of the others.
	Protocols []string
	Duration  time.Duration
	Progress  Progress
}

// DisseminationResult is what one protocol cost and achieved.
type DisseminationResult struct {
	Protocol string `json:"protocol"`
	// Probability is that of forwarding, for the unbiased protocol.
	Probability float64 `json:"probability,omitempty"`
	// Matched is set if Probability was tuned to the cost of the default protocol.
	Matched bool `json:"matched,omitempty"`
	// Bytes are those of the encoded messages, without packet headers.
	BytesPerSecond    float64 `json:"bytes_per_peer_per_second"`
	MessagesPerSecond float64 `json:"messages_per_peer_per_second"`
	// Overhead is the bytes as a share of flooding's.
	Overhead float64 `json:"overhead"`
	// WeightedError is the mean difference between a peer's view of a value and
	// the truth, each divided by the hops between them. AbsoluteError is not.
	WeightedError float64 `json:"weighted_error"`
	AbsoluteError float64 `json:"absolute_error"`
	// ErrorByHops is the absolute error at 1, 2, ... hops.
	ErrorByHops []float64 `json:"error_by_hops"`
}

// Protocols names the dissemination protocols.
func Protocols() []string {
	var names []string
	for _, p := range spread.Protocols() {
		names = append(names, string(p))
	}
	return names
}

const (
	// Every repository holds every peer, so the cost is quadratic.
	maxDisseminationPeers = 1000
	// Each peer's value changes once a valuePeriod, and errors are sampled as often.
	valuePeriod = time.Second
	// warmUp lets the links and the first values settle before anything is counted.
	warmUp      = 5 * time.Second
	tuningSteps = 6
)

func (o DisseminationOptions) check() error {
	switch err := o.Network.check(); {
	case err != nil:
		return err
	case o.Peers > maxDisseminationPeers:
		return api.Errorf(api.ErrInvalid, "cannot simulate dissemination among %d peers; the limit is %d", o.Peers, maxDisseminationPeers)
	case !slices.Contains(Models(), o.Model):
		return api.Errorf(api.ErrInvalid, "unknown model %q; choose from %v", o.Model, Models())
	case o.Duration < 2*valuePeriod || o.Duration > maxDuration:
		return api.Errorf(api.ErrInvalid, "the duration is %v; give 2s to 24h", o.Duration)
	}
	for _, p := range o.Protocols {
		if !slices.Contains(Protocols(), p) {
			return api.Errorf(api.ErrInvalid, "unknown protocol %q; choose from %v", p, Protocols())
		}
	}
	return nil
}

// Dissemination runs each protocol on the same graph and the same values.
// Unbiased forwarding runs at 0.8, at 0.5 and, if the default protocol ran too,
// at the probability that costs as much as that.
func Dissemination(ctx context.Context, opts DisseminationOptions) ([]DisseminationResult, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	wanted := func(p spread.Protocol) bool {
		return p == spread.Flooding || len(opts.Protocols) == 0 || slices.Contains(opts.Protocols, string(p))
	}
	var results []DisseminationResult
	for _, p := range slices.DeleteFunc(spread.Protocols(), func(p spread.Protocol) bool { return !wanted(p) }) {
		probabilities := []float64{0}
		if p == spread.Unbiased {
			probabilities = []float64{0.8, 0.5}
		}
		for _, probability := range probabilities {
			result, err := disseminate(ctx, opts, p, probability)
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
	}
	if i := slices.IndexFunc(results, DisseminationResult.isDefault); i >= 0 && wanted(spread.Unbiased) {
		matched, err := matchCost(ctx, opts, results[i].BytesPerSecond)
		if err != nil {
			return nil, err
		}
		results = append(results, matched)
	}
	for i := range results {
		results[i].Overhead = results[i].BytesPerSecond / results[0].BytesPerSecond
	}
	return results, nil
}

func (r DisseminationResult) isDefault() bool {
	return r.Protocol == string(spread.Defaults().Protocol)
}

// matchCost bisects for the cheapest unbiased run that costs at least bytes, so
// that what error remains in the tuning is in its favour.
func matchCost(ctx context.Context, opts DisseminationOptions, bytes float64) (DisseminationResult, error) {
	var best DisseminationResult
	low, high := 0.0, 1.0
	for step := 0; step < tuningSteps || best.Protocol == ""; step++ {
		probability := (low + high) / 2
		if step == tuningSteps {
			probability = 1
		}
		result, err := disseminate(ctx, opts, spread.Unbiased, probability)
		if err != nil {
			return best, err
		}
		if result.BytesPerSecond >= bytes || probability == 1 {
			best, high = result, probability
		} else {
			low = probability
		}
	}
	best.Matched = true
	return best, nil
}

// grid is a network of peers that run one dissemination protocol.
type grid struct {
	*engine
	opts   DisseminationOptions
	config spread.Config
	topo   *topology
	hops   [][]int
	// chance decides losses, so that they do not shift the draws of values and churn.
	chance *rand.Rand
	sites  []*source

	bytes, messages int64
	// The errors sampled so far and their number, by hops less one.
	errors, samples []float64
}

// source is a simulated peer with one changing value.
type source struct {
	peer    spread.Peer
	machine *spread.Machine
	value   float64
}

func disseminate(ctx context.Context, opts DisseminationOptions, p spread.Protocol, probability float64) (DisseminationResult, error) {
	config := spread.Defaults()
	config.Protocol, config.Probability, config.Near = p, probability, 0
	g := newGrid(opts, config)
	g.run(warmUp)
	g.bytes, g.messages = 0, 0
	g.every(g.upTo(valuePeriod), valuePeriod, g.sample)
	err := g.runWhile(ctx, opts.Duration, func() bool {
		opts.Progress.report(string(p), float64(g.now-warmUp)/float64(opts.Duration))
		return true
	})
	peerSeconds := float64(opts.Peers) * opts.Duration.Seconds()
	result := DisseminationResult{
		Protocol: string(p), Probability: probability,
		BytesPerSecond: float64(g.bytes) / peerSeconds, MessagesPerSecond: float64(g.messages) / peerSeconds,
	}
	var samples float64
	for i, sum := range g.errors {
		samples += g.samples[i]
		result.AbsoluteError += sum
		result.WeightedError += sum / float64(i+1)
		result.ErrorByHops = append(result.ErrorByHops, sum/g.samples[i])
	}
	result.AbsoluteError /= samples
	result.WeightedError /= samples
	return result, err
}

func newGrid(opts DisseminationOptions, config spread.Config) *grid {
	g := &grid{engine: newEngine(opts.Seed), opts: opts, config: config, sites: make([]*source, opts.Peers)}
	g.topo, g.chance = newTopology(opts.Network, g.fork()), g.fork()
	for site := range g.sites {
		g.hops = append(g.hops, g.topo.hops(site))
		g.start(site, spread.Peer(site))
	}
	for site := range g.sites {
		g.connect(site)
	}
	if opts.Churn > 0 {
		gap := opts.churnGap()
		g.every(warmUp+gap, gap, func() bool {
			g.replace(g.rng.IntN(opts.Peers))
			return true
		})
	}
	return g
}

// siteOf relies on a successor's number being its predecessor's plus the number of sites.
func (g *grid) siteOf(p spread.Peer) int { return int(p % spread.Peer(len(g.sites))) }
func (g *grid) gone(p spread.Peer) bool  { return g.sites[g.siteOf(p)].peer != p }

func (g *grid) start(site int, peer spread.Peer) {
	s := &source{peer: peer, machine: spread.New(g.config, peer, 1, g.fork(), g.now)}
	g.sites[site] = s
	values := g.fork()
	// A tenth of the peers are of the high class, and six tenths of the low.
	class := spreadpb.Class_CLASS_NORMAL
	if draw := g.rng.IntN(10); draw == 0 {
		class = spreadpb.Class_CLASS_HIGH
	} else if draw > 3 {
		class = spreadpb.Class_CLASS_LOW
	}
	g.every(g.upTo(valuePeriod), valuePeriod, func() bool {
		s.value = vary(g.opts.Model, s.value, values)
		s.machine.SetMetric(g.now, s.value, class)
		return !g.gone(peer)
	})
	g.every(g.upTo(spread.TickInterval), spread.TickInterval, func() bool {
		if !g.gone(peer) {
			for _, e := range s.machine.Tick(g.now) {
				g.carry(peer, e)
			}
		}
		return !g.gone(peer)
	})
}

func (g *grid) connect(site int) {
	var peers []spread.Peer
	for _, other := range g.topo.edges[site] {
		peers = append(peers, g.sites[other].peer)
	}
	g.sites[site].machine.Choose(g.now, nil, peers...)
}

// replace swaps a site's peer for a new one. All hear of the death at once.
func (g *grid) replace(site int) {
	old := g.sites[site].peer
	g.start(site, old+spread.Peer(len(g.sites)))
	for _, s := range g.sites {
		s.machine.Departed(old)
	}
	for _, near := range append(slices.Clone(g.topo.edges[site]), site) {
		g.connect(near)
	}
}

func (g *grid) carry(from spread.Peer, e spread.Envelope) {
	g.messages++
	g.bytes += int64(proto.Size(e.Message))
	if g.chance.Float64() < g.opts.Loss {
		return
	}
	g.after(g.topo.delay(g.siteOf(from), g.siteOf(e.To)), func() {
		if !g.gone(e.To) && !g.gone(from) {
			g.sites[g.siteOf(e.To)].machine.Receive(g.now, from, e.Message)
		}
	})
}

// sample compares every view with the truth. A peer that holds no entry sees 0.
func (g *grid) sample() bool {
	for i, viewer := range g.sites {
		for j, s := range g.sites {
			if i == j {
				continue
			}
			h := g.hops[i][j] - 1
			for len(g.errors) <= h {
				g.errors, g.samples = append(g.errors, 0), append(g.samples, 0)
			}
			view, _ := viewer.machine.Get(s.peer, "")
			g.errors[h] += math.Abs(view.Value - s.value)
			g.samples[h]++
		}
	}
	return true
}
