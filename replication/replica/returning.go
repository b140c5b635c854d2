package replica

import (
	"context"
	"sync"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
)

// ReturnCheck runs a check once after each of a peer's absences, in which a group
// may have been deleted with no word to it. The zero value has checked nothing.
type ReturnCheck struct {
	mu      sync.Mutex
	absence uint64
	done    chan struct{}
}

// Skip counts the check after this absence as made.
func (c *ReturnCheck) Skip(absence uint64) {
	c.Ensure(absence, func(done func()) { done() })
}

// Ensure returns a channel that is closed when the check after this absence has
// ended. It calls start, which must not block, unless that has begun.
func (c *ReturnCheck) Ensure(absence uint64, start func(done func())) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done == nil || c.absence < absence {
		done := make(chan struct{})
		c.absence, c.done = absence, done
		start(func() { close(done) })
	}
	return c.done
}

// awaitReturnCheck holds up a replica's first commands after its peer has started
// or woken, until it has asked whether its group was deleted or replaced meanwhile.
// If the main group does not answer it goes on, and its reconciler keeps asking.
func (r *Replica) awaitReturnCheck(ctx context.Context) error {
	if r.Group == api.MainGroup {
		return nil
	}
	checked := r.returned.Ensure(r.env.Peers.Absences(), func(done func()) {
		if !r.env.Workers.Start(func(context.Context) { defer done(); r.env.hooks.CheckRegistration(r) }) {
			done()
		}
	})
	select {
	case <-checked:
		return nil
	case <-ctx.Done():
		return ErrNoQuorum
	}
}

// Startup is a replica that was loaded from disk, before its loop has begun. It sends
// nothing meanwhile. Only Hooks.Returned may use it.
type Startup struct{ *Replica }

// AwaitMember reports whether a running replica of the group was heard from before ctx ended.
func (r Startup) AwaitMember(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case in := <-r.inbox:
		r.tick()
		r.node.Receive(string(in.from), in.envelope)
		return true
	}
}

// TakeNews lets the node learn what has been queued for it, and returns its status
// then. It reports false if nothing was.
func (r Startup) TakeNews() (commit.Status, bool) {
	if len(r.calls) == 0 {
		return commit.Status{}, false
	}
	r.tick()
	r.drain(nil)
	return r.node.Status(), true
}
