package nodesim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/run"
)

// request is some use of one peer's API.
type request func(context.Context, *client.Client) error

var errNoPeer = api.Errorf(api.ErrUnavailable, "no peer is running")

// client calls step again and again until the work ends, with pauses of about that length.
func (w *world) client(pause time.Duration, step func(r *rand.Rand)) {
	r := rand.New(rand.NewPCG(w.rand.Uint64(), 0))
	w.clients.Go(func() {
		for run.Sleep(w.working, between(r, time.Millisecond, 2*pause)) {
			step(r)
		}
	})
}

// anyPeer returns a running peer that clients may use, or nil.
func (w *world) anyPeer(r *rand.Rand) *process {
	for _, m := range shuffled(r, w.all()) {
		if p := m.process.Load(); p != nil && !m.unused.Load() {
			return p
		}
	}
	return nil
}

// call makes a client's write through any peer, with a short or a long deadline.
func (w *world) call(r *rand.Rand, what string, do request) error {
	err := w.anyPeer(r).call(anyTimeout(r), what, do)
	if err != nil && api.Code(err) == 0 {
		w.failf("%s failed without saying whether it was applied: %v", what, err)
	}
	return err
}

func anyTimeout(r *rand.Rand) time.Duration {
	return pick(r, time.Second, 3*time.Second, 10*time.Second)
}

// call makes a request from the peer's own machine, so a power cut hides its outcome.
func (p *process) call(timeout time.Duration, what string, do request) error {
	if p == nil {
		return errNoPeer
	}
	w, began := p.machine.w, time.Now()
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	err := do(ctx, p.node.Client())
	if p.dead.Load() {
		err = api.Errorf(api.ErrUnknown, "the power failed")
	}
	w.trace("%s: %s, since %s: %v", p.name, what, clock(began), err)
	return err
}

func (m *machine) call(timeout time.Duration, what string, do request) error {
	return m.process.Load().call(timeout, what, do)
}

func isUnknown(err error) bool { return errors.Is(err, api.ErrUnknown) }

// isPassing reports whether a request failed for a reason that may pass.
func isPassing(err error) bool { return isUnknown(err) || errors.Is(err, api.ErrUnavailable) }

// settleTimeout is how long a network without faults may take to do anything.
const settleTimeout = 2 * time.Minute

// eventually repeats try while its error may pass, and returns the last.
func eventually(try func() error) error {
	for deadline := time.Now().Add(settleTimeout); ; time.Sleep(500 * time.Millisecond) {
		if err := try(); !isPassing(err) || time.Now().After(deadline) {
			return err
		}
	}
}

// insist makes a request that is safe to repeat, and has to work.
func (w *world) insist(what string, do request) {
	w.must(what, eventually(func() error { return w.anyPeer(w.rand).call(30*time.Second, what, do) }))
}

// notYet is an error that eventually waits out.
func notYet(format string, args ...any) error {
	return api.Errorf(api.ErrUnavailable, "%s", fmt.Sprintf(format, args...))
}

// span is when something happened.
type span struct{ began, ended time.Time }

func since(began time.Time) span { return span{began, time.Now()} }

func (s span) String() string { return clock(s.began) + "-" + clock(s.ended) }
