package commitsim

import (
	"context"
	"iter"
	"time"
)

// clock runs events in virtual time, and blocking code as coroutines, one at a
// time and in an order that depends only on the seed.
type clock struct {
	now     time.Time
	events  eventQueue
	serial  uint64
	running *process
	all     []*process
}

type event struct {
	at     int64 // Unix nanoseconds
	serial uint64
	fn     func()
}

func (c *clock) after(d time.Duration, fn func()) {
	c.serial++
	c.events.push(event{c.now.UnixNano() + int64(d), c.serial, fn})
}

// runUntil runs events until done, and reports false if the limit comes first.
func (c *clock) runUntil(limit time.Duration, done func() bool) bool {
	end := c.now.Add(limit)
	for !done() {
		if len(c.events) == 0 || c.events[0].at > end.UnixNano() {
			c.now = end
			return false
		}
		e := c.events.pop()
		c.now = time.Unix(0, e.at).UTC()
		e.fn()
	}
	return true
}

// eventQueue is a binary heap. Package heap would allocate for each event, and a run has thousands.
type eventQueue []event

func (e event) before(other event) bool {
	return e.at < other.at || e.at == other.at && e.serial < other.serial
}

func (q *eventQueue) push(e event) {
	*q = append(*q, e)
	heap, i := *q, len(*q)-1
	for ; i > 0 && e.before(heap[(i-1)/2]); i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = e
}

func (q *eventQueue) pop() event {
	heap, size := *q, len(*q)-1
	first, last, i := heap[0], heap[size], 0
	for child := 1; child < size; child = 2*i + 1 {
		if child+1 < size && heap[child+1].before(heap[child]) {
			child++
		}
		if !heap[child].before(last) {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i], *q = last, heap[:size]
	return first
}

// process is blocking code on a host. It dies with the host's boot.
type process struct {
	host   *host
	boot   uint64
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
}

type killed struct{}

func (c *clock) spawn(h *host, fn func()) {
	p := &process{host: h, boot: h.boot}
	p.resume, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if r := recover(); r != nil && r != (killed{}) {
				panic(r)
			}
		}()
		p.yield = yield
		fn()
	})
	c.all = append(c.all, p)
	c.wake(p)
}

// wake lets a process look again at what it waits for.
func (c *clock) wake(p *process) { c.wakeAfter(0, p) }

func (c *clock) wakeAfter(d time.Duration, p *process) {
	p.host.afterInBoot(p.boot, d, func() {
		c.running = p
		p.resume()
		c.running = nil
	})
}

// wait blocks the running process until done, which it checks when woken, or
// until the time limit, if there is one.
func (c *clock) wait(limit time.Time, done func() bool) bool {
	p := c.running
	if !limit.IsZero() && !done() {
		c.wakeAfter(max(limit.Sub(c.now), 0), p)
	}
	for !done() && (limit.IsZero() || c.now.Before(limit)) {
		if !p.yield(struct{}{}) {
			panic(killed{})
		}
	}
	return done()
}

func (c *clock) sleep(d time.Duration) { c.wait(c.now.Add(d), func() bool { return false }) }

// stopAll unwinds the processes that are left. Unwinding may start more.
func (c *clock) stopAll() {
	for i := 0; i < len(c.all); i++ {
		c.all[i].stop()
	}
}

// deadline is a context that ends in virtual time. Its Done never fires: the
// code under test waits only through its Cluster.
type deadline struct {
	context.Context
	clock *clock
	at    time.Time
}

func (c *clock) timeout(d time.Duration) context.Context {
	return deadline{context.Background(), c, c.now.Add(d)}
}

func (d deadline) Deadline() (time.Time, bool) { return d.at, true }

func (d deadline) Err() error {
	if d.clock.now.Before(d.at) {
		return nil
	}
	return context.DeadlineExceeded
}
