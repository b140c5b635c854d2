package tasks

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/tasks/taskpb"
)

const (
	// A record keeps its latest maxAttempts, and the last lines of fewer.
	maxAttempts, maxAttemptsWithLines = 128, 16
	maxLastLines, maxLastBytes        = 10, 1 << 10
	// The pause before a retry doubles from the first to the longest.
	firstRetryPause, longestRetryPause = time.Second, 5 * time.Minute
)

// The outcomes of an attempt.
const (
	attemptRunning   = "running"
	attemptSucceeded = "succeeded"
	attemptFailed    = "failed"
	attemptLost      = "lost"
	attemptStopped   = "stopped"
)

// needsUpgradedPeer reports whether a worker of the first release would get a task wrong.
func needsUpgradedPeer(spec *kithv1.TaskSpec) bool {
	return spec.GetRetries() > 0 || len(spec.GetInputs()) > 0 || spec.GetWantsResult()
}

// upgradedAttr is in the offers of every worker but those of the first release.
const upgradedAttr = "files"

// upgradeMark follows the stored name of a task that needsUpgradedPeer. A worker of the
// first release lists no such command, and so cannot claim it, whoever asks it to.
const upgradeMark = " (needs an upgraded peer)"

// stored returns the record as decodeRecord reads it.
func (r record) stored() []byte {
	if !needsUpgradedPeer(r.Task.Spec) {
		return encode(r.Record)
	}
	marked := proto.CloneOf(r.Record)
	marked.Task.Spec.Name += upgradeMark
	return encode(marked)
}

// nextNumber is for a run that has just been counted. One that stepped down has left a gap.
func (r record) nextNumber() uint32 {
	number := r.Task.Runs
	for _, a := range r.shown().Attempts {
		number = max(number, a.Number+1)
	}
	return number
}

func (r record) attemptOf(run *pb.Run, outcome string) *kithv1.TaskAttempt {
	return &kithv1.TaskAttempt{Number: cmp.Or(run.Number, r.Task.Runs), Worker: run.WorkerName, Started: run.Started, Outcome: outcome}
}

// withAttempt replaces the attempt of the same number: a run that seemed lost may return.
func withAttempt(attempts []*kithv1.TaskAttempt, a *kithv1.TaskAttempt) []*kithv1.TaskAttempt {
	attempts = slices.DeleteFunc(slices.Clone(attempts), func(other *kithv1.TaskAttempt) bool { return other.Number == a.Number })
	attempts = append(attempts, a)
	slices.SortFunc(attempts, func(a, b *kithv1.TaskAttempt) int { return cmp.Compare(a.Number, b.Number) })
	return attempts
}

// endAttempt notes how a run has ended, and returns the note.
func (r record) endAttempt(run *pb.Run, outcome, reason string, now time.Time) *kithv1.TaskAttempt {
	a := r.attemptOf(run, outcome)
	a.Error, a.Ended = reason, timestamppb.New(now)
	all := withAttempt(r.Task.Attempts, a)
	r.Task.Attempts = all[max(0, len(all)-maxAttempts):]
	for _, old := range all[:max(0, len(all)-maxAttemptsWithLines)] {
		old.LastLines = ""
	}
	return a
}

// endedAttempt returns the note on a run, or one that is stored nowhere.
func (r record) endedAttempt(run *pb.Run) *kithv1.TaskAttempt {
	a := r.attemptOf(run, "")
	if at := slices.IndexFunc(r.Task.Attempts, func(other *kithv1.TaskAttempt) bool { return other.Number == a.Number }); at >= 0 {
		return r.Task.Attempts[at]
	}
	return a
}

// exit notes the end of a run that has an exit code.
func (r record) exit(run *pb.Run, code int, reason string, now time.Time) {
	outcome := attemptSucceeded
	if code != 0 {
		outcome = attemptFailed
	}
	r.endAttempt(run, outcome, reason, now).ExitCode = int32(code)
}

// runReport is what a worker has to tell of a run.
type runReport struct {
	code              int
	reason, lastLines string
	began, ended      time.Time
}

// report takes a run's end. A failure uses up a retry, if one is left; anything else is
// finish. It reports whether the run's output is the task's.
func (r record) report(token string, end runReport) (counts bool, err error) {
	at := r.index(token)
	if at < 0 {
		return false, errUnwanted
	}
	run := r.Runs[at]
	counts = r.ended() || end.code == 0 || len(r.FailedOn) >= int(r.Task.Spec.Retries)
	if counts {
		err = r.finish(token, end.code, end.reason, end.ended)
	} else {
		r.exit(run, end.code, end.reason, end.ended)
		r.FailedOn, r.Losses = append(r.FailedOn, run.Worker), 0
		r.setRuns(slices.Delete(r.Runs, at, at+1)...)
	}
	noted := r.endedAttempt(run)
	noted.Started, noted.LastLines = timestamppb.New(end.began), end.lastLines // it may have waited for a slot since its claim
	return counts, err
}

// notBefore returns when the pause before a retry ends, or else now. A worker's clock cannot lengthen it.
func (r record) notBefore(now time.Time) time.Time {
	for _, a := range slices.Backward(r.Task.Attempts) {
		if a.Outcome == attemptFailed && len(r.FailedOn) > 0 {
			pause := min(firstRetryPause<<min(len(r.FailedOn)-1, 16), longestRetryPause)
			return now.Add(max(pause-max(now.Sub(a.Ended.AsTime()), 0), 0))
		}
	}
	return now
}

// shown returns the task for a client, with the attempts that are under way.
func (r record) shown() *kithv1.Task {
	if r.ended() || len(r.Runs) == 0 {
		return r.Task
	}
	task := proto.CloneOf(r.Task)
	for _, run := range r.Runs {
		task.Attempts = withAttempt(task.Attempts, r.attemptOf(run, attemptRunning))
	}
	return task
}

// lastLines is the end of what a run has written to either stream.
type lastLines struct {
	mu  sync.Mutex
	end []byte
}

func (l *lastLines) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end = append(l.end, data[max(0, len(data)-maxLastBytes):]...)
	l.end = l.end[max(0, len(l.end)-maxLastBytes):]
	return len(data), nil
}

func (l *lastLines) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := slices.Collect(bytes.Lines(l.end))
	return strings.ToValidUTF8(string(bytes.Join(lines[max(0, len(lines)-maxLastLines):], nil)), "?")
}
