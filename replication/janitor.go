package replication

import (
	"context"
	"sync/atomic"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/replication/objects"
)

// janitorEvery is about how late an object's time to live can end.
const janitorEvery = 250 * time.Millisecond

// runJanitor does the group's chores while this is its first live member, and
// rarely otherwise, in case that one cannot. It sends nothing unless there are any.
func (r *replica) runJanitor(context.Context) {
	const standInEvery = 20
	var janitor objects.Janitor
	var tidying atomic.Bool
	awake := time.Now()
	for turn, pause := 1, janitorEvery; run.Sleep(r.ctx, pause); turn++ {
		pause = janitorEvery
		status := r.status()
		if !status.Writable || time.Since(awake) > time.Minute {
			janitor.Interrupt()
		}
		if awake = time.Now(); !status.Writable || r.rank(status) > 0 && turn%standInEvery != 0 {
			continue
		}
		var chores objects.Chores
		janitor.Skew = time.Until(r.s.Monitor.Time.Earliest())
		if r.peek(func(v *commit.View) { chores = janitor.Look(v, r.group, time.Now()) }) != nil {
			return
		}
		if chores.HasAttempts() && !tidying.Swap(true) {
			r.s.start(func(context.Context) {
				defer tidying.Store(false)
				ctx, cancel := context.WithTimeout(r.ctx, cleanupTimeout)
				defer cancel()
				r.s.client.TidyAttempts(ctx, r.group, chores)
			})
		}
		ctx, cancel := context.WithTimeout(r.ctx, stepTimeout)
		if r.s.client.Expire(ctx, r.group, chores) == nil && chores.More {
			pause = time.Millisecond
		}
		cancel()
	}
}
