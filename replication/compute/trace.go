package compute

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/replication/objects/objectpb"
)

const maxTraces = 50

// Trace tells how a computation went. It holds no argument and no result.
type Trace struct {
	Group, Object, Op string
	// Ended is zero while it runs.
	Began, Ended time.Time
	Failed       bool
	// Threads are the latest, if there were many rounds.
	Threads []ThreadTrace
}

// ThreadTrace is one thread of a Trace.
type ThreadTrace struct {
	Home string // the peer's name
	// State is running, completed, committed, failed or cancelled. A thread that
	// commits by itself is only known to have completed.
	State string
	id    peer.ID
}

// Tracer keeps the latest computations that this peer submitted as separate threads.
type Tracer struct {
	kept   atomic.Bool
	mu     sync.Mutex
	latest []*Trace
}

// Keep makes the peer remember its latest computations.
func (t *Tracer) Keep() { t.kept.Store(true) }

// Traces returns the latest computations, the newest first.
func (t *Tracer) Traces() (latest []Trace) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, trace := range slices.Backward(t.latest) {
		latest = append(latest, *trace)
		latest[len(latest)-1].Threads = slices.Clone(trace.Threads)
	}
	return latest
}

func (c *computation) traceStart() {
	t := c.Tracer
	if !t.kept.Load() {
		return
	}
	c.trace = &Trace{Group: c.txn.Group, Object: c.txn.Steps[0].GetName(), Op: opOf(c.txn), Began: time.Now()}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.latest) == maxTraces { // a long job outlasts the short calls beside it
		oldest := max(0, slices.IndexFunc(t.latest, func(trace *Trace) bool { return !trace.Ended.IsZero() }))
		t.latest = slices.Delete(t.latest, oldest, oldest+1)
	}
	t.latest = append(t.latest, c.trace)
}

func (c *computation) traceEnd(reply *objectpb.Reply, err error) {
	if c.trace != nil {
		c.Tracer.mu.Lock()
		defer c.Tracer.mu.Unlock()
		c.trace.Ended, c.trace.Failed = time.Now(), err != nil || reply.GetError() != ""
	}
}

// traceThread notes the state of the latest thread at a home. Running begins one.
func (c *computation) traceThread(home peer.ID, state string) {
	if c.trace == nil {
		return
	}
	name := c.Peers.Name(home)
	c.Tracer.mu.Lock()
	defer c.Tracer.mu.Unlock()
	if threads := c.trace.Threads; state == "running" {
		c.trace.Threads = append(threads[max(0, len(threads)+1-MaxThreads):], ThreadTrace{Home: name, id: home})
	}
	for i, thread := range slices.Backward(c.trace.Threads) {
		if thread.id == home {
			c.trace.Threads[i].State = state
			return
		}
	}
}

// traceAnswer notes how a thread of the fan-out has ended.
func (f *fanOut) traceAnswer(a answer) {
	switch {
	case a.res.GetEffects() != nil || a.res.GetResult() != nil:
		f.c.traceThread(a.from, "completed")
	case f.ctx.Err() != nil:
		f.c.traceThread(a.from, "cancelled")
	default:
		f.c.traceThread(a.from, "failed")
	}
}
