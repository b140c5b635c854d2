package tasks

import (
	"context"
	"errors"
	"slices"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
)

var (
	errStreamOver = api.Errorf(api.ErrUnavailable, "the peer is shutting down, or the call's time is up")
	errAllEnded   = errors.New("every task has ended")
)

// named leaves out the records whose ids merely begin with that of another task.
func named(id string, records []record) []record {
	return slices.DeleteFunc(records, func(r record) bool { return inBatch(id) && r.Task.Id != id })
}

func tasksOf(records []record) (tasks []*kithv1.Task) {
	for _, r := range records {
		tasks = append(tasks, r.shown())
	}
	return tasks
}

// List returns a page of the tasks of a batch, or of all if id is empty. next is the
// from of the following page, or empty after the last.
func (s *Service) List(ctx context.Context, id, from string) (page []*kithv1.Task, next string, err error) {
	if id != "" {
		if err := checkID(id); err != nil {
			return nil, "", err
		}
	}
	if caller := access.CallerOf(ctx); caller != nil {
		return s.listVisible(ctx, caller, id, from)
	}
	records, next, err := s.store.page(ctx, id, from)
	records = named(id, records)
	if err == nil && id != "" && len(records) == 0 && next == "" && from == "" {
		err = errNoTask(id)
	}
	s.explainer.explain(ctx, records)
	return tasksOf(records), next, err
}

// Watch sends the changes of a task or a batch until it has ended. It outlasts the loss of the quorum.
func (s *Service) Watch(ctx context.Context, id string, send func(*kithv1.WatchTasksResponse) error) error {
	return s.whileVisible(ctx, id, func(ctx context.Context) error { return s.watch(ctx, id, send) })
}

func (s *Service) watch(ctx context.Context, id string, send func(*kithv1.WatchTasksResponse) error) error {
	for {
		open, seen, listed := map[string]bool{}, false, false
		err := s.store.groups.Follow(ctx, key(recordPrefix+id), func(changed []replication.Object, current bool) error {
			records, err := decodeRecords(changed)
			if err != nil {
				return err
			}
			records = named(id, records)
			for _, object := range changed {
				delete(open, object.Name)
			}
			for _, r := range records {
				seen = true
				if !r.ended() {
					open[recordPrefix+r.Task.Id] = true
				}
			}
			listed = listed || current
			if listed && !seen {
				return errNoTask(id)
			}
			if err := send(&kithv1.WatchTasksResponse{Tasks: tasksOf(records)}); err != nil || !listed || len(open) > 0 {
				return err
			}
			return errAllEnded
		})
		switch {
		case errors.Is(err, errAllEnded):
			return nil
		case !transient(err):
			return err
		case !run.Sleep(ctx, retryEvery):
			return errStreamOver
		}
		if err := send(&kithv1.WatchTasksResponse{CutOff: true}); err != nil {
			return err
		}
	}
}
