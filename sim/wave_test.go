package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"example.com/kith/consensus/wave"
)

// knowsSeeds is how many seeds a test on knows-graphs runs.
func knowsSeeds(all uint64) uint64 {
	if testing.Short() {
		return all / 10
	}
	return all
}

func someGraph(e *engine, most int) knowsGraph {
	return newKnowsGraph(e.rng, 2+e.rng.IntN(most-1), []int{0, 1, 2, 2, 3, 5}[e.rng.IntN(6)])
}

func someFanout(e *engine) wave.Fanout {
	return []wave.Fanout{wave.Sequential, 2, 3, wave.Parallel}[e.rng.IntN(4)]
}

// straggle holds a few messages back for long, within the protocols' timeouts.
func (w *knowsWorld) straggle() {
	w.delay = func(int, int) time.Duration {
		if w.rng.IntN(10) == 0 {
			return w.upTo(30 * step)
		}
		return w.upTo(step)
	}
}

func TestWavesReachEveryPeerOnceAndNeverFinishEarly(t *testing.T) {
	for seed := range knowsSeeds(2000) {
		e := newEngine(seed)
		w := newKnowsWorld(e, someGraph(e, 24), 0, nil)
		w.straggle()
		if seed%4 == 0 { // slow enough for shares to be handed on twice
			w.delay = func(int, int) time.Duration { return w.upTo(time.Second) }
		}
		first, visits, ended, awaited := w.nodes[0], map[uint64][]wave.ID{}, 0, 0
		w.onVisit = func(n *knowsNode, v wave.Visit) { visits[v.Name.Number] = append(visits[v.Name.Number], n.id) }
		w.onResult = func(r wave.Result) {
			ended++
			if !r.Finished || len(visits[r.Number]) != len(w.nodes)-1 {
				t.Fatalf("seed %d: a wave ended as %+v with only %v of %d reached", seed, r, visits[r.Number], len(w.nodes))
			}
		}
		const overlapping = 3
		for range overlapping {
			spec := wave.Spec{Kind: wave.Kind(e.rng.IntN(3)), Fanout: someFanout(e), Timeout: time.Hour, AsPrinted: e.rng.IntN(8) == 0}
			if spec.Kind != wave.PI {
				awaited++
			}
			first.do(func(now time.Duration) { first.waves.Start(now, spec) })
			w.run(w.upTo(3 * step))
		}
		w.run(2 * time.Hour)
		if ended != awaited || len(visits) != overlapping || w.inFlight != 0 {
			t.Fatalf("seed %d: %d of %d waves ended, and %d messages are under way", seed, ended, awaited, w.inFlight)
		}
		for _, ids := range visits {
			if len(ids) != len(w.nodes)-1 || len(wave.NewSet(slices.Clone(ids)...)) != len(ids) {
				t.Fatalf("seed %d: of %d peers, a wave visited %v", seed, len(w.nodes), ids)
			}
		}
	}
}

// reachable returns the nodes to which living ones lead from node 0.
func (w *knowsWorld) reachable() wave.Set {
	found := wave.Set{w.nodes[0].id}
	for range w.nodes {
		for _, id := range found {
			found = found.Plus(slices.DeleteFunc(slices.Clone(w.node(id).knows), func(id wave.ID) bool { return w.node(id).crashed }))
		}
	}
	return found
}

func TestAWaveGoesAroundFailedPeers(t *testing.T) {
	const timeout = 2 * time.Minute
	for seed := range knowsSeeds(1500) {
		e := newEngine(seed)
		w := newKnowsWorld(e, someGraph(e, 24), 0, nil)
		w.straggle()
		refusing := seed%2 == 0
		for _, n := range w.nodes[1:] {
			n.crashed = e.rng.IntN(5) == 0
			n.refuses = n.crashed && refusing
		}
		spec := wave.Spec{Kind: wave.Kind(e.rng.IntN(3)), Fanout: someFanout(e), Timeout: timeout}
		want, got, results := w.reachable(), wave.Set{w.nodes[0].id}, 0
		w.onVisit = func(n *knowsNode, _ wave.Visit) { got = got.Plus(wave.Set{n.id}) }
		w.onResult = func(r wave.Result) {
			results++
			missing := r.Known.Minus(r.Visited)
			switch {
			case w.now > timeout, !slices.Equal(got, want):
				t.Fatalf("seed %d: the wave ended at %v with %v of %v", seed, w.now, got, want)
			case spec.Kind != wave.PIF2:
			case !slices.Equal(r.Visited, want), r.Finished != (refusing || len(missing) == 0):
				t.Fatalf("seed %d: the wave ended as %+v, and could reach %v", seed, r, want)
			}
		}
		w.nodes[0].do(func(now time.Duration) { w.nodes[0].waves.Start(now, spec) })
		w.run(timeout)
		if !slices.Equal(got, want) || (results == 1) != (spec.Kind != wave.PI) {
			t.Fatalf("seed %d: %d results, with %v of %v", seed, results, got, want)
		}
	}
}

