package tasks

import (
	"context"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/pb/objectpb"
	"example.com/kith/plugins"
	"example.com/kith/replication/objects"
)

// operationTime bounds one run of an operation.
const operationTime = 7 * 24 * time.Hour

// commandOf returns "" for an operation.
func commandOf(spec *kithv1.TaskSpec) string {
	if spec.GetObject() != "" {
		return ""
	}
	return spec.GetName()
}

// callOf gives all the runs of an operation one request id. So one of them commits,
// and they share a checkpoint.
func callOf(id string, spec *kithv1.TaskSpec) *kithv1.CallRequest {
	return &kithv1.CallRequest{
		Group: spec.Group, Name: spec.Object, Op: spec.Name, Args: []byte(strings.Join(spec.Args, "")), RequestId: "task/" + id,
	}
}

// pinOperation checks an operation, and returns the versions of the plugins that
// all its runs are to use.
func (s *Service) pinOperation(ctx context.Context, spec *kithv1.TaskSpec) ([]byte, error) {
	pin, err := s.cfg.Library.Pin(ctx)
	if err != nil {
		return nil, err
	}
	return pin, s.cfg.Groups.CheckCall(objects.WithComputation(ctx, &objectpb.Computation{Pin: pin}), callOf("", spec))
}

// runOperation makes the result standard output, and what the guest prints standard error.
func (r *run) runOperation(ctx context.Context, claimed record) error {
	ctx, cancel := context.WithTimeout(ctx, operationTime)
	defer cancel()
	ctx = objects.WithComputation(ctx, &objectpb.Computation{Pin: claimed.Plugins})
	ctx = plugins.WithOutput(ctx, guestLog{&r.output})
	result, err := r.cfg.Groups.CallHere(ctx, callOf(r.id, claimed.Task.Spec))
	if r.output.add(stdout, result); len(result) > 0 && result[len(result)-1] != '\n' {
		r.output.add(stdout, []byte("\n")) // as `peer call` prints it
	}
	return err
}

// guestLog drops what would leave no room for the result.
type guestLog struct{ output *output }

func (l guestLog) Write(line []byte) (int, error) {
	if len(l.output.all()[stderr])+len(line) < api.MaxTaskOutputBytes-api.MaxValueBytes {
		l.output.add(stderr, line)
	}
	return len(line), nil
}
