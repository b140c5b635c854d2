package nodesim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/run"
)

var _ = addWorkload("locks", contendForLock)

const longestTTL = 5 * time.Second

// lock is one that several clients take in turn.
type lock struct {
	w     *world
	group string
	modes []api.LockMode

	mu       sync.Mutex
	holdings []holding
}

// holding lasts for as long as a client is told that it holds the lock.
type holding struct {
	span
	asked time.Time
	peer  string
	fence uint64
}

func (h holding) String() string {
	return fmt.Sprintf("%s with fence %d during %v", h.peer, h.fence, h.span)
}

func contendForLock(w *world) (check func()) {
	l := &lock{w: w, group: pick(w.rand, groups...)}
	l.modes = pick(w.rand, []api.LockMode{api.LockLease}, []api.LockMode{api.LockToken}, []api.LockMode{api.LockLease, api.LockToken})
	w.note("the lock is in %s, in the modes %v", l.group, l.modes)
	for range 3 {
		w.client(time.Second, l.takeTurn)
	}
	return l.check
}

func (l *lock) takeTurn(r *rand.Rand) {
	p, asked := l.w.anyPeer(r), time.Now()
	var lease *client.Lease
	err := p.call(10*time.Second, "lock", func(ctx context.Context, c *client.Client) (err error) {
		lease, err = c.Lock(ctx, "lock", client.InGroup(l.group), client.TTL(pick(r, 2*time.Second, longestTTL)), client.Mode(pick(r, l.modes...)))
		return err
	})
	if lease == nil {
		return
	}
	release := func(ctx context.Context, _ *client.Client) error { return lease.Release(ctx) }
	if err != nil { // the power failed
		_ = p.call(time.Second, "release", release)
		return
	}
	h := holding{span: since(time.Now()), asked: asked, peer: p.name, fence: lease.Token}
	held, stop := context.WithCancel(lease.Context())
	defer stop()
	defer context.AfterFunc(p.ctx, stop)()
	guarded := func(ctx context.Context, c *client.Client) error {
		_, err := c.Call(ctx, "fences", "queue.push", fmt.Append(nil, h.fence), client.InGroup(l.group), client.Guard(lease.Fence))
		return err
	}
	// The write may be late, as that of a holder who was frozen.
	writer, delay := l.w.anyPeer(r), between(r, 0, pick(r, 100*time.Millisecond, 5*time.Second))
	l.w.clients.Go(func() {
		time.Sleep(delay)
		_ = writer.call(3*time.Second, fmt.Sprint("write under fence ", h.fence), guarded)
	})
	run.Sleep(held, between(r, 0, pick(r, 300*time.Millisecond, 4*time.Second)))
	h.ended = time.Now()
	l.w.trace("the lock was held by %v", h)
	l.mu.Lock()
	l.holdings = append(l.holdings, h)
	l.mu.Unlock()
	_ = p.call(3*time.Second, "release", release)
}

func (l *lock) check() {
	w := l.w
	w.insist("take the lock at the end", func(ctx context.Context, c *client.Client) error {
		lease, err := c.Lock(ctx, "lock", client.InGroup(l.group), client.TTL(2*time.Second))
		if err != nil {
			return err
		}
		return lease.Release(ctx)
	})
	slices.SortFunc(l.holdings, func(a, b holding) int { return a.began.Compare(b.began) })
	for i, later := range l.holdings {
		for _, earlier := range l.holdings[:i] {
			// Both sides of a reset grant the lock, and a holder from before it may overlap with a new one.
			// A token passes without a quorum, so one from before goes on until it is next renewed.
			asked := later.asked
			if slices.Contains(l.modes, api.LockToken) {
				asked = asked.Add(-longestTTL)
			}
			twoSides := w.resetDuring(l.group, span{earlier.asked, earlier.ended}, anyReset) &&
				w.resetDuring(l.group, span{asked, later.began}, anyReset)
			switch {
			case later.began.Before(earlier.ended) && !w.resetDuring(l.group, span{earlier.asked, later.ended}, anyReset):
				w.failf("the lock had two holders: %v, and %v", earlier, later)
				return
			case later.fence <= earlier.fence && later.began.After(earlier.began) && !twoSides:
				w.failf("the lock's fence went back: %v, and then %v", earlier, later)
				return
			}
		}
	}
	var highest uint64
	for _, item := range w.readQueue(l.group, "fences") {
		fence, err := strconv.ParseUint(item, 10, 64)
		if err != nil || fence < highest {
			w.failf("a write under the fence %s was applied after one under %d", item, highest)
			return
		}
		highest = fence
	}
}
