package replica

import (
	"errors"
	"sync/atomic"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
)

// progress tells an overloaded group from one without a quorum: it gets other work done.
type progress struct{ read, written atomic.Pointer[time.Time] }

// note seldom allocates, since it runs for every request.
func note(last *atomic.Pointer[time.Time]) {
	if before := last.Load(); before == nil || time.Since(*before) > time.Millisecond {
		last.Store(new(time.Now()))
	}
}

// lately reports whether work like the job's was done in the second half of its wait.
func (p *progress) lately(job *commit.Job, submitted time.Time) bool {
	within := func(last *time.Time) bool { return last != nil && time.Since(*last) < time.Since(submitted)/2 }
	return within(p.written.Load()) || job.ReadOnly && within(p.read.Load())
}

// ErrOverloaded says that a group has a quorum, and had no time for a request.
func ErrOverloaded(group string) error {
	return api.Errorf(api.ErrUnavailable, "the group %q is overloaded: it serves other requests, and this one's turn did not come in time; send fewer at once, or raise --timeout", group)
}

// explain translates the error of a job that ran out of time.
func (r *Replica) explain(err error, job *commit.Job, submitted time.Time) error {
	switch busy := r.progress.lately(job, submitted); {
	case busy && errors.Is(err, commit.ErrCancelled):
		return ErrOverloaded(r.Group)
	case busy && errors.Is(err, commit.ErrUnknown):
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: the group %q is overloaded, and time ran out during the write", r.Group)
	}
	return translate(err)
}
