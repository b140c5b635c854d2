package tasks

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
)

// barLife outlasts the cancelling of a batch, and ends before its id can be used anew.
const barLife = time.Hour

// barKey names the object that keeps the tasks of a cancelled batch from starting.
func barKey(id string) replication.Key { return key(barPrefix + batchOf(id)) }

func inBatch(id string) bool { return len(id) > idLength }

func (r record) cancel() {
	r.end(kithv1.TaskState_TASK_STATE_CANCELLED, 1, errCancelled.Error(), time.Now())
}

// mayCommit reports whether the task is an operation of which some run, even one
// that was lost, may be committing.
func (r record) mayCommit() bool {
	return !r.ended() && commandOf(r.Task.Spec) == "" && r.Task.Runs > 0
}

// Cancel ends a task or a batch, has its runs stopped, and counts the tasks that it ended.
func (s *Service) Cancel(ctx context.Context, id string) (uint32, error) {
	c := &cancellation{store: s.store, peers: s.peers, operations: s.operations, scheduler: s.scheduler}
	err := s.whileVisible(ctx, id, func(ctx context.Context) error {
		err := c.cancelOne(ctx, id)
		if api.Code(err) == api.Code(api.ErrNotFound) && !inBatch(id) {
			return c.cancelBatch(ctx, id)
		}
		return err
	})
	return c.count.Load(), err
}

type cancellation struct {
	store      store
	peers      *peers
	operations *operations
	scheduler  *scheduler
	count      atomic.Uint32
}

func (c *cancellation) cancelOne(ctx context.Context, id string) error {
	before, after, err := c.store.update(ctx, id, func(r record, _ *replication.Tx) error {
		if !r.mayCommit() {
			r.cancel()
		}
		return nil
	})
	if err == nil && !after.ended() {
		after, err = c.cancelOperation(ctx, after.Task)
	}
	if err == nil && !before.ended() {
		if after.Task.State == kithv1.TaskState_TASK_STATE_CANCELLED {
			c.count.Add(1)
		}
		c.scheduler.forget(func(other string) bool { return other == id })
		c.peers.alert(ctx, before.Runs)
	}
	return err
}

// cancelOperation ends one that has committed with its result instead.
func (c *cancellation) cancelOperation(ctx context.Context, task *kithv1.Task) (record, error) {
	barred, err := c.operations.bar(ctx, task)
	if err != nil {
		return record{}, err
	}
	end := func(r record, _ *replication.Tx) { r.cancel() }
	if !barred {
		if end, err = c.operations.endingOf(ctx, task); err != nil {
			return record{}, err
		}
	}
	_, after, err := c.store.update(ctx, task.Id, func(r record, tx *replication.Tx) error {
		if !r.ended() {
			end(r, tx)
		}
		return nil
	})
	if err != nil {
		return after, api.Errorf(api.ErrUnknown, "the operation can change nothing more, but its task may not show that yet: %v", err)
	}
	return after, nil
}

// cancelBatch first bars the batch. After that nothing else can end a task that
// waits, so those need not be read again, and are overwritten many at a time.
func (c *cancellation) cancelBatch(ctx context.Context, id string) error {
	if some, _, err := c.store.groups.Scan(ctx, key(recordPrefix+id), "", 1); err != nil {
		return err
	} else if len(some) == 0 {
		return errNoTask(id)
	}
	if err := c.store.write(ctx, func(tx *replication.Tx) { tx.Put(barKey(id), nil, barLife) }); err != nil {
		return err
	}
	c.scheduler.forgetBatch(id)
	for from := recordPrefix + id; from != ""; {
		records, next, err := c.store.page(ctx, id, from)
		from = next
		if err == nil {
			err = c.cancelBarred(ctx, records)
		}
		if err != nil {
			return api.Errorf(api.ErrUnknown, "only %d tasks of the batch are certainly cancelled: %v", c.count.Load(), err)
		}
	}
	return nil
}

func (c *cancellation) cancelBarred(ctx context.Context, records []record) error {
	var updates errgroup.Group
	updates.SetLimit(parallelism)
	var waiting []record
	for _, r := range records {
		switch {
		case r.ended():
		case len(r.Runs)+len(r.absent()) > 0 || len(r.OnlyOn) > 0 || r.mayCommit(): // it may end by itself
			updates.Go(func() error { return c.cancelOne(ctx, r.Task.Id) })
		default:
			r.cancel()
			waiting = append(waiting, r)
		}
	}
	for part := range slices.Chunk(waiting, perCommit(waiting)) {
		updates.Go(func() error {
			err := c.store.write(ctx, func(tx *replication.Tx) {
				for _, r := range part {
					putRecord(tx, r)
				}
			})
			if err == nil {
				c.count.Add(uint32(len(part)))
			}
			return err
		})
	}
	return updates.Wait()
}

func (k *scheduler) forgetBatch(id string) {
	k.forget(func(other string) bool { return strings.HasPrefix(other, id[:idLength]) })
}

func (k *scheduler) forget(match func(id string) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, j := range k.jobs {
		if match(id) {
			k.drop(j)
		}
	}
}
