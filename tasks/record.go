package tasks

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/tasks/taskpb"
)

// maxLosses keeps a task that brings down its workers from working through the fleet.
const maxLosses = 8

var errUnwanted = api.Errorf(api.ErrCondition, "this run is no longer wanted: the task has ended, or has moved to another peer")

// record holds the rules by which a task changes. Each change is safe to repeat.
type record struct{ *pb.Record }

func hasEnded(t *kithv1.Task) bool { return t.GetState() >= kithv1.TaskState_TASK_STATE_SUCCEEDED }

func (r record) ended() bool { return hasEnded(r.GetTask()) }

func (r record) threads() int { return int(max(r.GetTask().GetSpec().GetThreads(), 1)) }

func (r record) index(token string) int {
	return slices.IndexFunc(r.GetRuns(), hasToken(token))
}

// wants reports whether a run may go on.
func (r record) wants(token string) bool { return !r.ended() && r.index(token) >= 0 }

func (r record) setRuns(runs ...*pb.Run) {
	r.Runs, r.Task.Workers = runs, nil
	for _, run := range runs {
		r.Task.Workers = append(r.Task.Workers, run.WorkerName)
	}
	if r.ended() {
		return
	}
	r.Task.State = kithv1.TaskState_TASK_STATE_RUNNING
	if len(runs) == 0 {
		r.Task.State = kithv1.TaskState_TASK_STATE_WAITING
	}
}

// claim lists a run, if the task needs another and has none on that worker.
func (r record) claim(run *pb.Run) error {
	if r.wants(run.Token) {
		return nil
	}
	sameWorker := func(other *pb.Run) bool { return string(other.Worker) == string(run.Worker) }
	if r.ended() || len(r.Runs) >= r.threads() || slices.ContainsFunc(r.Runs, sameWorker) {
		return errUnwanted
	}
	r.Task.Runs++
	run.Number = r.nextNumber()
	r.setRuns(append(r.Runs, run)...)
	return nil
}

// lose removes a run from the record.
func (r record) lose(token string, now time.Time) {
	if !r.wants(token) {
		return
	}
	at := r.index(token)
	r.endAttempt(r.Runs[at], attemptLost, "its worker died, or stopped answering", now)
	r.setRuns(slices.Delete(r.Runs, at, at+1)...)
	r.Losses++
	if r.Losses >= maxLosses && len(r.Runs) == 0 {
		r.end(kithv1.TaskState_TASK_STATE_FAILED, 1, "it lost 8 or more runs with no checkpoint between them, and is not tried again", now)
	}
}

// resign is lose, when the run itself gives up.
func (r record) resign(token, reason string, now time.Time) {
	if !r.wants(token) {
		return
	}
	run := r.Runs[r.index(token)]
	r.lose(token, now)
	r.endedAttempt(run).Error = reason
	if r.ended() {
		r.Task.Error += "; the last said: " + reason
	}
}

// end does nothing to a task that has ended. It keeps one run, for its output.
func (r record) end(state kithv1.TaskState, code int, reason string, now time.Time) {
	if !r.ended() {
		r.Task.State, r.Task.ExitCode, r.Task.Error, r.Task.Ended = state, int32(code), reason, timestamppb.New(now)
		r.Plugins, r.Absent = nil, nil
		for _, run := range r.Runs {
			r.endAttempt(run, attemptStopped, "", now)
		}
		r.setRuns(r.Runs[:min(len(r.Runs), 1)]...)
	}
}

// finish makes a run's result the task's, unless that has ended already. It fails
// unless the run's output is to be kept.
func (r record) finish(token string, code int, reason string, now time.Time) error {
	at := r.index(token)
	if at < 0 {
		return errUnwanted
	}
	state := kithv1.TaskState_TASK_STATE_SUCCEEDED
	if code != 0 {
		state = kithv1.TaskState_TASK_STATE_FAILED
	}
	if !r.ended() {
		r.Runs[0], r.Runs[at] = r.Runs[at], r.Runs[0]
		r.end(state, code, reason, now)
		r.exit(r.Runs[0], code, reason, now)
	}
	return nil
}

// checkpoint reports whether a run's checkpoint is to be kept: a copy that lags
// must not undo the progress of another.
func (r record) checkpoint(token string, number uint64) (keep bool, err error) {
	if !r.wants(token) {
		return false, errUnwanted
	}
	keep = number > r.Task.Checkpoints
	if keep {
		r.Task.Checkpoints, r.Losses = number, 0
	}
	return keep, nil
}
