package tasks

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/tasks/allot"
)

// wantLife lets a scheduler repeat a want that has been held for as long as it may.
const wantLife = holdTime + answerTime/2

// wantKey names a scheduler's queue, at a worker.
type wantKey struct {
	scheduler peer.ID
	queueKey
}

// capacity drives a worker's allot.Table.
type capacity struct {
	began time.Time
	freed run.Signal // there may be room for somebody

	mu    sync.Mutex
	table *allot.Table[wantKey]
}

func (c *capacity) now() time.Duration { return time.Since(c.began) }

func (c *capacity) set(slots int, items allot.Items) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.table.SetCapacity(slots, items)
	c.freed.Notify()
}

func (c *capacity) usage() allot.Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.table.Usage(c.now())
}

func (c *capacity) waitsFor(needs allot.Needs) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.table.WaitsFor(c.now(), needs)
}

func (c *capacity) decline(offers ...uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, offer := range offers {
		c.table.Decline(allot.ID(offer))
		c.freed.Notify()
	}
}

// want queues for count runs, and returns when there are offers or ctx ends.
func (c *capacity) want(ctx context.Context, key wantKey, needs allot.Needs, count int) (offers []uint64, err error) {
	c.mu.Lock()
	queued := c.table.Want(key, needs, count, c.now()+wantLife)
	c.mu.Unlock()
	if !queued {
		return nil, api.Errorf(api.ErrUnavailable, "%d submitters are waiting for this peer already", allot.MaxWants)
	}
	if count == 0 {
		c.freed.Notify()
		return nil, nil
	}
	c.await(ctx, func() bool {
		for _, id := range c.table.Offers(c.now(), key) {
			offers = append(offers, uint64(id))
		}
		return len(offers) > 0
	})
	return offers, nil
}

// await calls try, under the lock, whenever there may be room, until it succeeds or ctx ends.
func (c *capacity) await(ctx context.Context, try func() bool) bool {
	for {
		freed, before := c.freed.Next(), c.now()
		c.mu.Lock()
		done := try()
		next := c.table.Next(before, before+holdTime)
		c.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-freed:
		case <-time.After(next - c.now()):
		case <-ctx.Done():
			return false
		}
	}
}

func (c *capacity) book(offer uint64, needs allot.Needs, batch string) (*booking, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, ok := c.table.Book(c.now(), allot.ID(offer), needs, batch)
	return &booking{capacity: c, id: id}, ok
}

// booking is one run's share of the capacity. Only that run's goroutine uses it.
type booking struct {
	capacity *capacity
	id       allot.ID
	items    allot.Items
}

// take waits a short while for the slot and the items.
func (b *booking) take(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, allot.MaxWait)
	defer cancel()
	c := b.capacity
	defer c.freed.Notify() // the run brings a forecast of its end
	return c.await(ctx, func() (ok bool) {
		b.items, ok = c.table.Take(c.now(), b.id)
		return ok
	})
}

// release may be called again.
func (b *booking) release() {
	c := b.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	c.table.Release(c.now(), b.id)
	c.freed.Notify()
}
