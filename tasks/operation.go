package tasks

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/plugins"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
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
func callOf(id string, spec *kithv1.TaskSpec) (*kithv1.TxnRequest, error) {
	return objects.CallTxn(&kithv1.CallRequest{
		Group: spec.Group, Name: spec.Object, Op: spec.Name, Args: []byte(strings.Join(spec.Args, "")), RequestId: requestID(id),
	})
}

func requestID(task string) string { return "task/" + task }

// pinOperation checks an operation, and returns the versions of the plugins that
// all its runs are to use.
func (s *Service) pinOperation(ctx context.Context, spec *kithv1.TaskSpec) ([]byte, error) {
	call, err := callOf("", spec)
	if err != nil {
		return nil, err
	}
	pin, err := s.cfg.Library.Pin(ctx)
	if err != nil {
		return nil, err
	}
	return pin, s.cfg.Objects.CheckCall(objects.WithComputation(ctx, &objectpb.Computation{Pin: pin}), call)
}

// runOperation makes the result standard output, and what the guest prints standard error.
func (r *activeRun) runOperation(ctx context.Context, claimed record) error {
	ctx, cancel := context.WithTimeout(ctx, operationTime)
	defer cancel()
	ctx = objects.WithComputation(ctx, &objectpb.Computation{Pin: claimed.Plugins})
	ctx = plugins.WithOutput(ctx, guestLog{&r.output})
	call, err := callOf(r.id, claimed.Task.Spec)
	if err != nil {
		return err
	}
	result, err := r.callPatiently(ctx, call)
	if errors.Is(err, api.ErrInvalid) && r.isBarred(ctx, call) {
		return errCancelled
	}
	r.output.add(stdout, asPrinted(result))
	return err
}

// callPatiently outwaits what keeps the operation's groups from committing, such as
// full disks. Giving the run up helps only if this peer cannot load the operation,
// and uses up one of the task's tries.
func (r *activeRun) callPatiently(ctx context.Context, call *kithv1.TxnRequest) ([]byte, error) {
	for {
		result, err := r.cfg.Objects.CallHere(ctx, call)
		if !transient(err) || !run.Sleep(ctx, recheckEvery) || transient(r.cfg.Objects.CheckCall(ctx, call)) {
			return result, err
		}
	}
}

// asPrinted ends a result's last line, as `peer call` does.
func asPrinted(result []byte) []byte {
	if len(result) > 0 && result[len(result)-1] != '\n' {
		return append(slices.Clip(result), '\n')
	}
	return result
}

var errCancelled = errors.New("it was cancelled")

// barOperation spends an operation's request id on a write that cannot succeed,
// so that no run commits afterwards. It reports false if one came first.
func (s *Service) barOperation(ctx context.Context, task *kithv1.Task) (bool, error) {
	bar, err := objects.DeleteTxn(&kithv1.DeleteRequest{
		Group: task.Spec.Group, Name: task.Spec.Object, RequestId: requestID(task.Id), IfVersion: new(uint64(math.MaxUint64)),
	})
	if err == nil {
		err = s.cfg.Objects.Delete(ctx, bar)
	}
	switch {
	case errors.Is(err, api.ErrCondition), errors.Is(err, api.ErrNotFound): // or the group is gone
		return true, nil
	case errors.Is(err, api.ErrInvalid): // the id is taken
		return false, nil
	}
	return false, err
}

// isBarred reports whether a call was refused because barOperation has its id.
func (s *Service) isBarred(ctx context.Context, call *kithv1.TxnRequest) bool {
	_, err := s.cfg.Objects.Result(ctx, call.Group, call.RequestId, false)
	return errors.Is(err, api.ErrCondition)
}

// guestLog drops what would leave no room for the result.
type guestLog struct{ output *output }

func (l guestLog) Write(line []byte) (int, error) {
	if len(l.output.all()[stderr])+len(line) < api.MaxTaskOutputBytes-api.MaxValueBytes {
		l.output.add(stderr, line)
	}
	return len(line), nil
}
