package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
)

const (
	alive   = gossippb.Status_STATUS_ALIVE
	transit = gossippb.Status_STATUS_TRANSIT
	dead    = gossippb.Status_STATUS_DEAD
	left    = gossippb.Status_STATUS_LEFT
)

func network(peers int, rtt time.Duration) Network {
	return Network{Peers: peers, Seed: 1, Topology: "random", RTT: rtt}
}

func mustGossip(t testing.TB, opts GossipOptions) *GossipResult {
	t.Helper()
	result, err := Gossip(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// settled returns a cluster whose peers know each other and their round trips.
func settled(net Network, config gossip.Config) *cluster {
	c := newCluster(net, config, false)
	c.fillTables()
	c.run(30 * time.Second)
	return c
}

// await runs until holds, which must be within limit.
func (c *cluster) await(t *testing.T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	if err := c.runWhile(t.Context(), limit, func() bool { return !holds() }); err != nil || !holds() {
		t.Fatalf("not within %v: %s", limit, what)
	}
}

func (c *cluster) whole() bool {
	return !slices.ContainsFunc(c.running(), func(m *member) bool { return !c.allSee(m, alive) })
}

// forbid fails the test if an observer moves a running subject to status, and accept takes the pair.
func (c *cluster) forbid(t *testing.T, status gossippb.Status, accept func(observer, subject *member) bool) {
	c.onChange = func(observer *member, change gossip.Change) {
		if subject := c.byID[change.Member.ID()]; change.Member.Status == status && subject != nil && accept(observer, subject) {
			t.Fatalf("at %v peer %d holds peer %d %v", c.now, observer.site, subject.site, status)
		}
	}
}

func anybody(_, _ *member) bool { return true }

func TestTablesFillFasterThanPublished(t *testing.T) {
	for i, peers := range publishedRounds.x[:3] {
		if got := mustGossip(t, GossipOptions{Network: network(int(peers), 50*time.Millisecond)}); got.MeanRounds >= publishedRounds.y[i] || got.MeanRounds < 3 {
			t.Errorf("%v peers took %v rounds; the paper has %v", peers, got.MeanRounds, publishedRounds.y[i])
		}
	}
}

func TestSeedFixesARun(t *testing.T) {
	run := func(seed uint64) *GossipResult {
		net := Network{Peers: 40, Seed: seed, Topology: "hierarchical", RTT: 80 * time.Millisecond, Loss: 0.05, Churn: 12}
		result := mustGossip(t, GossipOptions{Network: net, Duration: time.Minute, Starved: 1})
		result.MemoryBytes = 0
		return result
	}
	if first := run(1); !reflect.DeepEqual(first, run(1)) || reflect.DeepEqual(first, run(2)) {
		t.Error("the result does not follow from the seed alone")
	}
}

func badNetwork(seed uint64, duration time.Duration) GossipOptions {
	net := Network{Peers: 50, Seed: seed, Topology: "random", RTT: 200 * time.Millisecond, Loss: 0.05}
	return GossipOptions{Network: net, Starved: 1, Duration: duration}
}

func TestBadNetworkKillsOnlyTheDead(t *testing.T) {
	for seed := range uint64(3) {
		got := mustGossip(t, badNetwork(seed, 5*time.Minute)).Steady
		if got.FalseDeaths > 0 || got.DetectionSeconds > 15 {
			t.Errorf("seed %d: %+v", seed, got)
		}
	}
}

func TestSilentPeerIsDeadQuicklyOnALAN(t *testing.T) {
	c := settled(network(10, time.Millisecond), gossip.Defaults())
	for _, m := range slices.Clone(c.sites) {
		c.kill(m)
		c.await(t, 1200*time.Millisecond, "it is in transit", func() bool { return c.allSee(m, transit) })
		c.await(t, 1400*time.Millisecond, "it is dead", func() bool { return c.allSee(m, dead) })
		c.join(m.id, m.site, m.boots+1)
		c.await(t, 2*time.Second, "it is back", c.whole)
		c.run(30 * time.Second)
	}
}

func TestSlowDialsDoNotSlowDetection(t *testing.T) {
	c := newCluster(network(10, time.Millisecond), gossip.Defaults(), false)
	c.fillTables()
	prompt := c.topo.base
	c.topo.base = 300 * time.Millisecond
	c.run(time.Second)
	c.topo.base = prompt
	c.run(4 * time.Second)
	c.kill(c.sites[0])
	c.await(t, 2500*time.Millisecond, "it is dead", func() bool { return c.allSee(c.sites[0], dead) })
}

func TestFreezingAPeerAgainIsNoSlowerToDetect(t *testing.T) {
	c := settled(network(10, time.Millisecond), gossip.Defaults())
	m := c.sites[0]
	for range 5 {
		m.paused = true
		c.await(t, 2500*time.Millisecond, "it is dead", func() bool { return c.allSee(m, dead) })
		c.resume(m)
		c.run(3 * time.Second)
	}
}

func TestStarvedPeerGetsMoreTime(t *testing.T) {
	c := settled(network(10, time.Millisecond), gossip.Defaults())
	c.starve(c.sites[0])
	c.run(10 * time.Second)
	c.forbid(t, dead, anybody)
	c.run(30 * time.Minute)
}

func TestBrokenStreamsHastenTransit(t *testing.T) {
	c := settled(network(5, time.Millisecond), gossip.Defaults())
	victim := c.sites[0]
	c.kill(victim)
	for range 3 { // the stream breaks, and then each dial fails
		for _, m := range c.running() {
			m.machine.Lost(c.now, victim.id)
			c.flush(m)
		}
		c.run(5 * time.Millisecond)
	}
	if !c.allSee(victim, transit) {
		t.Error("the peer is not in transit everywhere")
	}
}

func TestOneBadLinkAccusesNobody(t *testing.T) {
	c := settled(network(6, 20*time.Millisecond), gossip.Defaults())
	next, _ := c.sites[0].machine.Successor()
	ends := []*member{c.sites[0], c.byID[next.ID()]}
	c.cut = func(from, to *member) bool { return slices.Contains(ends, from) && slices.Contains(ends, to) }
	c.forbid(t, transit, anybody)
	c.run(10 * time.Minute)
}

func TestSleeperAccusesNobody(t *testing.T) {
	c := settled(network(8, 40*time.Millisecond), gossip.Defaults())
	sleeper := c.sites[0]
	c.forbid(t, transit, func(_, subject *member) bool { return subject != sleeper })
	for i := range 25 { // so that some naps begin with a check under way
		sleeper.paused = true
		c.run(time.Duration(1+i) * 7013 * time.Millisecond)
		if i%2 == 0 {
			sleeper.backlog = nil // a laptop's connections do not survive
		}
		c.resume(sleeper)
		c.await(t, 5*time.Second, "all are alive", c.whole)
		c.run(10 * time.Second)
	}
}

func TestPartitionHealsWithoutDeathsWithinASide(t *testing.T) {
	for _, minority := range []int{1, 15} {
		c := settled(network(40, 20*time.Millisecond), gossip.Defaults())
		apart := func(a, b *member) bool { return a.site < minority != (b.site < minority) }
		c.cut = apart
		c.forbid(t, dead, func(a, b *member) bool { return !apart(a, b) })
		c.await(t, time.Minute, "each side holds the other dead", func() bool {
			for _, a := range c.sites {
				for _, b := range c.sites {
					if row, _ := a.machine.Member(b.id); apart(a, b) && row.Status != dead {
						return false
					}
				}
			}
			return true
		})
		c.run(5 * time.Minute)
		c.cut = nil
		c.await(t, 15*time.Second, "all are alive", c.whole)
		c.run(time.Minute)
	}
}

func TestDepartedPeersAreForgottenAndStayAway(t *testing.T) {
	config := gossip.Defaults()
	config.Forget = 10 * time.Minute
	c := settled(network(8, 10*time.Millisecond), config)
	sleeper, crashed, leaver := c.sites[0], c.sites[1], c.sites[2]
	sleeper.paused = true
	c.kill(crashed)
	c.run(10 * time.Second)
	c.leave(leaver)
	c.run(5 * time.Second)
	if row, _ := c.sites[3].machine.Member(leaver.id); row.Status != left {
		t.Fatalf("the leaver is %v", row.Status)
	}
	c.run(config.Forget + time.Minute)
	if got := c.sites[3].machine.Len(); got != 5 {
		t.Fatalf("the table has %d rows, want the five that are awake", got)
	}
	c.onChange = func(observer *member, change gossip.Change) {
		if id := change.Member.ID(); observer != sleeper && (id == crashed.id || id == leaver.id) {
			t.Fatalf("a ghost reached peer %d", observer.site)
		}
	}
	sleeper.backlog = nil
	c.resume(sleeper)
	c.await(t, time.Minute, "the sleeper has caught up", func() bool { return c.whole() && sleeper.machine.Len() == 6 })
	c.run(config.Forget)
}

func TestMemoryReturnsAfterChurn(t *testing.T) {
	if before, _, after := churnMemory(t, 500); float64(after) > 1.25*float64(before) {
		t.Errorf("the heap went from %d to %d bytes", before, after)
	}
}

// churnMemory returns the heap of 20 peers before, straight after and long
// after so many joins and departures. Half of the peers stay throughout.
func churnMemory(t testing.TB, joins int) (before, peak, after int64) {
	config := gossip.Defaults()
	config.Forget = 10 * time.Minute
	base := liveHeap()
	c := newCluster(network(20, 10*time.Millisecond), config, true)
	c.fillTables()
	c.run(time.Minute)
	before = liveHeap() - base
	for range joins {
		c.replace(c.sites[c.rng.IntN(len(c.sites)/2)])
		c.run(2 * time.Second)
	}
	peak = liveHeap() - base
	c.run(config.Forget + time.Minute)
	after = liveHeap() - base
	for _, m := range c.sites {
		if m.machine.Len() != len(c.sites) {
			t.Fatalf("a table has %d rows", m.machine.Len())
		}
	}
	return before, peak, after
}

func TestBadOptions(t *testing.T) {
	for what, spoil := range map[string]func(*GossipOptions){
		"one peer":          func(o *GossipOptions) { o.Peers = 1 },
		"topology":          func(o *GossipOptions) { o.Topology = "torus" },
		"loss":              func(o *GossipOptions) { o.Loss = math.NaN() },
		"round trip":        func(o *GossipOptions) { o.RTT = -1 },
		"all starved":       func(o *GossipOptions) { o.Starved, o.Duration = o.Peers, time.Second },
		"churn and no time": func(o *GossipOptions) { o.Churn = 1 },
	} {
		opts := GossipOptions{Network: network(10, 0)}
		spoil(&opts)
		if _, err := Gossip(t.Context(), opts); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%s: %v", what, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Gossip(ctx, GossipOptions{Network: network(10, 0)}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled run: %v", err)
	}
}

func BenchmarkChurnMemory(b *testing.B) {
	for b.Loop() {
		before, peak, after := churnMemory(b, 10000)
		b.ReportMetric(float64(peak)/float64(before), "peak/before")
		b.ReportMetric(float64(after)/float64(before), "after/before")
	}
}

func BenchmarkBadNetworkHour(b *testing.B) {
	for seed := range uint64(10) {
		b.Run(fmt.Sprint("seed=", seed), func(b *testing.B) {
			for b.Loop() {
				got := mustGossip(b, badNetwork(seed, time.Hour)).Steady
				b.ReportMetric(float64(got.FalseDeaths), "false-deaths")
				b.ReportMetric(got.DetectionSeconds, "detection-s")
			}
		})
	}
}
