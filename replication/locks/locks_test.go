package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
)

var modes = []api.LockMode{api.LockLease, api.LockToken}

func inEachMode(t *testing.T, test func(*world, api.LockMode)) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(newWorld(t, 1, 4), mode) })
		})
	}
}

// referee fails the test if two clients may both believe that they hold the lock.
type referee struct {
	w      *world
	last   *holder
	until  time.Time
	grants map[int]int
}

func (r *referee) believes(h *holder, until time.Time) {
	r.w.locked(func() {
		now := time.Now()
		if !until.After(now) { // a release, or news that came too late to act on
			if r.last == h {
				r.until = now
			}
			return
		}
		if r.last != h && r.last != nil && (now.Before(r.until) || h.fence.Token <= r.last.fence.Token) {
			r.w.t.Errorf("%v came after %v, which had %v left", h, r.last, r.until.Sub(now))
		}
		if r.last != h {
			r.grants[h.at]++
		}
		r.last, r.until = h, until
	})
}

// takeTurns is a client. While there are faults it also gives up, tries, and goes silent.
func (r *referee) takeTurns(at int, mode api.LockMode) {
	for w := r.w; w.ctx.Err() == nil; run.Sleep(w.ctx, w.upTo(100*time.Millisecond)) {
		timeout := time.Hour
		if w.fails() {
			timeout = w.upTo(ttl)
		}
		ctx, cancel := context.WithTimeout(w.ctx, timeout)
		h, err := w.acquire(ctx, at, mode, w.fails())
		cancel()
		if err != nil {
			continue
		}
		r.believes(h, h.expires)
		for run.Sleep(w.ctx, w.upTo(50*time.Millisecond)); w.upTo(10) == 0 && h.renew() == nil; run.Sleep(w.ctx, ttl/4) {
			r.believes(h, h.expires)
		}
		if !w.fails() {
			r.believes(h, time.Now())
			h.release()
		}
	}
}

func TestOneHolderAtATimeUnderFaultsAndAllServedAfter(t *testing.T) {
	seeds := 18
	if testing.Short() {
		seeds = 6
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const peers = 5
				w := newWorld(t, uint64(seed), peers)
				w.faults = 0.03
				r := &referee{w: w, grants: map[int]int{}}
				for i := range peers + 2 {
					// All leases, all tokens, or both.
					w.running.Go(func() { r.takeTurns(i%peers, modes[[]int{0, 1, i % 2}[seed%3]]) })
				}
				for range 20 {
					time.Sleep(w.upTo(3 * ttl))
					if i := int(w.upTo(peers)); w.upTo(2) == 0 {
						w.boot(i)
					} else {
						w.locked(func() { w.cut[idOf(i)] = len(w.cut) == 0 || !w.cut[idOf(i)] })
					}
				}
				w.locked(func() { w.faults = 0; clear(w.cut) })
				time.Sleep(commitTimeout + 5*ttl)
				w.locked(func() { clear(r.grants) })
				time.Sleep(5 * ttl)
				w.locked(func() {
					if len(r.grants) != peers {
						t.Errorf("after the faults, the grants by peer are %v", r.grants)
					}
				})
			})
		})
	}
}

func TestWaitersAreServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 3)
		first := w.mustAcquire(0, api.LockLease, time.Second)
		var order []int
		var waiters sync.WaitGroup
		for i := range 8 {
			waiters.Go(func() {
				ctx, cancel := context.WithTimeout(w.ctx, []time.Duration{time.Minute, 20 * time.Millisecond}[min(i%4/3, 1)])
				defer cancel()
				if h, err := w.acquire(ctx, i*2%3, api.LockLease, false); err == nil {
					w.locked(func() { order = append(order, i) })
					h.release()
				}
			})
			time.Sleep(50 * time.Millisecond)
		}
		began := time.Now()
		first.release()
		waiters.Wait()
		if !slices.Equal(order, []int{0, 1, 2, 4, 5, 6}) || time.Since(began) > ttl/4 {
			t.Fatalf("served %v in %v; 3 and 7 gave up, and should delay nobody", order, time.Since(began))
		}
		if left := w.snapshot(); len(left) > 0 {
			t.Fatalf("a free lock leaves %v", left)
		}
	})
}

func TestASilentHolderIsSucceededAfterOneLease(t *testing.T) {
	inEachMode(t, func(w *world, mode api.LockMode) {
		for _, crash := range []bool{false, true} {
			silent := w.mustAcquire(0, mode, ttl/4)
			if crash {
				w.boot(0)
			}
			next := w.mustAcquire(1, mode, ttl*5/4)
			if time.Now().Before(silent.expires) || next.fence.Token <= silent.fence.Token || !errors.Is(silent.renew(), api.ErrCondition) {
				w.t.Fatalf("%v follows %v", next, silent)
			}
			silent.release()
			if err := next.renew(); err != nil {
				w.t.Fatalf("after a stale release: %v", err)
			}
			next.release()
		}
	})
}

