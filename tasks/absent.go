package tasks

import (
	"slices"
	"time"

	pb "example.com/kith/tasks/taskpb"
)

func hasToken(token string) func(*pb.Run) bool {
	return func(run *pb.Run) bool { return run.Token == token }
}

// absent returns the runs that were struck off for their workers' silence, and may yet come back.
// Any claim ends that, also one by a peer that does not know of them, because it counts a run.
func (r record) absent() []*pb.Run {
	if r.ended() || r.GetAbsentSince() != r.GetTask().GetRuns() {
		return nil
	}
	return r.GetAbsent()
}

// markAbsent is lose, for a run that may be going on.
func (r record) markAbsent(token string, now time.Time) {
	if !r.wants(token) {
		return
	}
	r.Absent, r.AbsentSince = append(r.absent(), r.Runs[r.index(token)]), r.Task.Runs
	r.lose(token, now)
}

func (r record) forgetAbsent(token string) { r.Absent = slices.DeleteFunc(r.Absent, hasToken(token)) }

// rejoin undoes markAbsent, if no successor has begun. Only the run itself may call it:
// nobody else knows that it has not been stopped.
func (r record) rejoin(token string) {
	at := slices.IndexFunc(r.absent(), hasToken(token))
	if at < 0 {
		return
	}
	r.setRuns(append(r.Runs, r.Absent[at])...)
	r.forgetAbsent(token)
	r.Losses -= min(r.Losses, 1)
}

// unclaim takes back the claim of a run that has not begun.
func (r record) unclaim(token string) {
	if r.wants(token) {
		r.setRuns(slices.DeleteFunc(r.Runs, hasToken(token))...)
		r.Task.Runs--
		r.Absent = nil // they may have seen the claim, and stopped
	}
}

// handOn is lose, for a run that a drain has stopped. It does not count against the task.
func (r record) handOn(token string, now time.Time) {
	losses := r.Losses
	r.Losses = 0
	r.resign(token, "its worker is draining", now)
	r.Losses = losses
}
