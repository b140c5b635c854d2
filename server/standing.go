package server

import (
	"cmp"
	"context"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/tasks"
	"example.com/kith/tasks/standing"
)

// StandingTasks serves kith.v1.StandingTaskService.
func StandingTasks(service *tasks.Standing) Service {
	return func(s *connect.Server) { kithv1connect.RegisterStandingTaskServiceHandler(s, standingService{service}) }
}

type standingService struct{ standing *tasks.Standing }

func (s standingService) SetStandingTask(ctx context.Context, req *kithv1.SetStandingTaskRequest) (*kithv1.SetStandingTaskResponse, error) {
	if err := cmp.Or(standing.Check(req.Spec), checkSubmission(&kithv1.SubmitTasksRequest{Spec: req.Spec.GetTask()})); err != nil {
		return nil, err
	}
	return s.standing.Set(ctx, req.Spec)
}

func (s standingService) ListStandingTasks(ctx context.Context, req *kithv1.ListStandingTasksRequest) (*kithv1.ListStandingTasksResponse, error) {
	if req.Name != "" {
		if err := api.CheckName("schedule or kept task", req.Name); err != nil {
			return nil, err
		}
	}
	return s.standing.List(ctx, req.Name)
}

func (s standingService) StopStandingTask(ctx context.Context, req *kithv1.StopStandingTaskRequest) (*kithv1.StopStandingTaskResponse, error) {
	if err := api.CheckName("schedule or kept task", req.Name); err != nil {
		return nil, err
	}
	running, err := s.standing.Stop(ctx, req.Name)
	return &kithv1.StopStandingTaskResponse{Running: running}, err
}

// allowSetStanding has the grant checked once. The driver checks it again for as long as it makes tasks.
func allowSetStanding(p *permit, req *kithv1.SetStandingTaskRequest) error {
	if err := p.need(access.Task, "", req.GetSpec().GetTask().GetName()); err != nil {
		return err
	}
	return p.pace(fleetCost)
}