func TestTheInitiatorMakesGoodWhatIsLost(t *testing.T) {
	for seed := range knowsSeeds(300) {
		e := newEngine(seed)
		w := newKnowsWorld(e, newKnowsGraph(e.rng, 20, 0), 0, nil)
		w.cut = func(int, int) bool { return w.now < 4*time.Second && e.rng.IntN(4) == 0 }
		reached, _ := w.runWave(t.Context(), wave.Spec{Kind: wave.PIF2, Fanout: someFanout(e), Timeout: 10 * time.Second})
		if reached != 20 || w.now > 6*time.Second {
			t.Fatalf("seed %d: %d peers were reached in %v", seed, reached, w.now)
		}
	}
}

func TestAPeerKnowsWhetherTheInitiatorKnewIt(t *testing.T) {
	for seed := range knowsSeeds(300) {
		e := newEngine(seed)
		w := newKnowsWorld(e, someGraph(e, 16), 0, nil)
		w.cut = func(int, int) bool { return e.rng.IntN(8) == 0 }
		first, except := w.nodes[0], wave.Set{w.nodes[1].id}
		w.onResult = func(wave.Result) {}
		w.onVisit = func(n *knowsNode, v wave.Visit) {
			if v.Unforeseen == first.knows.Has(n.id) || except.Has(n.id) {
				t.Fatalf("seed %d: %s had %+v from one that knows %v", seed, n.id, v, first.knows)
			}
		}
		first.do(func(now time.Duration) {
			first.waves.Start(now, wave.Spec{Kind: wave.PIF2, Fanout: someFanout(e), Timeout: time.Minute, Except: except})
		})
		w.run(time.Minute)
	}
}

func TestWavesMatchTheWorkedExamples(t *testing.T) {
	ring, complete := knowsGraph{{1}, {2}, {3}, {4}, {0}}, newKnowsGraph(newEngine(0).rng, 5, 0)
	for _, c := range []struct {
		graph           knowsGraph
		fanout          wave.Fanout
		asPrinted       bool
		messages, steps int
	}{
		{ring, wave.Parallel, true, 4 + 1, 5},
		{complete, wave.Sequential, true, 4 + 1 + 3, 5}, // and three acknowledgements of shares
		{complete, wave.Parallel, true, 16 + 12, 3},
		{complete, wave.Parallel, false, 4 + 4, 2},
	} {
		w := newKnowsWorld(newEngine(0), c.graph, 0, nil)
		reached, _ := w.runWave(t.Context(), wave.Spec{Kind: wave.PIF1, Fanout: c.fanout, AsPrinted: c.asPrinted, Timeout: time.Hour})
		if reached != 5 || w.messages != c.messages || w.now != time.Duration(c.steps)*step {
			t.Errorf("%+v: %d reached by %d messages in %v", c, reached, w.messages, w.now)
		}
	}
}

// Every node halves the weight, 199 times in a row.
func TestWeightsStayExactPast64Bits(t *testing.T) {
	const size = 400
	graph := make(knowsGraph, size)
	for i := 0; i+2 < size; i += 2 {
		graph[i] = []int{i + 1, i + 2}
	}
	w := newKnowsWorld(newEngine(0), graph, 0, nil)
	if reached, _ := w.runWave(t.Context(), wave.Spec{Kind: wave.PIF1, Fanout: 2, Timeout: time.Hour}); reached != size-1 || w.now > size*step {
		t.Errorf("%d were reached when the wave ended at %v", reached, w.now)
	}
}

func TestWhatWavesCost(t *testing.T) {
	const peers = 60
	for seed := range knowsSeeds(10) {
		results, err := Waves(t.Context(), WaveOptions{
			Network: Network{Peers: peers, Seed: seed, Topology: "random", RTT: 50 * time.Millisecond}, Knows: []int{2, 4, 0}, Fanout: 4,
		})
		if err != nil || len(results) != 3*11 {
			t.Fatal(len(results), err)
		}
		for _, r := range results {
			var broken string
			switch complete := r.Knows == peers-1; {
			case r.Reached != peers:
				broken = "all are reached"
			case r.Algorithm == "classic echo" && (r.Steps < 2*r.Radius || r.Steps > 2*r.Radius+2):
				broken = "it takes about 2R steps"
			case r.Algorithm == "classic echo":
			case r.Algorithm == "PIF-1 as printed" && complete && r.Messages < peers*peers/2:
				broken = "it takes about N² messages"
			case r.Algorithm == "PIF-1 as printed":
			case r.Split == "parallel" && r.Steps > r.Radius+2:
				broken = "it takes at most R+2 steps"
			case complete && r.Messages > 2*peers:
				broken = "it takes at most 2N messages"
			}
			if broken != "" {
				t.Error(fmt.Sprintf("seed %d: %+v:", seed, r), "want that", broken)
			}
		}
	}
}
