package tasks

import (
	"context"
	"slices"
	"strings"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
)

// reopen makes a task that has ended wait again, with all its retries. It keeps its attempts.
func (r record) reopen() {
	r.Task.State, r.Task.ExitCode, r.Task.Error, r.Task.Ended, r.Task.Checkpoints = kithv1.TaskState_TASK_STATE_WAITING, 0, "", nil, 0
	r.FailedOn, r.Losses, r.StdoutBytes, r.StderrBytes = nil, 0, 0, 0
	r.setRuns()
}

func (r record) isRetriedBy(req *kithv1.RetryTasksRequest) bool {
	return r.Task.State == kithv1.TaskState_TASK_STATE_FAILED || req.Cancelled && r.Task.State == kithv1.TaskState_TASK_STATE_CANCELLED
}

// Retry runs the failed tasks of a batch again, under their own ids, and makes this peer their scheduler.
func (s *Service) Retry(ctx context.Context, req *kithv1.RetryTasksRequest) (*kithv1.RetryTasksResponse, error) {
	res := &kithv1.RetryTasksResponse{}
	return res, s.whileVisible(ctx, req.Id, func(ctx context.Context) error {
		records, err := s.store.all(ctx, req.Id)
		records = slices.DeleteFunc(records, func(r record) bool { return !r.isRetriedBy(req) })
		if err != nil || len(records) == 0 {
			return err
		}
		if err := s.checkRetry(ctx, records, req.WantsResult); err != nil {
			return err
		}
		// A job that has just ended here may not have been dropped yet, and a commit may be in doubt.
		defer run.Wake(s.scheduler.resync)
		for part := range slices.Chunk(records, perCommit(records)) {
			reopened, err := s.reopen(ctx, part, req)
			if err != nil && len(res.TaskIds) > 0 {
				return api.Errorf(api.ErrUnknown, "%d of the %d tasks will run again, but perhaps not the others: %v", len(res.TaskIds), len(records), err)
			} else if err != nil {
				return err
			}
			for _, r := range part {
				if slices.Contains(reopened, r.Task.Id) {
					r.reopen()
					s.scheduler.add(r, nil)
					res.TaskIds = append(res.TaskIds, r.Task.Id)
				}
			}
		}
		return nil
	})
}

// checkRetry refuses what Submit would.
func (s *Service) checkRetry(ctx context.Context, records []record, wantsResult bool) error {
	first := records[0]
	switch {
	case commandOf(first.Task.Spec) == "":
		return api.Errorf(api.ErrInvalid, "an operation has one outcome for each id, so it cannot be retried; submit it anew")
	case first.Task.Kept:
		return api.Errorf(api.ErrInvalid, "this is a copy of a kept task, which is restarted without being asked")
	case first.Task.Standing != "":
		return api.Errorf(api.ErrInvalid, "this is a tick of the schedule %q, and a retry could overlap the next; run the command with `peer task run`, or give the schedule --retries", first.Task.Standing)
	}
	for _, r := range records {
		r.Task.Spec.WantsResult = r.Task.Spec.WantsResult || wantsResult
	}
	if _, err := s.peers.matching(ctx, poolKeyOf(first)); err != nil {
		return err
	}
	if err := s.checkRoom(first.Owner, len(records)); err != nil {
		return err
	}
	return s.files.hold(ctx, records)
}

// reopen returns the ids of those records that had not changed meanwhile.
func (s *Service) reopen(ctx context.Context, records []record, req *kithv1.RetryTasksRequest) (ids []string, err error) {
	var keys []replication.Key
	for _, r := range records {
		keys = append(keys, key(recordPrefix+r.Task.Id))
	}
	outcome, err := s.store.groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) (reopened []byte, _ error) {
		tx.Prefetch(keys...)
		for _, k := range keys {
			object, err := tx.Get(k)
			if err != nil {
				return nil, err
			}
			if r, gone := decodeRecord(k.Name, object.Value); gone == nil && r.isRetriedBy(req) {
				r.reopen()
				r.Task.Spec.WantsResult = r.Task.Spec.WantsResult || req.WantsResult
				putRecord(tx, r)
				tx.Put(key(openPrefix+r.Task.Id), []byte(s.peers.self), 0)
				reopened = append(reopened, r.Task.Id+" "...)
			}
		}
		if len(reopened) > 0 {
			tx.Delete(barKey(req.Id))
		}
		return reopened, nil
	}})
	return strings.Fields(string(outcome.Result)), err
}

// all returns the records of a task or a batch.
func (s store) all(ctx context.Context, id string) (all []record, err error) {
	for from := recordPrefix + id; from != ""; {
		var page []record
		if page, from, err = s.page(ctx, id, from); err != nil {
			return nil, err
		}
		all = append(all, named(id, page)...)
	}
	if len(all) == 0 {
		return nil, errNoTask(id)
	}
	return all, nil
}
