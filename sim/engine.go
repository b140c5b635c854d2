// Package sim runs Kith's production state machines on a simulated network, in
// virtual time. One seed always gives one result.
package sim

import (
	"container/heap"
	"context"
	"math/rand/v2"
	"time"
)

// engine is a discrete-event loop.
type engine struct {
	now    time.Duration
	rng    *rand.Rand
	events eventHeap
	serial uint64
}

func newEngine(seed uint64) *engine { return &engine{rng: rand.New(rand.NewPCG(seed, 0))} }

// fork returns an independent source, so that one part's draws do not shift another's.
func (e *engine) fork() *rand.Rand { return rand.New(rand.NewPCG(e.rng.Uint64(), e.rng.Uint64())) }

// upTo returns a random duration below limit.
func (e *engine) upTo(limit time.Duration) time.Duration {
	return time.Duration(e.rng.Int64N(int64(limit)))
}

func (e *engine) after(delay time.Duration, do func()) {
	e.serial++
	heap.Push(&e.events, &event{e.now + delay, e.serial, do})
}

// every calls do after first, and then each period until it returns false.
func (e *engine) every(first, period time.Duration, do func() bool) {
	var again func()
	again = func() {
		if do() {
			e.after(period, again)
		}
	}
	e.after(first, again)
}

// run lets d pass.
func (e *engine) run(d time.Duration) {
	end := e.now + d
	for len(e.events) > 0 && e.events[0].at <= end {
		next := heap.Pop(&e.events).(*event)
		e.now = next.at
		next.do()
	}
	e.now = end
}

// runWhile lets up to limit pass, in slices between which it asks more and ctx.
func (e *engine) runWhile(ctx context.Context, limit time.Duration, more func() bool) error {
	const slice = 50 * time.Millisecond
	for end := e.now + limit; e.now < end && ctx.Err() == nil && more(); {
		e.run(min(slice, end-e.now))
	}
	return ctx.Err()
}

type event struct {
	at     time.Duration
	serial uint64
	do     func()
}

type eventHeap []*event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h eventHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].serial < h[j].serial
}
func (h *eventHeap) Push(x any) { *h = append(*h, x.(*event)) }
func (h *eventHeap) Pop() any {
	last := len(*h) - 1
	x := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return x
}

// Progress is told which phase a simulation is in, and what share of it is done.
type Progress func(phase string, done float64)

func (p Progress) report(phase string, done float64) {
	if p != nil {
		p(phase, done)
	}
}
