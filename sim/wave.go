package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/wave"
)

// WaveOptions describes the graphs on which waves are compared.
type WaveOptions struct {
	Network
	// Knows has, for each graph, how many others a peer knows. 0 means all.
	Knows []int
	// Fanout is the k of the k-way partition.
	Fanout   int
	Progress Progress
}

// WaveResult describes one wave.
type WaveResult struct {
	Knows int `json:"knows"`
	// Radius is the greatest distance from the initiator.
	Radius int `json:"radius"`
	// Algorithm is PI, PIF-1, PIF-2, "PIF-1 as printed", which has no assigned
	// set, or "classic echo", whose echoes go back along the edges.
	Algorithm string `json:"algorithm"`
	Split     string `json:"split"`
	// Reached counts the peers that had the message when the wave ended.
	Reached int `json:"reached"`
	// Steps and Messages are with every message taking one step.
	Steps    int `json:"steps"`
	Messages int `json:"messages"`
	// Seconds is with the topology's delays instead.
	Seconds float64 `json:"seconds"`
}

// maxPrintedWork bounds edges times peers, for the waves that use every edge.
const maxPrintedWork = 30_000_000

type waveCase struct {
	algorithm, split string
	run              func(context.Context, *knowsWorld) (reached int, err error)
}

// Waves runs each kind of wave, with each partition function, from one peer.
func Waves(ctx context.Context, o WaveOptions) (results []WaveResult, err error) {
	for _, knows := range o.Knows {
		if err := checkKnows(o.Peers, knows); err != nil {
			return nil, err
		}
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.Fanout < 2 || o.Fanout > maxKnowsPeers {
		return nil, api.Errorf(api.ErrInvalid, "cannot split %d ways; give 2 to %d", o.Fanout, maxKnowsPeers)
	}
	topo := newTopology(o.Network, newEngine(o.Seed).fork())
	for _, knows := range o.Knows {
		graph := newKnowsGraph(newEngine(o.Seed).rng, o.Peers, knows)
		cases, radius := waveCases(graph, wave.Fanout(o.Fanout)), graph.radius()
		for i, c := range cases {
			o.Progress.report(fmt.Sprint("knowing ", len(graph[0])), float64(i)/float64(len(cases)))
			counted, timed := newKnowsWorld(newEngine(o.Seed), graph, 0, topo.delay), newKnowsWorld(newEngine(o.Seed), graph, 0, topo.delay)
			timed.delay = topo.delay
			reached, err := c.run(ctx, counted)
			if err == nil {
				_, err = c.run(ctx, timed)
			}
			if err != nil {
				return nil, err
			}
			results = append(results, WaveResult{
				len(graph[0]), radius, c.algorithm, c.split, reached, int(counted.now / step), counted.messages, timed.now.Seconds(),
			})
		}
	}
	return results, nil
}

func waveCases(graph knowsGraph, k wave.Fanout) (cases []waveCase) {
	splits := map[wave.Fanout]string{wave.Sequential: "sequential", k: fmt.Sprintf("%d-way", k), wave.Parallel: "parallel"}
	add := func(algorithm string, spec wave.Spec) {
		spec.Timeout = 24 * time.Hour
		cases = append(cases, waveCase{algorithm, splits[spec.Fanout], func(ctx context.Context, w *knowsWorld) (int, error) { return w.runWave(ctx, spec) }})
	}
	for kind, name := range []string{wave.PI: "PI", wave.PIF1: "PIF-1", wave.PIF2: "PIF-2"} {
		for _, fanout := range []wave.Fanout{wave.Sequential, k, wave.Parallel} {
			add(name, wave.Spec{Kind: wave.Kind(kind), Fanout: fanout})
		}
	}
	if len(graph)*len(graph)*len(graph[0]) <= maxPrintedWork {
		add("PIF-1 as printed", wave.Spec{Kind: wave.PIF1, Fanout: k, AsPrinted: true})
		cases = append(cases, waveCase{"classic echo", "parallel", func(ctx context.Context, w *knowsWorld) (int, error) { return w.runClassicEcho(ctx, graph) }})
	}
	return cases
}

// runWave stops when node 0 learns of the end, or in PI when all have the message.
func (w *knowsWorld) runWave(ctx context.Context, spec wave.Spec) (reached int, err error) {
	reached, ended := 1, false
	w.onVisit = func(*knowsNode, wave.Visit) {
		reached++
		ended = spec.Kind == wave.PI && reached == len(w.nodes)
	}
	w.onResult = func(wave.Result) { ended = true }
	w.nodes[0].do(func(now time.Duration) { w.nodes[0].waves.Start(now, spec) })
	err = w.runUntil(ctx, spec.Timeout, func() bool { return ended })
	return reached, err
}

// runClassicEcho is the baseline of Chang, "Echo Algorithms": a node answers its
// parent once it has heard back on each of its other edges.
func (w *knowsWorld) runClassicEcho(ctx context.Context, graph knowsGraph) (reached int, err error) {
	parent, awaited, ended := map[int]int{}, make([]int, len(graph)), false
	var receive func(from, node int, explorer bool)
	send := func(from, to int, explorer bool) {
		w.messages++
		w.after(w.delay(from, to), func() { receive(from, to, explorer) })
	}
	receive = func(from, node int, explorer bool) {
		switch _, visited := parent[node]; {
		case !visited:
			parent[node] = from
			for _, next := range graph[node] {
				if next != from {
					awaited[node]++
					send(node, next, true)
				}
			}
		case explorer && !slices.Contains(graph[node], from):
			send(node, from, false)
			return
		default: // an echo, or an explorer that has crossed this node's own
			awaited[node]--
		}
		if awaited[node] == 0 && node == 0 {
			ended = true
		} else if awaited[node] == 0 {
			send(node, parent[node], false)
		}
	}
	receive(-1, 0, true)
	err = w.runUntil(ctx, time.Hour, func() bool { return ended })
	return len(parent), err
}
