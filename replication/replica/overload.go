package replica

import (
	"errors"
	"sync/atomic"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
)

// progress tells an overloaded group from one without a quorum: it gets other work
// done, or its replica is kept busy by running jobs.
type progress struct {
	read, written atomic.Pointer[time.Time]
	running       atomic.Int64 // nanoseconds, in all
}

// moment is when a job began to wait.
type moment struct {
	at      time.Time
	running int64
}

func (p *progress) now() moment { return moment{time.Now(), p.running.Load()} }

func (p *progress) timed(run func(*commit.View)) func(*commit.View) {
	return func(v *commit.View) {
		began := time.Now()
		run(v)
		p.running.Add(int64(time.Since(began)))
	}
}

// note seldom allocates, since it runs for every request.
func note(last *atomic.Pointer[time.Time]) {
	if before := last.Load(); before == nil || time.Since(*before) > time.Millisecond {
		last.Store(new(time.Now()))
	}
}

// wasBusy reports whether work like the job's was done in the second half of its
// wait, or running jobs took a good part of that wait.
func (p *progress) wasBusy(job *commit.Job, since moment) bool {
	waited := time.Since(since.at)
	lately := func(last *time.Time) bool { return last != nil && time.Since(*last) < waited/2 }
	return lately(p.written.Load()) || job.ReadOnly && lately(p.read.Load()) || time.Duration(p.running.Load()-since.running) > waited/4
}

// ErrOverloaded says that a group had no time for a request.
func ErrOverloaded(group string) error {
	return api.Errorf(api.ErrUnavailable, "the group %q is overloaded: it serves other requests, and this one's turn did not come in time; send fewer at once, or raise --timeout", group)
}

// explain translates the error of a job that ran out of time.
func (r *Replica) explain(err error, job *commit.Job, submitted moment) error {
	switch busy := r.progress.wasBusy(job, submitted); {
	case busy && errors.Is(err, commit.ErrCancelled):
		return ErrOverloaded(r.Group)
	case busy && errors.Is(err, commit.ErrUnknown):
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: the group %q is overloaded, and time ran out during the write", r.Group)
	}
	return translate(err)
}
