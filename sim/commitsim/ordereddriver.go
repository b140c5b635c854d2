package commitsim

import (
	"errors"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/ordered"
)

// logDriver is the simulation's driver of one ordered.Machine. It is nil in a strict group.
type logDriver struct {
	r       *replica
	machine *ordered.Machine
	// indexing and keeping say that a chore is under way.
	indexing, keeping, writable bool
	// tried says that it has begun to build an index once. Doing so again needs a quorum.
	tried  bool
	wakeAt time.Time
}

func newLogDriver(r *replica) *logDriver {
	o := r.group.ordered
	if o == nil {
		return nil
	}
	programs := map[string]ordered.Program{logProgram: runLogOp}
	return &logDriver{r: r, machine: ordered.NewMachine(programs, o.tuning, r.host.now, o.w.rand.Uint64)}
}

func (d *logDriver) changed(key string) {
	if d != nil {
		d.machine.Changed(key)
	}
}

func (d *logDriver) opener() objects.OpenLog {
	if d == nil {
		return nil
	}
	return func(v *commit.View, now time.Time, writer []byte) (objects.Log, error) {
		tx, err := d.machine.Open(v, now, writer)
		return tx.Log(), err
	}
}

func (d *logDriver) absorb() {
	_ = d.r.node.Peek(func(v *commit.View) { // the disk does not fail
		if err := d.machine.Absorb(v); err != nil {
			d.r.host.w.failf("%s: %v", d.r.host.name, err)
		}
	})
}

func (d *logDriver) fetch(key string) (o commit.Object, found bool) {
	_ = d.r.node.Peek(func(v *commit.View) { o, found = v.Committed(key) })
	return o, found
}

// later runs fn, and then looks at the chores again, unless the replica has stopped.
func (d *logDriver) later(wait time.Duration, fn func()) {
	d.r.host.after(wait, func() {
		if d.r.log == d && d.r.node != nil {
			fn()
			d.r.step(func(*commit.Node) {})
		}
	})
}

func (d *logDriver) flushed() {
	if d == nil {
		return
	}
	d.absorb()
	if d.machine.Pending() {
		d.later(d.r.host.w.plan.sync, func() {})
	}
	d.keepIndex()
	d.keepBounds()
}

func (d *logDriver) keepIndex() {
	lacking := d.machine.Lacking()
	switch {
	case d.indexing, d.machine.Pending():
	case len(lacking) == 0 && d.machine.Snapshot() == nil && (!d.tried || d.r.node.Status().Readable):
		d.tried = true
		d.indexing = true
		d.rebuild()
	case len(lacking) > 0 && d.r.node.Status().Readable:
		d.indexing = true
		found := false
		d.read(func(v *commit.View) { _, found = v.Get(lacking[0]) }, func(err error) {
			if d.indexing = err == nil && !found; d.indexing {
				d.r.group.ordered.stats.Rebuilds++
				d.rebuild()
			}
		})
	}
}

// rebuild takes its time, and mends the local copy if that is incomplete.
func (d *logDriver) rebuild() {
	w := d.r.host.w
	rebuilt, err := d.machine.Rebuild(w.timeout(time.Hour), d.r.disk)
	d.later(w.syncTime(), func() {
		switch {
		case err == nil && d.machine.Install(rebuilt):
			d.indexing = false
		case err == nil, errors.Is(err, ordered.ErrIncomplete):
			d.repair(objects.LogPrefix)
		default:
			w.failf("%s: %v", d.r.host.name, err)
		}
	})
}

func (d *logDriver) repair(from string) {
	if from == "" || !d.r.node.Status().Readable {
		d.later(100*time.Millisecond, func() { d.indexing = false })
		return
	}
	var next string
	d.read(func(v *commit.View) {
		next = v.Scan(from, commit.PrefixEnd(objects.LogPrefix), func(string, commit.Object) bool { return true })
	}, func(err error) {
		if err != nil {
			next = ""
		}
		d.repair(next)
	})
}

func (d *logDriver) read(run func(*commit.View), done func(error)) {
	job := &commit.Job{Run: run, ReadOnly: true, Done: func(err error) {
		d.later(d.r.host.w.plan.latency, func() { done(err) })
	}}
	d.later(0, func() { d.r.step(func(n *commit.Node) { n.Submit(job) }) })
}

func (d *logDriver) keepBounds() {
	h, g, was := d.r.host, d.r.group, d.writable
	if d.writable = d.r.node.Status().Writable; d.writable && !was {
		d.machine.Outage()
	}
	if d.keeping || !d.writable {
		return
	}
	// Under faults, several may think that they are the sequencer.
	members := g.members()
	sequencer := len(members) > 0 && members[0] == d.r || h.w.faulty && h.w.chance(0.05)
	due, wait := d.machine.Due(ordered.Duty{Sequencer: sequencer, Full: h.space != commit.Roomy, Wall: h.now()})
	if len(due) > 0 {
		d.keeping = true
		h.submit(g, ordered.UpkeepCommand(due[h.w.rand.IntN(len(due))]), requestTimeout, func(call) {
			d.later(20*time.Millisecond, func() { d.keeping = false })
		})
	} else if at := h.now().Add(wait); wait > 0 && (!d.wakeAt.After(h.now()) || at.Before(d.wakeAt)) {
		d.wakeAt = at
		d.later(wait, func() {})
	}
}
