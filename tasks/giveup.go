package tasks

import (
	"context"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
)

// giveUp is store.update for a change that may end a task with no run's result.
// An operation is then barred first, and one that has committed ends with its result.
func (o *operations) giveUp(ctx context.Context, id string, change func(record)) (before, after record, err error) {
	before, after, err = o.store.update(ctx, id, func(r record, _ *replication.Tx) error {
		if r.needsBar(change) == nil {
			change(r)
		}
		return nil
	})
	if err != nil || after.ended() {
		return before, after, err
	}
	// Only the committed run counts: another may have seen a stale record.
	toBar := before.needsBar(change)
	if toBar == nil {
		return before, after, nil
	}
	barred, err := o.bar(ctx, toBar)
	end := func(r record, _ *replication.Tx) {
		change(r)
		r.end(toBar.State, int(toBar.ExitCode), toBar.Error, toBar.Ended.AsTime()) // no run can succeed now
	}
	if err == nil && !barred {
		end, err = o.endingOf(ctx, toBar)
	}
	if err != nil {
		return before, after, err
	}
	return o.store.update(ctx, id, func(r record, tx *replication.Tx) error {
		if !r.ended() {
			end(r, tx)
		}
		return nil
	})
}

// needsBar returns the task as a change would end it, if its operation may still commit.
func (r record) needsBar(change func(record)) *kithv1.Task {
	trial := record{proto.CloneOf(r.Record)}
	change(trial)
	if r.mayCommit() && trial.ended() {
		return trial.Task
	}
	return nil
}
