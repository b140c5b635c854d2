package locks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/locks/lockpb"
)

const (
	tickEvery = 50 * time.Millisecond
	// commitTimeout is a little less than a call's default, whose advice it gives.
	commitTimeout = 9 * time.Second
	retryEvery    = 200 * time.Millisecond
	// tokenReturnTime is how long a waiter with try gives an idle token to come back.
	tokenReturnTime = 2 * time.Second
)

// lockState is this peer's part in one lock, for as long as somebody here waits for
// it or shares its token. One goroutine makes all its commits.
type lockState struct {
	env  *env
	key  Key
	wake chan struct{}

	// mu guards the rest, and the waiters and rings.
	mu      sync.Mutex
	ended   bool             // its goroutine has finished, so it takes nothing new
	waiters []*waiter        // in the order of their arrival
	rings   map[uint64]*ring // by entry
	leaving map[uint64]bool  // entries to take out of the queue

	// queue is the latest state seen, or nil before the first.
	queue   *pb.Queue
	version uint64
	// since is when the first entry and its beat were first seen as they are.
	since time.Duration
	// stale says that the queue was deleted, before or after that state.
	stale bool
}

// waiter is one call of Acquire.
type waiter struct {
	entry   *pb.Entry // in token mode, the model for an entry that it may create
	try     bool
	arrived time.Duration
	updated chan struct{}

	// queued says that it has been in the queue, and so outwaits a loss of the quorum.
	queued bool
	// suspect is the beat that a try is watching, because it looked overdue.
	suspect *uint64
	ahead   int
	lease   *kithv1.Lease
	err     error
}

// txnPlan is one transaction that a lockState wants.
type txnPlan struct {
	self   peer.ID
	remove []uint64
	// evict is removed if it is still first, under this beat.
	evict, evictBeat uint64
	// entries are put in the queue. One of them that is first claims the lock.
	entries []*pb.Entry
	// tries are those of the entries that stay out of the queue behind a live holder.
	tries []*pb.Entry
	// creating is put in the queue only if the last entry is not a token that can be joined.
	creating *ring
	unusable []uint64
	// renew is the first fence of a token that is here.
	renew uint64
}

func (p *txnPlan) apply(r *record) {
	for _, id := range p.remove {
		r.remove(id)
	}
	if p.evict != 0 && front(r.queue).GetId() == p.evict && r.queue.Beat == p.evictBeat {
		r.remove(p.evict)
	}
	for _, entry := range p.entries {
		if !slices.Contains(p.tries, entry) || !looksLive(r.queue, r.clock.Now()) || front(r.queue).Token {
			r.add(entry)
		}
	}
	if last := lastToken(r.queue); p.creating != nil && (last == nil || slices.Contains(p.unusable, last.Id)) {
		r.add(p.creating.entry)
	}
	if p.beats(r) {
		r.beat(p.self)
	}
}

// looksLive reports whether the first entry's lease is running, by the wall clock.
func looksLive(queue *pb.Queue, now time.Time) bool {
	return front(queue) != nil && now.Sub(time.UnixMilli(queue.BeatMillis)).Abs() <= ttlOf(front(queue))
}

// beats reports whether the plan claims or renews the first entry.
func (p *txnPlan) beats(r *record) bool {
	first := front(r.queue).GetId()
	return slices.ContainsFunc(p.entries, func(own *pb.Entry) bool { return own.Id == first }) ||
		p.creating != nil && p.creating.entry.Id == first || p.renew != 0 && r.holds(p.renew)
}

// change calls fn under the mutex and wakes the goroutine, unless that has ended.
func (st *lockState) change(fn func(*lockState)) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.ended {
		return false
	}
	fn(st)
	run.Wake(st.wake)
	return true
}

func (st *lockState) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	follow := sync.OnceFunc(func() { following.Go(func() { st.follow(ctx) }) })
	tick := time.NewTicker(tickEvery)
	defer tick.Stop()
	for ctx.Err() == nil {
		st.mu.Lock()
		p, needed := st.nextTxn(st.env.now())
		over := !needed && len(st.waiters)+len(st.rings) == 0
		st.ended = over
		st.mu.Unlock()
		switch {
		case over:
			return
		case needed:
			if !st.commit(ctx, p) {
				run.Sleep(ctx, retryEvery)
			}
		default:
			follow()
			select {
			case <-st.wake:
			case <-tick.C:
			case <-ctx.Done():
			}
		}
	}
	st.close()
}

func (st *lockState) follow(ctx context.Context) {
	for range run.Tries(ctx, retryEvery, retryEvery) {
		st.env.store.follow(ctx, st.key, func(queue *pb.Queue, version uint64) {
			st.mu.Lock()
			defer st.mu.Unlock()
			if version == 0 {
				st.stale = true
			} else if version > st.version {
				st.see(queue, version)
			}
			run.Wake(st.wake)
		})
	}
}

func (st *lockState) see(queue *pb.Queue, version uint64) {
	if front(queue).GetId() != front(st.queue).GetId() || queue.Beat != st.queue.GetBeat() {
		st.since = st.env.now()
	}
	st.queue, st.version = queue, max(st.version, version)
}

