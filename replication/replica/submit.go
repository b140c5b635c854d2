package replica

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// Refusal is why a replica did not apply a request that another might.
type Refusal pb.Refusal

// The refusals.
const (
	ErrNoReplica    = Refusal(pb.Refusal_REFUSAL_NO_REPLICA)
	ErrNotSequencer = Refusal(pb.Refusal_REFUSAL_NOT_SEQUENCER)
	ErrNoQuorum     = Refusal(pb.Refusal_REFUSAL_NO_QUORUM)
	ErrDiskFull     = Refusal(pb.Refusal_REFUSAL_DISK_FULL)
	ErrBusy         = Refusal(pb.Refusal_REFUSAL_BUSY)
)

func (r Refusal) Error() string {
	switch r {
	case ErrNoReplica:
		return "it holds no replica of the group"
	case ErrNotSequencer:
		return "another replica takes the group's writes"
	case ErrDiskFull:
		return "a replica's disk is nearly full"
	case ErrBusy:
		return "it is too busy"
	}
	return "it reaches no quorum"
}

// Execute runs a command at this replica.
func (r *Replica) Execute(ctx context.Context, cmd *objectpb.Command) (*objectpb.Result, error) {
	return r.ExecuteOrYield(ctx, cmd, nil)
}

// ExecuteOrYield is Execute that fails with ErrBusy if another replica is in the
// command's way and yields, which must not block, says so.
func (r *Replica) ExecuteOrYield(ctx context.Context, cmd *objectpb.Command, yields func() bool) (*objectpb.Result, error) {
	if err := r.refuseIfWeak(cmd); err != nil {
		return nil, err
	}
	if err := r.awaitReturnCheck(ctx); err != nil {
		return nil, err
	}
	if r.ordering == nil {
		return r.commit(ctx, cmd, nil, yields)
	}
	return r.ordering.Execute(ctx, cmd, r.env.Operations.Writes(cmd), func(ctx context.Context, cmd *objectpb.Command, open objects.OpenLog) (*objectpb.Result, error) {
		return r.commit(ctx, cmd, open, yields)
	})
}

func (r *Replica) commit(ctx context.Context, cmd *objectpb.Command, open objects.OpenLog, yields func() bool) (result *objectpb.Result, err error) {
	// Where clocks disagree, things expire late rather than early.
	now := r.env.Peers.Time.Latest
	if cmd.GetExpire() != nil {
		now = r.env.Peers.Time.Earliest
	}
	done := make(chan error, 1)
	job := r.env.Operations.WithLog(open).Job(cmd, now, func(res *objectpb.Result, err error) {
		result = res
		done <- err
	})
	job.Run, job.Yields = r.progress.timed(job.Run), yields
	if !job.ReadOnly && !job.Frees {
		if !r.seal.enter() {
			return nil, ErrBusy
		}
		defer r.seal.leave()
	}
	began := time.Now()
	err = r.Submit(ctx, job, done)
	if took := time.Since(began); took > slowWrite && !job.ReadOnly {
		r.env.slowWrites.note(r.env.Logger, r.Group, took, job.Timing(), err)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

// Submit runs a job whose Done sends to done. It does not wait for a quorum to
// come back, since another replica may have one.
func (r *Replica) Submit(ctx context.Context, job *commit.Job, done chan error) error {
	ready := func(s *state) bool { return s.Writable || job.ReadOnly && s.Readable }
	now := r.state.Load()
	if !ready(now) {
		r.do((*commit.Node).Probe)
		return ErrNoQuorum
	}
	submitted := r.progress.now()
	r.do(func(n *commit.Node) { n.Submit(job) })
	for ended := ctx.Done(); ; {
		select {
		case err := <-done:
			if err == nil {
				note(&r.progress.read)
			} else if ended == nil && ready(now) {
				return r.explain(err, job, submitted)
			}
			return translate(err)
		case <-now.replaced:
			now = r.state.Load()
			if !ready(now) {
				r.do(func(n *commit.Node) { n.Withdraw(job) })
			}
		case <-ended:
			ended = nil
			r.do(func(n *commit.Node) { n.Cancel(job) })
		case <-r.stopped:
			if len(done) == 0 { // a job that was submitted has been told
				return ErrNoReplica
			}
		}
	}
}

func translate(err error) error {
	switch {
	case errors.Is(err, commit.ErrUnknown):
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: no quorum confirmed the write in time")
	case errors.Is(err, commit.ErrCancelled):
		return ErrNoQuorum
	case errors.Is(err, commit.ErrNotMember):
		return ErrNoReplica
	case errors.Is(err, commit.ErrDiskFull):
		return ErrDiskFull
	case errors.Is(err, commit.ErrBusy), errors.Is(err, commit.ErrYielded):
		return ErrBusy
	case errors.Is(err, commit.ErrTooLarge):
		return api.Errorf(api.ErrInvalid, "the transaction is too large, counting the values that it replaces; split it")
	}
	return err
}

// Peek runs fn on the replica's own copy, which may be stale.
func (r *Replica) Peek(fn func(*commit.View)) error {
	var err error
	if _, running := r.Ask(func(n *commit.Node) { err = n.Peek(fn) }); !running || err != nil {
		return ErrNoReplica
	}
	return nil
}

// CallBack runs a method of the node that reports to a callback, and waits for that.
func (r *Replica) CallBack(ctx context.Context, start func(n *commit.Node, done func(error))) error {
	done := make(chan error, 1)
	r.do(func(n *commit.Node) { start(n, func(err error) { done <- err }) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.stopped:
		return ErrNoReplica
	}
}

// ErrWeak refuses something that a weak group cannot do.
func ErrWeak(group string, consistency api.Consistency, what string) error {
	return api.Errorf(api.ErrInvalid, "the group %q is %s: each peer reads and writes its own copy, so it cannot serve %s, for which a quorum must agree; use a strict group",
		group, consistency, what)
}

// refuseIfWeak keeps everything but its own records out of a weak group's
// replica, by whatever way a command has come.
func (r *Replica) refuseIfWeak(cmd *objectpb.Command) error {
	consistency := ConsistencyOf(r.Status().Config)
	if !consistency.Weak() {
		return nil
	}
	keys := append(slices.Clone(cmd.GetRead().GetKeys()), cmd.GetList().GetStart())
	for _, part := range []*objectpb.Part{cmd.GetCommit().GetPart(), cmd.GetHold().GetPart()} {
		for _, change := range part.GetChanges() {
			keys = append(keys, change.Key)
		}
	}
	if cmd.GetRun() != nil || cmd.GetBegin() != nil || slices.ContainsFunc(keys, func(key []byte) bool {
		return strings.HasPrefix(string(key), objects.UserPrefix) || strings.HasPrefix(string(key), objects.SpacePrefix)
	}) {
		return ErrWeak(r.Group, consistency, "transactions, operations, locks or topics")
	}
	return nil
}

// ReadLocal answers a read from the replica's own copy, which may be stale.
func (r *Replica) ReadLocal(cmd *objectpb.Command) (result *objectpb.Result, err error) {
	if status := r.Status(); !status.CaughtUp && !status.Readable {
		return nil, ErrNoQuorum
	}
	read := &objectpb.Command{Action: &objectpb.Command_Read{Read: cmd.GetRead()}}
	if err := r.refuseIfWeak(read); err != nil {
		return nil, err
	}
	ops := r.env.Operations
	if r.ordering != nil {
		ops = ops.WithLog(r.ordering.Open)
	}
	if err := r.Peek(func(v *commit.View) { result = ops.Apply(v, read, time.Now()) }); err != nil {
		return nil, err
	}
	return result, nil
}
