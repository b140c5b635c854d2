package tasks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
)

const (
	// After a start or a death, sweeps follow at growing gaps up to lastSweepGap:
	// a dying peer's commit may land late, and the replicas may be changing.
	firstSweepGap, lastSweepGap = time.Second, 32 * time.Second
	// busySweepGap is how soon a scheduler drops a waiting task that was cancelled elsewhere.
	// A sweep reads all open tasks, so a scheduler with more than busySweepJobs waits longer.
	busySweepGap, busySweepJobs = time.Minute, 1000
)

// adoptOrphans sweeps whenever a task may be without a scheduler. While no peer dies
// and this one keeps nothing, it sends nothing.
func (k *scheduler) adoptOrphans() {
	death := make(chan struct{}, 1)
	defer k.peers.monitor.Watch(func(m monitor.Member) {
		if m.State >= monitor.Dead {
			run.Wake(death)
		}
	})()
	k.awaitFirstSweep(k.ctx)
	ownSweeps := 1 // how many are to look for this peer's own tasks
	busy := time.NewTicker(busySweepGap)
	defer busy.Stop()
	// In another incarnation of the main group, tasks that had ended or were gone may be open.
	renewed, incarnation := k.store.groups.NextIncarnation(), k.store.groups.FirstVersion(api.MainGroup)
	for gap, next := firstSweepGap, time.After(firstSweepGap); ; {
		select {
		case <-death:
			gap = firstSweepGap
		case <-k.resync:
			gap, ownSweeps = firstSweepGap, 4
		case <-renewed:
			before := incarnation
			renewed, incarnation = k.store.groups.NextIncarnation(), k.store.groups.FirstVersion(api.MainGroup)
			if incarnation == before { // it was another group's
				continue
			}
			gap, ownSweeps = firstSweepGap, 4
		case <-next:
		case <-busy.C:
			jobs := k.jobCount()
			busy.Reset(busySweepGap * time.Duration(max(jobs/busySweepJobs, 1)))
			if jobs == 0 {
				continue
			}
			ownSweeps = max(ownSweeps, 1)
		case <-k.ctx.Done():
			return
		}
		if err := k.sweep(ownSweeps > 0); err != nil {
			k.log.Debug("cannot look for tasks without a scheduler", "error", err)
			gap = firstSweepGap
		} else {
			ownSweeps = max(ownSweeps-1, 0)
		}
		next = nil
		if gap <= lastSweepGap {
			next, gap = time.After(gap), 2*gap
		}
	}
}

// awaitFirstSweep keeps the peers of a large network that restarts from all asking the main group at once.
func (k *scheduler) awaitFirstSweep(ctx context.Context) {
	if pause := k.peers.monitor.AwaitRestarts(ctx); pause > 0 && !k.expectsTasks() {
		run.Sleep(ctx, pause)
	}
}

// expectsTasks reports whether this is one of the few peers whose first sweep may find work.
func (k *scheduler) expectsTasks() bool {
	return k.mark.isSet() || slices.Contains(k.store.groups.KnownTraits(api.MainGroup).Members, k.peers.self)
}

func (k *scheduler) jobCount() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.jobs)
}

// sweep keeps the open tasks that this peer submitted and, if it is the replica
// that stands in, those of the peers that are gone. It forgets the jobs that have ended.
func (k *scheduler) sweep(own bool) error {
	standIn, err := k.store.groups.Preferred(k.ctx, api.MainGroup, space)
	if err != nil || standIn != k.peers.self && !own {
		return err
	}
	k.mu.Lock()
	unlisted := maps.Clone(k.jobs)
	k.mu.Unlock()
	open, err := k.store.open(k.ctx)
	if err != nil {
		return err
	}
	var reads errgroup.Group
	reads.SetLimit(parallelism)
	for _, task := range open {
		submitter, known := k.peers.monitor.Member(peer.ID(task.Value))
		orphan := standIn == k.peers.self && (!known || submitter.State >= monitor.Dead)
		if unlisted[task.Name] == nil && (orphan || submitter.ID == k.peers.self) {
			reads.Go(func() error {
				r, err := k.store.read(k.ctx, task.Name)
				if err == nil {
					k.add(r, nil)
				} else if errors.Is(err, api.ErrUnavailable) {
					return err
				}
				return nil
			})
		}
		delete(unlisted, task.Name)
	}
	k.mu.Lock()
	for _, j := range unlisted {
		k.drop(j)
	}
	k.mu.Unlock()
	return reads.Wait()
}
