package replication

import (
	"context"
	"errors"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// refusal is why a replica did not apply a request that another might.
type refusal pb.Refusal

const (
	noReplica = refusal(pb.Refusal_REFUSAL_NO_REPLICA)
	noQuorum  = refusal(pb.Refusal_REFUSAL_NO_QUORUM)
	diskFull  = refusal(pb.Refusal_REFUSAL_DISK_FULL)
	busy      = refusal(pb.Refusal_REFUSAL_BUSY)
)

func (r refusal) Error() string {
	switch r {
	case noReplica:
		return "it holds no replica of the group"
	case diskFull:
		return "a replica's disk is nearly full"
	case busy:
		return "it is too busy"
	}
	return "it reaches no quorum"
}

// execute runs a command at this replica.
func (r *replica) execute(ctx context.Context, cmd *objectpb.Command) (result *objectpb.Result, err error) {
	if err := r.refuseIfWeak(cmd); err != nil {
		return nil, err
	}
	if err := r.awaitReturnCheck(ctx); err != nil {
		return nil, err
	}
	// Where clocks disagree, things expire late rather than early.
	now := r.s.Monitor.Time.Latest
	if cmd.GetExpire() != nil {
		now = r.s.Monitor.Time.Earliest
	}
	done := make(chan error, 1)
	job := r.s.client.Operations.Job(cmd, now, func(res *objectpb.Result, err error) {
		result = res
		done <- err
	})
	if !job.ReadOnly && !job.Frees {
		if !r.seal.enter() {
			return nil, busy
		}
		defer r.seal.leave()
	}
	if err := r.submit(ctx, job, done); err != nil {
		return nil, err
	}
	return result, nil
}

// submit runs a job whose Done sends to done. It does not wait for a quorum to
// come back, since another replica may have one.
func (r *replica) submit(ctx context.Context, job *commit.Job, done chan error) error {
	ready := func(s *standing) bool { return s.Writable || job.ReadOnly && s.Readable }
	now := r.standing.Load()
	if !ready(now) {
		r.do((*commit.Node).Probe)
		return noQuorum
	}
	r.do(func(n *commit.Node) { n.Submit(job) })
	for ended := ctx.Done(); ; {
		select {
		case err := <-done:
			return translate(err)
		case <-now.replaced:
			if now = r.standing.Load(); !ready(now) {
				r.do(func(n *commit.Node) { n.Withdraw(job) })
			}
		case <-ended:
			ended = nil
			r.do(func(n *commit.Node) { n.Cancel(job) })
		case <-r.stopped:
			if len(done) == 0 { // a job that was submitted has been told
				return noReplica
			}
		}
	}
}

func translate(err error) error {
	switch {
	case errors.Is(err, commit.ErrUnknown):
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: no quorum confirmed the write in time")
	case errors.Is(err, commit.ErrCancelled):
		return noQuorum
	case errors.Is(err, commit.ErrNotMember):
		return noReplica
	case errors.Is(err, commit.ErrDiskFull):
		return diskFull
	case errors.Is(err, commit.ErrBusy):
		return busy
	case errors.Is(err, commit.ErrTooLarge):
		return api.Errorf(api.ErrInvalid, "the transaction is too large, counting the values that it replaces; split it")
	}
	return err
}

// peek runs fn on the replica's own copy, which may be stale.
func (r *replica) peek(fn func(*commit.View)) error {
	var err error
	if _, running := r.ask(func(n *commit.Node) { err = n.Peek(fn) }); !running || err != nil {
		return noReplica
	}
	return nil
}

// callBack runs a method of the node that reports to a callback, and waits for that.
func (r *replica) callBack(ctx context.Context, start func(n *commit.Node, done func(error))) error {
	done := make(chan error, 1)
	r.do(func(n *commit.Node) { start(n, func(err error) { done <- err }) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.stopped:
		return noReplica
	}
}
