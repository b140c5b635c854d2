package ordered

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/ordered/orderedpb"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

const (
	// choreGap keeps a busy group from waking its chores for every commit.
	choreGap = 20 * time.Millisecond
	// idleLook is how soon an idle group notices a full disk.
	idleLook = 5 * time.Second
	// maxRebuildGap is the longest pause between tries to build the index.
	maxRebuildGap = 5 * time.Second
	// fullPatience is how long writes are refused for want of space before the history gives
	// way. It cannot be had back, and a restart or a large temporary file is over sooner.
	fullPatience = time.Minute
)

// Run does the replica's chores until ctx ends.
func (d *driver) Run(ctx context.Context) {
	chores := []func(context.Context){d.keepIndex, d.keepBounds}
	run.Each(chores, func(_ int, chore func(context.Context)) { chore(ctx) })
}

// keepIndex builds the index, and gets it past rows that the replica lacks.
func (d *driver) keepIndex(ctx context.Context) {
	d.rebuild(ctx)
	for ctx.Err() == nil {
		var pending bool
		var lacking []string
		_ = d.replica.Peek(func(*commit.View) { pending, lacking = d.machine.Pending(), d.machine.Lacking() }) // the loop absorbs after each call
		switch {
		case pending:
		case len(lacking) > 0:
			d.fetchRows(ctx, lacking)
		default:
			select {
			case <-d.indexing:
			case <-ctx.Done():
			}
		}
	}
}

func (d *driver) fetchRows(ctx context.Context, keys []string) {
	if !d.replica.Await(ctx, func(s commit.Status) bool { return s.Readable || s.Enlisted && s.CaughtUp }) {
		return
	}
	if d.replica.Status().Enlisted { // it has its copy, and is soon to serve
		d.rebuild(ctx)
		return
	}
	limited, cancel := context.WithTimeout(ctx, routing.CleanupTimeout)
	defer cancel()
	var found bool
	err := d.quorumRead(limited, func(v *commit.View) {
		for _, key := range keys {
			v.Get(key)
		}
		_, found = v.Get(keys[0])
	})
	switch {
	case err != nil:
		run.Sleep(ctx, choreGap)
	case !found: // it has been pruned
		d.rebuild(ctx)
	}
}

// rebuild returns when it has installed an index, or none is needed any more.
func (d *driver) rebuild(ctx context.Context) {
	for try := range run.Tries(ctx, choreGap, maxRebuildGap) {
		if try > 0 && d.replica.Await(ctx, func(s commit.Status) bool { return s.Readable }) {
			d.repair(ctx)
		}
		var rebuilt *Rebuilt
		err := replica.WithSnapshot(d.store, d.replica.ID, func(disk replica.Disk) (err error) {
			rebuilt, err = d.machine.Rebuild(ctx, disk)
			return err
		})
		if err != nil && !errors.Is(err, ErrIncomplete) && ctx.Err() == nil {
			d.log.Warn("cannot read the rows of an ordered group", "error", err)
		}
		done := false
		_ = d.replica.Peek(func(*commit.View) { // or ctx has ended
			done = err == nil && d.machine.Install(rebuilt) || d.machine.Snapshot() != nil && !d.machine.lacking
		})
		if done {
			return
		}
	}
}

// repair reads the whole log through a quorum, which mends the local copy.
func (d *driver) repair(ctx context.Context) {
	for from, end := headKey, commit.PrefixEnd(rowPrefix); from != ""; {
		limited, cancel := context.WithTimeout(ctx, routing.CleanupTimeout)
		var next string
		err := d.quorumRead(limited, func(v *commit.View) {
			size := 0
			next = v.Scan(from, end, func(_ string, o commit.Object) bool {
				size += len(o.Value) + rowOverhead
				return size < pageBytes
			})
		})
		cancel()
		if err != nil {
			return
		}
		from = next
	}
}

// keepBounds ends leases and keys, and compacts.
func (d *driver) keepBounds(ctx context.Context) {
	// refused says that the end of a lease could not be written, and so neither could a renewal.
	self, refused := d.sequencer.self, false
	for fullSince := time.Now(); run.Sleep(ctx, choreGap); {
		cutOff := !d.replica.Status().Writable
		d.replica.Await(ctx, func(s commit.Status) bool { return s.Writable })
		if cutOff || !d.full() {
			fullSince = time.Now()
		}
		if refused {
			if refused = d.commitUpkeep(ctx, []*pb.Upkeep{{}}) != nil; !refused {
				_ = d.replica.Peek(func(*commit.View) { d.machine.Outage() })
			}
			continue
		}
		var due []*pb.Upkeep
		var wait time.Duration
		duty := Duty{Sequencer: d.Sequencer() == self, Full: time.Since(fullSince) >= fullPatience, Wall: d.wall()}
		_ = d.replica.Peek(func(*commit.View) { due, wait = d.machine.Due(duty) })
		if len(due) > 0 {
			err := d.commitUpkeep(ctx, due)
			refused = due[0].Lease != 0 && (errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknown))
			continue
		}
		select {
		case <-d.upkeep:
		case <-time.After(cmp.Or(min(wait, time.Second), idleLook)): // the quorum or the sequencer may go meanwhile
		case <-ctx.Done():
		}
	}
}

// commitUpkeep returns the error of the first write.
func (d *driver) commitUpkeep(ctx context.Context, due []*pb.Upkeep) (first error) {
	timeout := routing.CleanupTimeout
	if due[0].Lease != 0 && !d.canWrite() { // or it would outwait the outage, and come before the renewal
		timeout = standInAfter
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { // after an outage, no lease is due any more
		d.replica.Await(limited, func(s commit.Status) bool { return !s.Writable })
		cancel()
	})
	run.Each(due, func(i int, upkeep *pb.Upkeep) {
		_, err := d.client.Once(limited, d.replica.Group, UpkeepCommand(upkeep))
		if i == 0 {
			first = err
		}
		if err != nil {
			run.Sleep(limited, time.Second) // it is found due again
		}
	})
	return first
}
