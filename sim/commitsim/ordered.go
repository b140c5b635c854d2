package commitsim

import (
	"fmt"

	"example.com/kith/replication/ordered"
)

// OrderedStats counts what happened to an ordered group in a run.
type OrderedStats struct {
	Stats
	Revisions, Events, Expiries, Pruned int
	// Rebuilds counts the indexes that were built again because rows had been pruned, and
	// Overtaken the watches that compaction ended.
	Rebuilds, Overtaken, PastReads int
}

// Add adds another run's counts.
func (s *OrderedStats) Add(o OrderedStats) {
	s.Stats.Add(o.Stats)
	*s = OrderedStats{
		s.Stats, s.Revisions + o.Revisions, s.Events + o.Events, s.Expiries + o.Expiries, s.Pruned + o.Pruned,
		s.Rebuilds + o.Rebuilds, s.Overtaken + o.Overtaken, s.PastReads + o.PastReads,
	}
}

// orderedGroup is what a group has beside its replicas if it is ordered.
type orderedGroup struct {
	*group
	stats    OrderedStats
	tuning   ordered.Tuning
	observer *logObserver
	requests []*logRequest
	watchers []*watcher
}

// RunOrdered is Run for one ordered group, with watches, leases and compaction.
func RunOrdered(seed uint64, opts Options) (OrderedStats, error) {
	w := newWorld(seed, opts)
	defer w.stopAll()
	w.plan = w.drawPlan()
	w.plan.oldShare = 0
	oneOf := func(choices ...int) int { return choices[w.rand.IntN(len(choices))] }
	o := &orderedGroup{tuning: ordered.Tuning{
		KeptChanges: oneOf(2, 8, 1000), KeptBytes: int64(oneOf(8, 1000)), RecentBytes: oneOf(1, 1<<20), StepRows: oneOf(3, 1000), PageBytes: oneOf(1, 1<<20),
	}}
	w.tracef("%+v %+v", w.plan, o.tuning)
	w.addHosts(6)
	o.group = w.found("a", w.pick(w.hosts))
	o.observer, o.ordered = newLogObserver(o), o
	founder := o.anyMember().host
	founder.crash() // so that its replica starts as an ordered one
	founder.start()
	w.form(o.group, w.drawMembers())

	w.faulty = true
	o.startClients()
	w.scheduleFault()
	w.run(faultyFor, func() bool { return false })
	w.heal()
	o.checkRecovery()
	o.stats.Stats = w.Stats
	if w.failure != nil {
		return o.stats, fmt.Errorf("seed %d: %w", seed, w.failure)
	}
	return o.stats, nil
}

func (o *orderedGroup) checkRecovery() {
	w := o.w
	w.complete("a write does not commit", func(h *host) bool { return o.send(h, o.newRequest(logOp{Kind: putOp})) })
	w.within(progressLimit, "leases do not expire", func() bool { return len(o.observer.leases) == 0 })
	w.within(progressLimit, "the history is not compacted and pruned", func() bool { return o.observer.withinBounds(o.tuning) })
	w.complete("the keys cannot be read", func(h *host) bool { return o.send(h, o.newRequest(logOp{Kind: readOp})) })
	w.within(progressLimit, "the replicas do not converge and collect their garbage", o.converged)
	w.within(progressLimit, "the group does not fall silent", func() bool { return len(w.events) == 0 })
	o.checkDurable()
	for _, r := range o.members() {
		o.checkIndexes(r)
	}
	if w.failure == nil {
		w.failure = o.checkHistory()
	}
}

// checkIndexes requires that a replica's index, and one that is built from its disk, have
// every event that is not compacted. The watchers must catch up through them.
func (o *orderedGroup) checkIndexes(r *replica) {
	fresh := newLogDriver(r)
	rebuilt, err := fresh.machine.Rebuild(o.w.timeout(requestTimeout), r.disk)
	if err != nil {
		o.w.failf("%s cannot rebuild its index: %v", r.host.name, err)
		return
	}
	fresh.machine.Install(rebuilt)
	for fresh.machine.Pending() {
		fresh.absorb()
	}
	for _, d := range []*logDriver{r.log, fresh} {
		for _, watcher := range append(o.watchers, &watcher{after: o.observer.compacted}) {
			for more := true; more; {
				more = o.poll(watcher, d)
			}
			if watcher.after != o.observer.revision {
				o.w.failf("no progress: a watch at %s stops at revision %d of %d", r.host.name, watcher.after, o.observer.revision)
			}
		}
		o.readPast(d, o.observer.revision)
	}
}
