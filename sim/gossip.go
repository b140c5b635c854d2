package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
)

// GossipOptions describes a simulation of the membership protocol.
type GossipOptions struct {
	Network
	// Duration, unless 0, adds a second phase on the default settings: the
	// network runs for so long, with its churn, and then one peer is killed.
	Duration time.Duration
	// Starved is how many peers of the second phase get hardly any CPU.
	Starved  int
	Progress Progress
}

// GossipResult is what a simulation of the membership protocol measured.
type GossipResult struct {
	Peers int `json:"peers"`
	// MeanRounds is how many exchanges a peer had started, on average, when
	// its table held everybody.
	MeanRounds float64 `json:"mean_rounds"`
	MaxRounds  int     `json:"max_rounds"`
	// FillBytes is what a peer sent until all tables were full.
	FillBytes int64 `json:"fill_bytes_per_peer"`
	// MemoryBytes is the heap that a full table takes. It alone varies a little from run to run.
	MemoryBytes int64         `json:"memory_bytes_per_peer"`
	Steady      *SteadyResult `json:"steady,omitempty"`
}

// SteadyResult is what the second phase measured.
type SteadyResult struct {
	BytesPerSecond float64 `json:"bytes_per_peer_per_second"`
	// FalseSuspicions and FalseDeaths count each time that any peer put a
	// running one in transit, or declared it dead.
	FalseSuspicions int `json:"false_suspicions"`
	FalseDeaths     int `json:"false_deaths"`
	// DetectionSeconds is the time until every peer held the killed one dead.
	DetectionSeconds float64 `json:"detection_seconds"`
}

const (
	// A simulation that has not converged by then never will.
	convergeLimit = 5 * time.Minute
	maxDuration   = 24 * time.Hour
)

// Gossip simulates peers that start together, each knowing only itself, and
// fill their tables by one exchange a round. Rumours are off for that.
func Gossip(ctx context.Context, opts GossipOptions) (*GossipResult, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	result, err := fill(ctx, opts)
	if err == nil && opts.Duration > 0 {
		result.Steady, err = steady(ctx, opts)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (o GossipOptions) check() error {
	switch err := o.Network.check(); {
	case err != nil:
		return err
	case o.Duration < 0 || o.Duration > maxDuration:
		return api.Errorf(api.ErrInvalid, "the duration is %v; give 0 to 24h", o.Duration)
	case o.Starved < 0 || o.Starved >= o.Peers:
		return api.Errorf(api.ErrInvalid, "cannot starve %d of %d peers", o.Starved, o.Peers)
	case o.Duration == 0 && (o.Starved > 0 || o.Churn > 0):
		return api.Errorf(api.ErrInvalid, "churn and starved peers act on a running network; give a duration too")
	}
	return nil
}

func fill(ctx context.Context, opts GossipOptions) (*GossipResult, error) {
	config := gossip.Defaults()
	config.Fanout = 0
	c := newCluster(opts.Network, config, false)
	c.strangers = true
	all, rows := opts.Peers*opts.Peers, 0
	err := c.runWhile(ctx, convergeLimit, func() bool {
		rows = 0
		for _, m := range c.sites {
			rows += m.machine.Len()
		}
		opts.Progress.report(fmt.Sprintf("filling %d tables", opts.Peers), float64(rows)/float64(all))
		return rows < all
	})
	if err != nil {
		return nil, err
	}
	if rows < all {
		return nil, fmt.Errorf("the tables were not full after %v; lower the loss", convergeLimit)
	}
	result := &GossipResult{Peers: opts.Peers, FillBytes: c.bytes / int64(opts.Peers)}
	var entries []*gossippb.Entry
	total := 0
	for _, m := range c.sites {
		total += m.filledAfter
		result.MaxRounds = max(result.MaxRounds, m.filledAfter)
		entries = append(entries, m.machine.Introduction().GetEntries()...)
	}
	result.MeanRounds = float64(total) / float64(opts.Peers)
	result.MemoryBytes = tableBytes(entries)
	return result, nil
}

// tableBytes measures a table that shares nothing with others, as a real
// peer's does not. Simulated peers share their profiles.
func tableBytes(entries []*gossippb.Entry) int64 {
	const copies = 8
	update := &gossippb.Message{Kind: gossippb.Kind_KIND_UPDATE, Entries: entries}
	machines := make([]*gossip.Machine, copies)
	before := liveHeap()
	for i := range machines {
		self := gossip.Self{Profile: entries[0].GetProfile(), Boots: 1}
		machines[i] = gossip.New(gossip.Defaults(), self, rand.New(rand.NewPCG(0, 0)), 0)
		machines[i].Receive(0, "", proto.CloneOf(update))
		machines[i].Drain()
	}
	after := liveHeap()
	runtime.KeepAlive(machines)
	runtime.KeepAlive(update)
	return max(0, after-before) / copies
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only demotes what pools hold
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func steady(ctx context.Context, opts GossipOptions) (*SteadyResult, error) {
	c := newCluster(opts.Network, gossip.Defaults(), true)
	c.fillTables()
	result := &SteadyResult{}
	c.onChange = func(_ *member, change gossip.Change) {
		switch status := change.Member.Status; {
		case c.byID[change.Member.ID()] == nil || status == change.Was:
		case status == gossippb.Status_STATUS_TRANSIT:
			result.FalseSuspicions++
		case status == gossippb.Status_STATUS_DEAD:
			result.FalseDeaths++
		}
	}
	for _, m := range c.sites[:opts.Starved] {
		c.starve(m)
	}
	healthy := func() *member { return c.sites[opts.Starved+c.rng.IntN(opts.Peers-opts.Starved)] }
	if opts.Churn > 0 {
		gap := opts.churnGap()
		c.every(gap, gap, func() bool {
			if c.now < opts.Duration {
				c.replace(healthy())
			}
			return c.now < opts.Duration
		})
	}
	err := c.runWhile(ctx, opts.Duration, func() bool {
		opts.Progress.report("running", float64(c.now)/float64(opts.Duration))
		return true
	})
	if err != nil {
		return nil, err
	}
	result.BytesPerSecond = float64(c.bytes) / float64(opts.Peers) / opts.Duration.Seconds()
	detection, err := c.timeDetection(ctx, healthy())
	result.DetectionSeconds = detection.Seconds()
	return result, err
}

// timeDetection kills a peer, once everybody knows it, and waits until all hold it dead.
func (c *cluster) timeDetection(ctx context.Context, victim *member) (time.Duration, error) {
	if err := c.runWhile(ctx, convergeLimit, func() bool { return !c.allSee(victim, gossippb.Status_STATUS_ALIVE) }); err != nil {
		return 0, err
	}
	c.kill(victim)
	killed := c.now
	undetected := func() bool { return !c.allSee(victim, gossippb.Status_STATUS_DEAD) }
	if err := c.runWhile(ctx, convergeLimit, undetected); err != nil {
		return 0, err
	}
	if undetected() {
		return 0, fmt.Errorf("the killed peer was not dead everywhere after %v", convergeLimit)
	}
	return c.now - killed, nil
}
