package discovery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/errno"
	"example.com/kith/internal/run"
)

// maxChecks bounds the checks that run at one moment.
const maxChecks = 64

var errUnchecked = errors.New("not checked yet")

// health follows one resource's check. registry.mu guards its state.
type health struct {
	healthState
	checked chan struct{} // closed after the first verdict
	stop    context.CancelFunc
}

type healthState struct {
	problem error
	since   time.Time
	// streak counts the verdicts in a row that contradict the state.
	streak int
}

// record takes a verdict, and reports whether the state has changed. The first always counts.
func (h *healthState) record(c Check, verdict error, now time.Time) (changed bool) {
	first := errors.Is(h.problem, errUnchecked)
	if !first && (verdict == nil) == (h.problem == nil) {
		h.problem, h.streak = verdict, 0
		return false
	}
	needed := cmp.Or(c.Failures, 1)
	if verdict == nil {
		needed = cmp.Or(c.Passes, 1)
	} else if errors.Is(verdict, errTimedOut) {
		needed = cmp.Or(c.Failures, 2)
	}
	h.streak++
	if !first && h.streak < needed {
		return false
	}
	*h = healthState{problem: verdict, since: now}
	return true
}

// watchHealth checks a resource until stop, and lists it while it is healthy.
func (reg *registry) watchHealth(spec Spec) *health {
	ctx, stop := context.WithCancel(reg.ctx)
	h := &health{healthState: healthState{problem: errUnchecked, since: time.Now()}, checked: make(chan struct{}), stop: stop}
	reg.workers.Go(func() {
		reg.checkOnce(ctx, spec, h)
		close(h.checked)
		for run.Sleep(ctx, cmp.Or(spec.Check.Interval, defaultCheckInterval)) {
			reg.checkOnce(ctx, spec, h)
		}
	})
	return h
}

func (reg *registry) checkOnce(ctx context.Context, spec Spec, h *health) {
	if reg.checks.Acquire(ctx, 1) != nil {
		return
	}
	verdict := spec.verdict(ctx)
	reg.checks.Release(1)

	reg.mu.Lock()
	defer reg.mu.Unlock()
	if ctx.Err() != nil {
		return // the resource was replaced or removed
	}
	changed := h.record(spec.Check, verdict, time.Now())
	switch {
	case !changed:
		return
	case verdict == nil:
		reg.log.Info("resource is healthy", "name", spec.Name)
		reg.listing.list(reg.held[spec.Name].Spec)
	default:
		reg.log.Warn("resource is unhealthy", "name", spec.Name, "error", verdict)
		reg.listing.unlist(spec.Name, "")
	}
	reg.listing.flush()
}

// verdict retries during this peer's own shortage of descriptors, which says nothing of the resource.
func (s Spec) verdict(ctx context.Context) error {
	for {
		release, err := descriptors.Process.Await(ctx, descriptors.Check)
		if err != nil {
			return err
		}
		err = s.runCheck(ctx)
		release()
		if !errno.IsOutOfDescriptors(err) || !run.Sleep(ctx, stepInterval) {
			return err
		}
	}
}
