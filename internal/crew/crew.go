// Package crew owns the goroutines of a service that starts them at any time,
// even while it is being closed.
package crew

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

// Crew is safe for concurrent use.
type Crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex // orders Enter against Dismiss
	running sync.WaitGroup
	idle    chan func()
	waiting atomic.Int32
}

// New returns a crew, and the context that Dismiss ends.
func New() (*Crew, context.Context) {
	c := &Crew{idle: make(chan func())}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, c.ctx
}

// Go runs work concurrently, unless the crew has been dismissed.
func (c *Crew) Go(work func()) bool {
	if !c.Enter() {
		return false
	}
	select {
	case c.idle <- work:
		c.Leave()
	default:
		go c.serve(work)
	}
	return true
}

func (c *Crew) serve(work func()) {
	defer c.Leave()
	for ; work != nil; work = c.awaitWork() {
		work()
	}
}

// awaitWork returns nil if the goroutine is no longer needed.
func (c *Crew) awaitWork() (work func()) {
	defer c.waiting.Add(-1)
	if c.waiting.Add(1) <= maxWaiting {
		select {
		case work = <-c.idle:
		case <-time.After(linger):
		case <-c.ctx.Done():
		}
	}
	return work
}

// Enter makes Wait wait for the caller's Leave, unless the crew has been dismissed.
func (c *Crew) Enter() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.running.Add(1)
	return true
}

// Leave follows a successful Enter.
func (c *Crew) Leave() { c.running.Done() }

// Dismiss ends the context, and refuses further work.
func (c *Crew) Dismiss() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel()
}

// Wait follows Dismiss, and returns when all work has ended.
func (c *Crew) Wait() { c.running.Wait() }
