package tasks

import (
	"context"
	"errors"
	"slices"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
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
	records = named(req.GetId(), records)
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
		err := s.store.groups.Follow(ctx, key(recordPrefix+req.Id), func(changed []replication.Object, current bool) error {
			records, err := decodeRecords(changed)
			if err != nil {
				return err
			}
			records = named(req.Id, records)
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
		case !run.Sleep(ctx, retryEvery):
			return errStreamOver
		}
		if err := stream.Send(&kithv1.WatchTasksResponse{CutOff: true}); err != nil {
			return err
		}
	}
}