// nextTxn does what needs no commit, and returns the commit that is needed, if any.
func (st *lockState) nextTxn(now time.Duration) (p *txnPlan, needed bool) {
	p = &txnPlan{self: st.env.self}
	needed = st.stepRings(now, p)
	nearest := len(st.queue.GetEntries()) // the best position of anybody here
	for _, w := range slices.Clone(st.waiters) {
		at := position(st.queue, w.entry.Id)
		switch {
		case w.entry.Token:
			nearest = min(nearest, 1)
		case at > 0 && w.try && st.isTaken(now, w):
			st.reject(w, errHeld(st.key))
		default:
			p.entries = append(p.entries, w.entry)
			needed = needed || at <= 0
			if w.try {
				p.tries = append(p.tries, w.entry)
			}
			nearest = min(nearest, max(at, 0))
			if at > 0 && at != w.ahead {
				w.ahead = at
				run.Wake(w.updated)
			}
		}
	}
	if len(st.waiters) > 0 && st.isOverdue(now, nearest) {
		p.evict, p.evictBeat = front(st.queue).Id, st.queue.Beat
	}
	p.remove = slices.Collect(maps.Keys(st.leaving))
	return p, needed || p.evict != 0 || len(p.remove) > 0 || st.stale && len(st.waiters)+len(st.rings) > 0
}

// isOverdue reports whether the first entry may be removed. Those far back in the
// queue leave that to those near the front, for a moment.
func (st *lockState) isOverdue(now time.Duration, nearest int) bool {
	first := front(st.queue)
	if first == nil {
		return false
	}
	if st.queue.Beat == 0 && st.env.dead(peer.ID(first.Peer)) { // it holds nothing yet, so a wrong verdict costs only its turn
		return true
	}
	return now-st.since >= ttlOf(first)+time.Duration(min(max(nearest-1, 0), 20))*tickEvery
}

// isTaken reports whether a waiter with try should give up. Nobody else may be
// there to notice a holder's death, so a lease that looks overdue by the wall clock
// is watched until it is renewed or ends.
func (st *lockState) isTaken(now time.Duration, w *waiter) bool {
	if looksLive(st.queue, st.env.store.clock.Now()) && w.suspect == nil {
		return !front(st.queue).Token || now-w.arrived > tokenReturnTime
	}
	if w.suspect == nil {
		w.suspect = new(st.queue.Beat)
	}
	return st.queue.Beat != 0 && st.queue.Beat != *w.suspect
}

// reject ends a wait without a grant.
func (st *lockState) reject(w *waiter, err error) {
	st.waiters = slices.DeleteFunc(st.waiters, func(other *waiter) bool { return other == w })
	w.err = err
	if !w.entry.Token {
		st.leaving[w.entry.Id] = true
	}
	run.Wake(w.updated)
}

func (st *lockState) grant(w *waiter, fence uint64, ttl, until time.Duration) {
	st.waiters = slices.DeleteFunc(st.waiters, func(other *waiter) bool { return other == w })
	w.lease = st.key.lease(fence, ttl, until-w.arrived)
	run.Wake(w.updated)
}

// commit carries out a plan, and reports whether that worked.
func (st *lockState) commit(ctx context.Context, p *txnPlan) bool {
	st.mu.Lock()
	st.stale = false
	asking, known := slices.Clone(st.waiters), st.version
	st.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	began := st.env.now()
	after, err := st.env.store.update(ctx, st.key, p.apply)
	st.mu.Lock()
	defer st.mu.Unlock()
	if err != nil {
		st.fail(asking, p, err)
		return false
	}
	for _, id := range p.remove {
		delete(st.leaving, id)
	}
	// A commit is never behind what was seen before it, so then the other side of a split has prevailed.
	if st.version == known && len(after.queue.Entries) > 0 {
		st.version = min(st.version, after.queueVersion)
	}
	// The watch may have shown a later state meanwhile. A queue that is gone has no version to compare.
	if after.queueVersion >= st.version || len(after.queue.Entries) == 0 {
		st.stale = st.stale || st.version > after.queueVersion && st.since >= began
		st.see(after.queue, after.queueVersion)
	}
	first := front(after.queue)
	ttl := ttlOf(first)
	fence, _ := after.fences()
	for _, w := range slices.Clone(st.waiters) {
		if !slices.Contains(p.entries, w.entry) {
			continue
		}
		switch at := position(after.queue, w.entry.Id); {
		case at < 0 && w.try:
			st.reject(w, errHeld(st.key))
		case at < 0:
			st.reject(w, errFull(st.key))
		case at == 0 && began+ttl-st.env.now() >= ttl/3: // or else it renews first
			st.grant(w, fence, ttl, began+ttl)
		default:
			w.queued = true
		}
	}
	return st.applyToRings(p, after, began)
}

// fail passes a commit's error to the waiters that should not retry.
func (st *lockState) fail(asking []*waiter, p *txnPlan, err error) {
	transient := errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknown)
	st.stale = true
	if errors.Is(err, api.ErrUnknown) {
		err = api.Errorf(api.ErrUnavailable, "no quorum of the group %q confirmed the request for the lock in time; see `peer group show`", st.key.group)
	}
	for _, w := range asking {
		if slices.Contains(st.waiters, w) && (!transient || !w.queued || w.try) {
			st.reject(w, err)
		}
	}
	if len(st.waiters) > 0 {
		return
	}
	// Whatever is left in the queue is evicted by the waiters behind it.
	for _, id := range p.remove {
		delete(st.leaving, id)
	}
	maps.DeleteFunc(st.rings, func(_ uint64, r *ring) bool { return r.fence == 0 })
}

// close removes this peer's unused entries, so that others need not wait for them to expire.
func (st *lockState) close() {
	st.mu.Lock()
	for _, w := range slices.Clone(st.waiters) {
		st.reject(w, errClosing)
	}
	for _, r := range st.rings {
		if r.returnable() {
			st.giveBack(r)
		}
	}
	p := &txnPlan{remove: slices.Collect(maps.Keys(st.leaving))}
	st.mu.Unlock()
	if len(p.remove) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = st.env.store.update(ctx, st.key, p.apply) // or they expire
	}
}
