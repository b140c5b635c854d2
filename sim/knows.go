package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/election"
	"example.com/kith/consensus/wave"
)

const (
	// step is the longest that a message takes when steps are counted. It is far
	// below the protocols' timeouts.
	step = time.Millisecond
	// maxKnowsPeers bounds simulations whose every message handles a set of all peers.
	maxKnowsPeers = 2000
)

// knowsGraph lists, for each node, those that it knows.
type knowsGraph [][]int

func checkKnows(peers, knows int) error {
	switch {
	case peers < 2 || peers > maxKnowsPeers:
		return api.Errorf(api.ErrInvalid, "cannot simulate %d peers; give 2 to %d", peers, maxKnowsPeers)
	case knows < 0:
		return api.Errorf(api.ErrInvalid, "a peer cannot know %d others; give 1 or more, or 0 for all", knows)
	}
	return nil
}

// newKnowsGraph lets each node know degree others, or all if that is 0. A cycle
// through all of them makes the graph strongly connected.
func newKnowsGraph(rng *rand.Rand, size, degree int) knowsGraph {
	if degree == 0 || degree >= size {
		degree = size - 1
	}
	graph, cycle := make(knowsGraph, size), rng.Perm(size)
	for i, node := range cycle {
		next := cycle[(i+1)%size]
		others := slices.DeleteFunc(rng.Perm(size), func(n int) bool { return n == node || n == next })
		graph[node] = append([]int{next}, others[:degree-1]...)
	}
	return graph
}

// radius is the greatest distance from node 0.
func (g knowsGraph) radius() int {
	return slices.Max((&topology{edges: g}).hops(0))
}

// knowsWorld runs waves and elections on a knows-graph.
type knowsWorld struct {
	*engine
	nodes []*knowsNode
	delay func(from, to int) time.Duration
	// cut, if set, says which messages vanish.
	cut      func(from, to int) bool
	messages int
	inFlight int
	// spread holds the elections' announcements. A wave's payload is an index into it.
	spread []election.Message

	// Each of these may be nil.
	onVisit  func(*knowsNode, wave.Visit)
	onResult func(wave.Result)
	onChange func()
}

// knowsNode is a node of a knowsWorld.
type knowsNode struct {
	world  *knowsWorld
	index  int
	id     wave.ID
	knows  wave.Set
	waves  *wave.Machine
	office *election.Machine
	role   election.Role
	leader wave.ID
	// A crashed node does nothing. If it refuses, senders are told so.
	crashed, refuses bool
	wakeAt           time.Duration
}

func knowerID(index int) wave.ID { return wave.ID(fmt.Sprintf("%04d", index)) }

func (w *knowsWorld) node(id wave.ID) *knowsNode {
	index, _ := strconv.Atoi(string(id))
	return w.nodes[index]
}

// newKnowsWorld takes rtt, which may be nil, for the nodes' sense of distance.
func newKnowsWorld(e *engine, graph knowsGraph, fanout wave.Fanout, rtt func(a, b int) time.Duration) *knowsWorld {
	w := &knowsWorld{engine: e, delay: func(int, int) time.Duration { return step }}
	for i := range graph {
		w.nodes = append(w.nodes, &knowsNode{world: w, index: i, id: knowerID(i), wakeAt: wave.Never})
	}
	rng := e.fork()
	for i, n := range w.nodes {
		for _, known := range graph[i] {
			n.knows = append(n.knows, w.nodes[known].id)
		}
		n.knows = wave.NewSet(n.knows...)
		node := wave.Node{Self: n.id, Knows: func() wave.Set { return n.knows }}
		if rtt != nil {
			node.RTT = func(id wave.ID) time.Duration { return rtt(i, w.node(id).index) }
		}
		n.waves, n.office = wave.New(node, 0), election.New(election.Config{Node: node, Fanout: fanout, Rand: rng})
	}
	return w
}

// reorder gives each message a delay of its own, of up to one step.
func (w *knowsWorld) reorder() { w.delay = func(int, int) time.Duration { return 1 + w.upTo(step) } }

// runUntil stops at the first event after which done holds, or when limit has passed.
func (w *knowsWorld) runUntil(ctx context.Context, limit time.Duration, done func() bool) error {
	for end := w.now + limit; len(w.events) > 0 && w.events[0].at <= end && !done() && ctx.Err() == nil; {
		w.run(w.events[0].at - w.now)
	}
	return ctx.Err()
}

// do lets a node act, and carries out what comes of that.
func (n *knowsNode) do(act func(now time.Duration)) {
	if n.crashed {
		return
	}
	w := n.world
	act(w.now)
	for n.flush() {
	}
	if leader := n.office.Leader(); leader != n.leader {
		n.leader = leader
		if w.onChange != nil {
			w.onChange()
		}
	}
	if next := min(n.waves.Next(), n.office.Next()); next < n.wakeAt {
		n.wakeAt = next
		w.after(max(next-w.now, 0), func() {
			if n.wakeAt == next {
				n.wakeAt = wave.Never
				n.do(func(now time.Duration) { n.waves.Tick(now); n.office.Tick(now) })
			}
		})
	}
}

// flush reports whether a machine may have more to do.
func (n *knowsNode) flush() (again bool) {
	w, votes := n.world, n.office.Take()
	for _, s := range votes.Sends {
		n.send(s.To, func(to *knowsNode) { to.office.Receive(w.now, n.id, s.Message) })
	}
	for _, msg := range votes.Spread {
		payload := strconv.AppendInt(nil, int64(len(w.spread)), 10)
		w.spread = append(w.spread, msg)
		n.waves.Start(w.now, wave.Spec{Kind: wave.PI, Fanout: wave.Parallel, Payload: payload, Timeout: election.SpreadTime})
	}
	out := n.waves.Take()
	for _, s := range out.Sends {
		n.send(s.To, func(to *knowsNode) { to.waves.Receive(w.now, n.id, s.Message) })
	}
	for _, visit := range out.Visits {
		if index, err := strconv.Atoi(string(visit.Payload)); err == nil {
			n.office.Receive(w.now, visit.Name.Initiator, w.spread[index])
			again = true
		} else if w.onVisit != nil {
			w.onVisit(n, visit)
		}
	}
	for _, result := range out.Results {
		w.onResult(result)
	}
	return again
}

func (n *knowsNode) send(id wave.ID, receive func(to *knowsNode)) {
	w, to := n.world, n.world.node(id)
	w.messages++
	if w.cut != nil && w.cut(n.index, to.index) {
		return
	}
	w.inFlight++
	w.after(w.delay(n.index, to.index), func() {
		w.inFlight--
		if to.refuses {
			n.do(func(now time.Duration) { n.waves.Unreachable(now, id); n.office.Unreachable(now, id) })
		}
		to.do(func(time.Duration) { receive(to) })
	})
}
