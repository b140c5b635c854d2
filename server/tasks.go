package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/tasks"
)

// Tasks serves kith.v1.TaskService and TaskFileService.
func Tasks(service *tasks.Service) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterTaskServiceHandler(s, taskService{service})
		kithv1connect.RegisterTaskFileServiceHandler(s, taskService{service})
	}
}

type taskService struct{ tasks *tasks.Service }

func (s taskService) SubmitTasks(ctx context.Context, req *kithv1.SubmitTasksRequest) (*kithv1.SubmitTasksResponse, error) {
	if err := checkSubmission(req); err != nil {
		return nil, err
	}
	return s.tasks.Submit(ctx, req)
}

func (s taskService) ListTasks(ctx context.Context, req *kithv1.ListTasksRequest) (*kithv1.ListTasksResponse, error) {
	page, next, err := s.tasks.List(ctx, req.Id, req.PageToken)
	return &kithv1.ListTasksResponse{Tasks: page, NextPageToken: next}, err
}

func (s taskService) WatchTasks(ctx context.Context, req *kithv1.WatchTasksRequest, stream kithv1connect.TaskServiceWatchTasksServerStream) error {
	return s.tasks.Watch(ctx, req.Id, stream.Send)
}

func (s taskService) ReadTaskOutput(ctx context.Context, req *kithv1.ReadTaskOutputRequest, stream kithv1connect.TaskServiceReadTaskOutputServerStream) error {
	return s.tasks.ReadOutput(ctx, req.Id, req.Follow, stream.Send)
}

func (s taskService) CancelTasks(ctx context.Context, req *kithv1.CancelTasksRequest) (*kithv1.CancelTasksResponse, error) {
	count, err := s.tasks.Cancel(ctx, req.Id)
	return &kithv1.CancelTasksResponse{Cancelled: count}, err
}

func (s taskService) SaveCheckpoint(ctx context.Context, req *kithv1.SaveCheckpointRequest) (*kithv1.SaveCheckpointResponse, error) {
	if len(req.Data) > api.MaxValueBytes {
		return nil, api.Errorf(api.ErrInvalid, "the checkpoint is larger than the limit of 4 MiB; put the data in an object, and save its name")
	}
	return &kithv1.SaveCheckpointResponse{}, s.tasks.SaveCheckpoint(ctx, req.Run, req.Data)
}

func checkSubmission(req *kithv1.SubmitTasksRequest) error {
	spec, longest, total := req.GetSpec(), 0, 0
	if err := api.CheckName("task", spec.GetName()); err != nil {
		return err
	}
	size := func(args []string) int { return len(strings.Join(args, " ")) }
	for _, arg := range req.Each {
		longest, total = max(longest, len(arg)), total+len(arg)
	}
	hasNUL := func(arg string) bool { return strings.Contains(arg, "\x00") }
	var problem string
	switch {
	case len(req.RequestId) > api.MaxNameBytes:
		problem = "a request id may have at most 1 KiB"
	case spec.Threads > api.MaxTaskThreads:
		problem = fmt.Sprintf("a task may have at most %d threads, not %d", api.MaxTaskThreads, spec.Threads)
	case req.All && (len(req.Each) > 0 || spec.Threads > 1):
		problem = "--all runs one copy on each peer, so it does not go with --each or --threads"
	case len(req.Each) > api.MaxBatchTasks:
		problem = fmt.Sprintf("a batch may have at most 10,000 tasks, not %d", len(req.Each))
	case size(spec.Args)+longest > api.MaxTaskArgsBytes:
		problem = "the arguments of a task exceed the limit of 64 KiB; send the data with --input"
	case size(spec.Args)*len(req.Each)+total > api.MaxBatchBytes:
		problem = "the arguments of the batch exceed the limit of 16 MiB"
	case spec.Object == "" && spec.Group != "":
		problem = "--group names the group of an operation's object, so it needs --object"
	case spec.Object != "" && len(spec.Args)+min(len(req.Each), 1) > 1:
		problem = "an operation takes one argument at most, which with --each is the line"
	case spec.Object == "" && (slices.ContainsFunc(spec.Args, hasNUL) || slices.ContainsFunc(req.Each, hasNUL)):
		problem = "an argument holds a NUL byte, which no command can be given; save a file of lines as UTF-8"
	default:
		return checkFilesAndRetries(req)
	}
	return api.Errorf(api.ErrInvalid, "%s", problem)
}
