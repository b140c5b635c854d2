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
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
	pb "example.com/kith/tasks/taskpb"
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
	result, err := r.callWithRetries(ctx, call)
	if errors.Is(err, api.ErrInvalid) && r.operations.isBarred(ctx, call) {
		return errCancelled
	}
	r.output.add(stdout, asPrinted(result))
	return err
}

// callWithRetries outwaits what keeps the operation's groups from committing, such as
// full disks. Giving the run up helps only if this peer cannot load the operation
// or abandons it, and uses up one of the task's tries.
func (r *activeRun) callWithRetries(ctx context.Context, call *kithv1.TxnRequest) ([]byte, error) {
	for {
		result, err := r.operations.objects.CallHere(ctx, call)
		if !transient(err) || errors.Is(err, types.ErrAbandoned) {
			return result, err
		}
		if !run.Sleep(ctx, recheckEvery) || transient(r.operations.objects.CheckCall(ctx, call)) {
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

// guestLog drops what would leave no room for the result.
type guestLog struct{ output *output }

func (l guestLog) Write(line []byte) (int, error) {
	if len(l.output.all()[stderr])+len(line) < api.MaxTaskOutputBytes-api.MaxValueBytes {
		l.output.add(stderr, line)
	}
	return len(line), nil
}

// operations checks and ends the tasks that are operations on objects.
type operations struct {
	objects Objects
	library *plugins.Library
	store   store
}

// pin checks an operation, and returns the versions of the plugins that
// all its runs are to use.
func (o *operations) pin(ctx context.Context, spec *kithv1.TaskSpec) ([]byte, error) {
	call, err := callOf("", spec)
	if err != nil {
		return nil, err
	}
	pin, err := o.library.Pin(ctx)
	if err != nil {
		return nil, err
	}
	return pin, o.objects.CheckCall(objects.WithComputation(ctx, &objectpb.Computation{Pin: pin}), call)
}

// bar spends an operation's request id on a write that cannot succeed,
// so that no run commits afterwards. It reports false if one came first.
func (o *operations) bar(ctx context.Context, task *kithv1.Task) (bool, error) {
	bar, err := objects.DeleteTxn(&kithv1.DeleteRequest{
		Group: task.Spec.Group, Name: task.Spec.Object, RequestId: requestID(task.Id), IfVersion: new(uint64(math.MaxUint64)),
	})
	if err == nil {
		err = o.objects.Delete(ctx, bar)
	}
	switch {
	case errors.Is(err, api.ErrCondition), errors.Is(err, api.ErrNotFound): // or the group is gone
		return true, nil
	case errors.Is(err, api.ErrInvalid): // the id is taken
		return false, nil
	}
	return false, err
}

// isBarred reports whether a call was refused because bar has used its id.
func (o *operations) isBarred(ctx context.Context, call *kithv1.TxnRequest) bool {
	_, err := o.objects.Result(ctx, call.Group, call.RequestId, false)
	return errors.Is(err, api.ErrCondition)
}

// endingOf returns the change that gives a task the result that its operation has committed.
func (o *operations) endingOf(ctx context.Context, task *kithv1.Task) (func(record, *replication.Tx), error) {
	call, err := callOf(task.Id, task.Spec)
	if err != nil {
		return nil, err
	}
	results, failure := o.objects.Result(ctx, call.Group, call.RequestId, false)
	if transient(failure) {
		return nil, failure
	}
	state := kithv1.TaskState_TASK_STATE_SUCCEEDED
	if failure != nil {
		state = kithv1.TaskState_TASK_STATE_FAILED
	}
	var printed []byte
	for _, result := range results {
		printed = asPrinted(result.Value)
	}
	code, reason := exitStatus(failure, task.Spec)
	return func(r record, tx *replication.Tx) {
		r.end(state, code, reason, time.Now())
		// The output needs a run. A real one would store its own over it when it is stopped.
		r.Runs = []*pb.Run{{Token: call.RequestId}}
		putOutput(tx, r, [2][]byte{stdout: printed})
	}, nil
}
