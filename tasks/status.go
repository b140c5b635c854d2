package tasks

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication"
)

var (
	errStreamOver = api.Errorf(api.ErrUnavailable, "the peer is shutting down, or the call's time is up")
	errAllEnded   = errors.New("every task has ended")
)

func tasksOf(records []record) (tasks []*kithv1.Task) {
	for _, r := range records {
		tasks = append(tasks, r.Task)
	}
	return tasks
}

// ListTasks returns a page of tasks, by id.
func (s *Service) ListTasks(ctx context.Context, req *kithv1.ListTasksRequest) (*kithv1.ListTasksResponse, error) {
	if req.GetId() != "" {
		if err := checkID(req.Id); err != nil {
			return nil, err
		}
	}
	records, next, err := s.store.page(ctx, req.GetId(), req.GetPageToken())
	if err == nil && req.GetId() != "" && len(records) == 0 && next == "" && req.GetPageToken() == "" {
		err = errNoTask(req.Id)
	}
	return &kithv1.ListTasksResponse{Tasks: tasksOf(records), NextPageToken: next}, err
}

// WatchTasks outlasts the loss of the quorum.
func (s *Service) WatchTasks(ctx context.Context, req *kithv1.WatchTasksRequest, stream kithv1connect.TaskServiceWatchTasksServerStream) error {
	if err := checkID(req.GetId()); err != nil {
		return err
	}
	for {
		open, seen, listed := map[string]bool{}, false, false
		err := s.cfg.Groups.Follow(ctx, key(recordPrefix+req.Id), func(changed []replication.Object, current bool) error {
			records, err := decodeRecords(changed)
			if err != nil {
				return err
			}
			for _, object := range changed {
				delete(open, object.Name)
			}
			for _, r := range records {
				if seen = true; !r.ended() {
					open[recordPrefix+r.Task.Id] = true
				}
			}
			if listed = listed || current; listed && !seen {
				return errNoTask(req.Id)
			}
			if err := stream.Send(&kithv1.WatchTasksResponse{Tasks: tasksOf(records)}); err != nil || !listed || len(open) > 0 {
				return err
			}
			return errAllEnded
		})
		switch {
		case errors.Is(err, errAllEnded):
			return nil
		case !transient(err):
			return err
		case !pause(ctx, retryEvery):
			return errStreamOver
		}
		if err := stream.Send(&kithv1.WatchTasksResponse{CutOff: true}); err != nil {
			return err
		}
	}
}

// CancelTasks ends a task or a batch, and has its runs stopped.
func (s *Service) CancelTasks(ctx context.Context, req *kithv1.CancelTasksRequest) (*kithv1.CancelTasksResponse, error) {
	if err := checkID(req.GetId()); err != nil {
		return nil, err
	}
	open, err := s.store.open(ctx, req.Id)
	if err != nil {
		return nil, err
	}
	if len(open) == 0 {
		_, err := s.ListTasks(ctx, &kithv1.ListTasksRequest{Id: req.Id})
		return &kithv1.CancelTasksResponse{}, err
	}
	var cancelled atomic.Uint32
	updates, ctx := errgroup.WithContext(ctx)
	updates.SetLimit(parallelism)
	for _, task := range slices.Backward(open) { // or those that wait would take the freed slots
		updates.Go(func() error {
			before, _, err := s.store.update(ctx, task.Name, func(r record, _ *replication.Tx) error {
				r.end(kithv1.TaskState_TASK_STATE_CANCELLED, 1, "it was cancelled", time.Now())
				return nil
			})
			if err == nil && !before.ended() {
				cancelled.Add(1)
				s.keeper.forget(task.Name)
				s.alert(ctx, before.Runs)
			}
			return err
		})
	}
	if err = updates.Wait(); err != nil && len(open) > 1 {
		err = api.Errorf(api.ErrUnknown, "only %d of %d tasks are certainly cancelled: %v", cancelled.Load(), len(open), err)
	}
	return &kithv1.CancelTasksResponse{Cancelled: cancelled.Load()}, err
}

func (k *keeper) forget(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.jobs, id)
}
