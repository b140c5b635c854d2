package spread

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "example.com/kith/monitor/spread/spreadpb"
)

// Cost and error, among many peers, are tested in package sim.

// graph is a few machines whose messages arrive at once.
type graph struct {
	now      time.Duration
	machines []*Machine // nil for a peer that is down
	updates  int
	lose     bool
}

// newLine links each of n peers to the next, and with ring the last to the first.
func newLine(n int, protocol Protocol, ring bool) *graph {
	g := &graph{}
	cfg := Defaults()
	cfg.Protocol = protocol
	for i := range n {
		m := New(cfg, Peer(i), 1, rand.New(rand.NewPCG(uint64(i), 0)), 0)
		if i+1 < n || ring {
			m.Choose(0, nil, Peer((i+1)%n))
		}
		g.machines = append(g.machines, m)
	}
	g.run(time.Second)
	return g
}

func (g *graph) run(d time.Duration) {
	for end := g.now + d; g.now < end; g.now += TickInterval {
		sent := make([][]Envelope, len(g.machines))
		for i, m := range g.machines {
			if m != nil {
				sent[i] = m.Tick(g.now)
			}
		}
		for from, envelopes := range sent {
			for _, e := range envelopes {
				g.updates += len(e.Message.GetUpdates())
				if to := g.machines[e.To]; to != nil && !g.lose {
					to.Receive(g.now, Peer(from), e.Message)
				}
			}
		}
	}
}

// holders counts the other peers that hold a resource of peer 0.
func (g *graph) holders(name string) (n int) {
	for _, m := range g.machines[1:] {
		if _, ok := m.Get(0, name); ok {
			n++
		}
	}
	return n
}

func TestClassSetsTheHorizon(t *testing.T) {
	g := newLine(12, Adaptive, false)
	want := map[string]int{"low": lowHorizon, "normal": normalHorizon, "high": 11}
	for class := range want {
		g.machines[0].SetResource(g.now, class, map[string]string{ClassAttr: class})
	}
	g.run(10 * time.Minute)
	for class, n := range want {
		if got := g.holders(class); got != n {
			t.Errorf("%d peers hold the %s resource, want %d", got, class, n)
		}
	}
}

func TestSummariesPointTheWayAndMissesDrawResourcesCloser(t *testing.T) {
	g := newLine(12, Adaptive, false)
	gpu, asker := map[string]string{"kind": "gpu"}, g.machines[8]
	g.machines[0].SetResource(g.now, "card", gpu)
	g.run(time.Minute)
	if _, held := asker.Get(0, "card"); held {
		t.Fatal("the resource crossed its horizon unasked")
	}
	if ways := asker.Toward(gpu); len(ways) == 0 || ways[0] != (Direction{Via: 7, Hops: 8}) {
		t.Fatalf("the GPU is toward %v", ways)
	}
	if ways := asker.Toward(map[string]string{"kind": "tape"}); len(ways) != 0 {
		t.Fatalf("what nobody has is toward %v", ways)
	}
	for range 8 {
		asker.NoteQuery(true)
	}
	g.run(20 * time.Second)
	if e, held := asker.Get(0, "card"); !held || e.Hops != 8 {
		t.Fatalf("after misses the asker holds %+v, %v", e, held)
	}
	g.run(time.Hour)
	if got := g.holders("card"); got != normalHorizon {
		t.Errorf("long after the misses %d peers hold it", got)
	}
	g.machines[0].Withdraw(g.now, "card")
	g.run(time.Minute)
	if ways := asker.Toward(gpu); len(ways) != 0 {
		t.Errorf("the withdrawn GPU is toward %v", ways)
	}
}

func TestWithdrawalAlwaysSpreads(t *testing.T) {
	for _, protocol := range Protocols() {
		g := newLine(8, protocol, false)
		for range 200 { // until chance has carried it far
			g.machines[0].SetResource(g.now, "r", nil)
			g.run(TickInterval)
		}
		if got := g.holders("r"); got < 4 {
			t.Fatalf("%s: only %d peers hold the resource", protocol, got)
		}
		g.machines[0].Withdraw(g.now, "r")
		g.run(time.Second)
		if got := g.holders("r"); got != 0 {
			t.Errorf("%s: %d peers still hold it", protocol, got)
		}
		g.run(10 * time.Minute)
		for i, m := range g.machines {
			if len(m.entries)+len(m.own)+m.heldBytes != 0 {
				t.Errorf("%s: peer %d keeps %d entries of %d bytes", protocol, i, len(m.entries), m.heldBytes)
			}
		}
	}
}

func TestLostMessagesAreMadeUpFor(t *testing.T) {
	g := newLine(3, Adaptive, false)
	g.machines[0].SetResource(g.now, "old", nil)
	g.run(time.Second)
	g.lose = true
	g.machines[0].Withdraw(g.now, "old")
	g.machines[0].SetResource(g.now, "new", nil)
	g.run(time.Second)
	g.lose = false
	g.machines[1].Lost(0)
	g.run(2 * maintenanceInterval)
	if g.holders("old") != 0 || g.holders("new") != 2 {
		t.Errorf("%d peers hold the old resource, and %d the new", g.holders("old"), g.holders("new"))
	}
}