func TestTryFailsOnlyBehindALiveHolder(t *testing.T) {
	inEachMode(t, func(w *world, mode api.LockMode) {
		try := func(want error) {
			w.t.Helper()
			h, err := w.acquire(w.ctx, 1, mode, true)
			if !errors.Is(err, want) {
				w.t.Fatalf("got %v, want %v", err, want)
			}
			h.release()
		}
		try(nil)
		h := w.mustAcquire(0, mode, ttl/4)
		var renewing sync.WaitGroup
		renewing.Go(func() {
			for i := 0; i < 8 && h.renew() == nil; i++ {
				time.Sleep(ttl / 4)
			}
		})
		try(api.ErrCondition)
		renewing.Wait()
		h.release()
		try(nil) // an idle token comes back

		w.mustAcquire(0, mode, ttl/4)
		w.boot(0)
		time.Sleep(2 * ttl)
		try(nil) // nobody else is there to remove the dead holder
	})
}

func TestOnlyItsOwnerOrAnOperatorEndsALease(t *testing.T) {
	inEachMode(t, func(w *world, mode api.LockMode) {
		operator := w.ctx
		as := func(id string) context.Context {
			return access.WithCaller(operator, access.NewCaller(access.Guest, id, "runner", nil))
		}
		stranger := as("stranger")
		for _, c := range []struct{ owner, ender context.Context }{{as("a"), as("a")}, {as("a"), operator}, {operator, operator}} {
			h, err := w.acquire(c.owner, 0, mode, false)
			if err != nil {
				w.t.Fatal(err)
			}
			fence := h.fence.GetToken()
			for at := range 2 {
				if _, err := w.peer(at).Renew(stranger, testLock, fence); !errors.Is(err, api.ErrCondition) {
					w.t.Errorf("a stranger's renewal at peer %d returned %v", at, err)
				}
				_ = w.peer(at).Release(stranger, testLock, fence)
			}
			if _, err := w.peer(0).Renew(c.owner, testLock, fence); err != nil {
				w.t.Errorf("a stranger has ended the lease: %v", err)
			}
			_ = w.peer(0).Release(c.ender, testLock, fence)
			if h.renew() == nil {
				w.t.Error("the lease has outlived its release")
			}
		}
	})
}

func TestFencesJumpAheadOfARestore(t *testing.T) {
	inEachMode(t, func(w *world, mode api.LockMode) {
		saved := w.mustAcquire(0, mode, ttl/4)
		backup := w.snapshot()
		saved.release()
		w.mustAcquire(1, api.LockToken, ttl/4).release()
		latest := w.mustAcquire(2, api.LockLease, ttl/4)
		w.restore(backup)
		for _, old := range []*holder{saved, latest} {
			if err := old.renew(); !errors.Is(err, api.ErrCondition) {
				w.t.Fatalf("%v was renewed after the restore: %v", old, err)
			}
		}
		if next := w.mustAcquire(3, mode, 3*ttl); next.fence.Token <= latest.fence.Token {
			w.t.Fatalf("%v follows %v", next, latest)
		}
	})
}

func TestATokenPassesWithoutCommitsAndEndsWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const grants = 400
		w := newWorld(t, 1, 8)
		for range grants {
			w.mustAcquire(int(w.upTo(8)), api.LockToken, ttl/4).release()
		}
		w.locked(func() {
			if w.commits > grants/20 || w.messages > 3*grants {
				t.Errorf("%d grants took %d commits and %d messages", grants, w.commits, w.messages)
			}
		})
		time.Sleep(2 * ttl)
		for i := range 8 {
			s := w.peer(i)
			s.mu.Lock()
			if len(s.locks) > 0 {
				t.Errorf("peer %d is still busy with the lock", i)
			}
			s.mu.Unlock()
		}
	})
}

func TestASpentTokenIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, last := newWorld(t, 1, 1), uint64(0)
		for range tokenFences + 2 {
			h := w.mustAcquire(0, api.LockToken, ttl/4)
			h.release()
			if h.fence.Token <= last {
				t.Fatalf("%v follows %d", h, last)
			}
			last = h.fence.Token
		}
	})
}

func TestOnlyALeaseOutlivesARestartOfItsPeer(t *testing.T) {
	inEachMode(t, func(w *world, mode api.LockMode) {
		h := w.mustAcquire(0, mode, ttl/4)
		w.boot(0)
		if err := h.renew(); (err == nil) != (mode == api.LockLease) {
			w.t.Fatalf("the renewal gives %v", err)
		}
	})
}

// The side of a split that prevails has lower versions than a waiter has seen on the other.
func TestAWaiterGoesOnWhenItsSideOfASplitGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 2)
		w.mustAcquire(0, api.LockLease, ttl/4)
		var waiting sync.WaitGroup
		waiting.Go(func() {
			ctx, cancel := context.WithTimeout(w.ctx, 5*ttl)
			defer cancel()
			if _, err := w.acquire(ctx, 1, api.LockLease, false); err != nil {
				t.Errorf("behind a silent holder: %v", err)
			}
		})
		time.Sleep(ttl / 4)
		prevailing := w.snapshot()
		w.restore(prevailing)
		if _, err := w.peer(0).store.update(w.ctx, testLock, func(r *record) { r.beat(idOf(0)) }); err != nil {
			t.Error(err)
		}
		time.Sleep(ttl / 4)
		w.locked(func() {
			w.objects = prevailing
			w.announce()
		})
		waiting.Wait()
	})
}
