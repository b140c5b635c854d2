package tasks

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/replication"
)

// awaitUnwanted returns when the run should stop. It goes on waiting while there is no quorum:
// the work may yet count.
func (r *activeRun) awaitUnwanted(ctx context.Context, kept bool) {
	for !kept || !r.draining.Load() {
		select {
		case <-r.recheck:
		case <-time.After(recheckEvery):
		case <-ctx.Done():
			return
		}
		if rec, err := r.current(ctx); err == nil && !rec.wants(r.token) || errors.Is(err, api.ErrNotFound) {
			return
		}
	}
	r.drained.Store(true)
}

// current reads the task's record, and enters the run in it again if it was taken for lost.
func (r *activeRun) current(ctx context.Context) (record, error) {
	rec, err := r.store.read(ctx, r.id)
	if err != nil || !slices.ContainsFunc(rec.absent(), hasToken(r.token)) {
		return rec, err
	}
	_, rec, err = r.store.update(ctx, r.id, func(rec record, _ *replication.Tx) error {
		rec.rejoin(r.token)
		return nil
	})
	if err == nil && rec.wants(r.token) {
		r.log.Info("a run that was taken for lost goes on", "task", r.id)
	}
	return rec, err
}

// stepDown takes a run that has no result out of the record. Should that fail, its scheduler counts it as lost.
func (r *activeRun) stepDown(change func(record)) {
	r.booking.release()
	err := retryTransient(r.ctx, func() error {
		_, _, err := r.store.update(r.ctx, r.id, func(rec record, _ *replication.Tx) error {
			rec.rejoin(r.token)
			change(rec)
			return nil
		})
		return err
	})
	if err != nil {
		r.log.Debug("cannot hand a task back", "task", r.id, "error", err)
	}
}
