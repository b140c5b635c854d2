package server

import (
	"context"
	"fmt"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication/groups"
	"example.com/kith/tasks"
)

// Worker serves kith.v1.WorkerService.
func Worker(service *tasks.Service, inspector *groups.Inspector) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterWorkerServiceHandler(s, workerService{service, inspector})
	}
}

type workerService struct {
	tasks  *tasks.Service
	groups *groups.Inspector
}

func (s workerService) GetWorker(context.Context, *kithv1.GetWorkerRequest) (*kithv1.GetWorkerResponse, error) {
	worker := s.tasks.Worker()
	if worker.Draining && len(worker.Runs) == 0 {
		for _, h := range s.groups.HeldHealth() {
			if h.Margin == 0 {
				worker.Hindrances = append(worker.Hindrances, fmt.Sprintf("the group %q has no replica to spare, and may stop while this peer is off", h.GetName()))
			}
		}
	}
	return &kithv1.GetWorkerResponse{Worker: worker}, nil
}

func (s workerService) Drain(_ context.Context, req *kithv1.DrainRequest) (*kithv1.DrainResponse, error) {
	return &kithv1.DrainResponse{}, s.tasks.Drain(!req.Undo)
}
