// Package run is the plumbing of goroutines: owning, pausing, waking, retrying
// and fanning out.
package run

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Up to maxWaiting goroutines wait this long for more work, since growing a new
// one's stack is much of the cost of a small request.
const (
	linger     = time.Second
	maxWaiting = 64
)

// Group owns the goroutines of a service that starts them at any time, even while
// it is being closed. It is safe for concurrent use.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex // orders Enter against Stop
	running sync.WaitGroup
	idle    chan func()
	waiting atomic.Int32
}

// NewGroup returns a group, and the context that Stop ends.
func NewGroup() (*Group, context.Context) {
	g := &Group{idle: make(chan func())}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, g.ctx
}

// Go runs work concurrently, unless the group has been stopped.
func (g *Group) Go(work func()) bool {
	if !g.Enter() {
		return false
	}
	select {
	case g.idle <- work:
		g.Leave()
	default:
		go g.serve(work)
	}
	return true
}

// Start is Go for work that takes the group's context.
func (g *Group) Start(work func(context.Context)) bool { return g.Go(func() { work(g.ctx) }) }

// Context returns the context that Stop ends.
func (g *Group) Context() context.Context { return g.ctx }

func (g *Group) serve(work func()) {
	defer g.Leave()
	for ; work != nil; work = g.awaitWork() {
		work()
	}
}

// awaitWork returns nil if the goroutine is no longer needed.
func (g *Group) awaitWork() (work func()) {
	defer g.waiting.Add(-1)
	if g.waiting.Add(1) <= maxWaiting {
		select {
		case work = <-g.idle:
		case <-time.After(linger):
		case <-g.ctx.Done():
		}
	}
	return work
}

// Enter makes Wait wait for the caller's Leave, unless the group has been stopped.
func (g *Group) Enter() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Add(1)
	return true
}

// Leave follows a successful Enter.
func (g *Group) Leave() { g.running.Done() }

// Stop ends the context, and refuses further work.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Wait follows Stop, and returns when all work has ended.
func (g *Group) Wait() { g.running.Wait() }

// Close is Stop and then Wait. It never fails.
func (g *Group) Close() error {
	g.Stop()
	g.Wait()
	return nil
}
