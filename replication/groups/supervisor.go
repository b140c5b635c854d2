package groups

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

// Supervisor looks after each of this peer's replicas. Its methods are replica.Hooks.
type Supervisor struct {
	Peers     *peers.View
	Replicas  *replica.Set
	Routes    *routing.Table
	Liveness  *routing.Liveness
	Caller    *routing.Caller
	Registry  *Registry
	Planner   *Planner
	Inspector *Inspector
	Arbiter   *Arbiter
	Client    *objects.Client
	Workers   *run.Group
	Logger    *slog.Logger
}

// Supervise runs a reconciler and a cleaner for as long as a replica runs.
func (s *Supervisor) Supervise(r *replica.Replica) {
	rc := &reconciler{Supervisor: s, r: r, downSince: map[peer.ID]time.Time{}, avoided: map[peer.ID]time.Time{}}
	s.Workers.Go(rc.run)
	s.Workers.Go(func() { s.runCleaner(r) })
}

// cleanerEvery is about how late an object's time to live can end.
const cleanerEvery = 250 * time.Millisecond

// runCleaner does the group's cleanup while this is its first live member, and
// rarely otherwise, in case that one cannot. It sends nothing unless there are any.
func (s *Supervisor) runCleaner(r *replica.Replica) {
	const standInEvery = 20
	var cleaner objects.Cleaner
	var tidying atomic.Bool
	awake := time.Now()
	for turn, pause := 1, cleanerEvery; run.Sleep(r.Context(), pause); turn++ {
		pause = cleanerEvery
		status := r.Status()
		if !status.Writable || time.Since(awake) > time.Minute {
			cleaner.Interrupt()
		}
		awake = time.Now()
		if !status.Writable || r.Rank(status) > 0 && turn%standInEvery != 0 {
			continue
		}
		var cleanup objects.Cleanup
		cleaner.Skew = time.Until(s.Peers.Time.Earliest())
		if r.Peek(func(v *commit.View) { cleanup = cleaner.Look(v, r.Group, time.Now()) }) != nil {
			return
		}
		if cleanup.HasAttempts() && !tidying.Swap(true) {
			s.Workers.Start(func(context.Context) {
				defer tidying.Store(false)
				ctx, cancel := context.WithTimeout(r.Context(), routing.CleanupTimeout)
				defer cancel()
				s.Client.TidyAttempts(ctx, r.Group, cleanup)
			})
		}
		ctx, cancel := context.WithTimeout(r.Context(), StepTimeout)
		if s.Client.Expire(ctx, r.Group, cleanup) == nil && cleanup.More {
			pause = time.Millisecond
		}
		cancel()
	}
}