func TestEntriesOfASilentOrDeadPeerGo(t *testing.T) {
	g := newLine(3, Adaptive, false)
	g.machines[0].SetResource(g.now, "r", nil)
	g.run(time.Second)
	g.machines[0] = nil
	g.machines[1].Departed(0)
	if got := g.holders("r"); got != 1 {
		t.Errorf("%d peers hold it, want only the one that has not heard of the death", got)
	}
	g.run(lifetimeRenewals*Defaults().Renew + maintenanceInterval)
	if got := g.holders("r"); got != 0 {
		t.Errorf("%d peers hold it after its lifetime", got)
	}
}

func TestRestartedPeerCatchesUp(t *testing.T) {
	g := newLine(3, Adaptive, false)
	g.machines[0].SetResource(g.now, "r", nil)
	g.run(time.Second)
	g.machines[2] = New(Defaults(), 2, 2, rand.New(rand.NewPCG(0, 0)), g.now)
	g.machines[2].Choose(g.now, nil, 1)
	g.run(time.Second)
	if got := g.holders("r"); got != 2 {
		t.Errorf("%d peers hold it", got)
	}
}

func TestRenewalPrunesTheGraphToATree(t *testing.T) {
	g := newLine(3, Adaptive, true)
	for i, want := range []int{4, 2, 2} {
		g.updates = 0
		g.machines[0].SetMetric(g.now, float64(i), pb.Class_CLASS_NORMAL)
		g.run(time.Second)
		if e, _ := g.machines[2].Get(0, ""); g.updates != want || e.Value != float64(i) {
			t.Errorf("update %d crossed %d links, want %d, and arrived as %v", i, g.updates, want, e.Value)
		}
	}
}

func TestLinksFavourNearPeersAndIgnoreNoise(t *testing.T) {
	const ms = time.Millisecond
	m := New(Defaults(), 0, 1, nil, 0)
	for _, c := range []struct {
		candidates []Candidate
		want       []Peer
	}{
		{[]Candidate{{1, 90 * ms}, {2, 30 * ms}, {3, 0}, {4, 40 * ms}}, []Peer{2, 4, 9}},
		{[]Candidate{{1, 35 * ms}, {2, 30 * ms}, {3, 0}, {4, 40 * ms}}, []Peer{2, 4, 9}},
		{[]Candidate{{1, 35 * ms}, {2, 30 * ms}, {3, ms}, {4, 40 * ms}}, []Peer{2, 3, 9}},
	} {
		m.Choose(m.now, c.candidates, 9)
		m.Tick(m.now + maintenanceInterval)
		if got := slices.Sorted(slices.Values(m.Links())); !slices.Equal(got, c.want) {
			t.Errorf("of %v it links to %v, want %v", c.candidates, got, c.want)
		}
	}
}

func TestRepositoryAndMessagesAreBounded(t *testing.T) {
	m := New(Defaults(), 0, 1, nil, 0)
	m.Choose(0, nil, 2)
	attrs := map[string]string{"k": strings.Repeat("v", 16<<10)}
	for i := range 2 * maxHeldBytes / (16 << 10) {
		m.Receive(0, 1, &pb.Message{Updates: []*pb.Update{{Origin: 1, Name: fmt.Sprint(i), Version: 1, Hops: 1, LifetimeS: 9, Attrs: attrs}}})
	}
	if size := proto.Size(m.Tick(0)[0].Message); m.heldBytes > maxHeldBytes || m.heldBytes < maxHeldBytes/2 || size > MaxMessage {
		t.Errorf("it holds %d bytes, and sends %d at once", m.heldBytes, size)
	}
}

func TestNonsenseIsHarmless(t *testing.T) {
	number := rapid.SampledFrom([]uint32{0, 1, 2, 3, 64, 65, math.MaxUint32})
	float := rapid.SampledFrom([]float32{0, 1, -1, math.MaxFloat32, float32(math.NaN()), float32(math.Inf(1))})
	update := rapid.Custom(func(t *rapid.T) *pb.Update {
		return &pb.Update{
			Origin: uint64(number.Draw(t, "origin")), Name: rapid.SampledFrom([]string{"", "r"}).Draw(t, "name"),
			Version: uint64(number.Draw(t, "version")), Value: float.Draw(t, "value"), Step: float.Draw(t, "step"),
			Class: pb.Class(number.Draw(t, "class")), Hops: number.Draw(t, "hops"), AgeMs: number.Draw(t, "age"),
			LifetimeS: number.Draw(t, "lifetime"), Renewal: rapid.Bool().Draw(t, "renewal"), Withdrawn: rapid.Bool().Draw(t, "withdrawn"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		g := newLine(3, rapid.SampledFrom(Protocols()).Draw(t, "protocol"), true)
		m := g.machines[0]
		for range 10 {
			m.Receive(g.now, Peer(rapid.IntRange(0, 2).Draw(t, "from")), &pb.Message{
				Updates: rapid.SliceOfN(update, 0, 4).Draw(t, "updates"), Demand: number.Draw(t, "demand"),
				Hello: rapid.Bool().Draw(t, "hello"), Fresh: rapid.Bool().Draw(t, "fresh"),
				Summary: &pb.Summary{Cells: make([]byte, number.Draw(t, "cells")%4096)},
			})
			g.run(time.Second)
			m.Toward(map[string]string{"k": "v"})
		}
		for k, e := range m.entries {
			if value := e.export().Value; math.IsNaN(value) || math.IsInf(value, 0) || k.origin == m.self {
				t.Fatalf("it holds %v", e.update)
			}
		}
	})
}
