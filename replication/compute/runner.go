package compute

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/pet"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Runner runs the threads whose home is this peer.
type Runner struct {
	Peers   *peers.View
	Caller  *routing.Caller
	Locator *routing.Locator
	Client  *objects.Client
	Workers *run.Group
	Logger  *slog.Logger

	mu      sync.Mutex
	running map[*runningThread]bool
}

type runningThread struct {
	group, requestID string
	stop             context.CancelCauseFunc
}

const (
	maxRunningThreads = 1024
	// commitStagger keeps threads that complete together from colliding.
	commitStagger = 20 * time.Millisecond
	// RecallEvery is how often a thread looks whether another has committed.
	RecallEvery = time.Second
	// peekTimeout is how long a thread waits for its replica, beside the round trips.
	peekTimeout = time.Second
)

var errLostRace = api.Errorf(api.ErrUnknown, "another thread has committed")

func (rn *Runner) add(thread *runningThread) bool {
	rn.mu.Lock()
	defer rn.mu.Unlock()
	if rn.running == nil {
		rn.running = map[*runningThread]bool{}
	}
	if len(rn.running) < maxRunningThreads {
		rn.running[thread] = true
	}
	return rn.running[thread]
}

func (rn *Runner) remove(thread *runningThread) {
	rn.mu.Lock()
	defer rn.mu.Unlock()
	delete(rn.running, thread)
}

// Cancel stops the threads of a request that another thread has committed.
func (rn *Runner) Cancel(group, requestID string) {
	rn.mu.Lock()
	defer rn.mu.Unlock()
	for thread := range rn.running {
		if thread.group == group && thread.requestID == requestID && requestID != "" {
			thread.stop(errLostRace)
		}
	}
}

// Run runs a thread at its home. The caller's going away cancels it, unless
// it is decentralised.
func (rn *Runner) Run(ctx context.Context, t *pb.Thread) (*pb.Response, error) {
	ctx = objects.WithComputation(ctx, t.GetComputation())
	txn := t.GetTxn()
	if err := objects.CheckTxn(txn); err != nil {
		return nil, err
	}
	if err := rn.Client.Operations.CheckCalls(ctx, txn); err != nil {
		return nil, err
	}
	if int(t.Rank) >= len(t.Homes) || t.Rank >= MaxThreads || len(t.Homes) > MaxThreads || t.Decentralised && txn.RequestId == "" {
		return nil, api.Errorf(api.ErrInvalid, "the thread is malformed")
	}
	deadline, _ := ctx.Deadline()
	limited, release := context.WithDeadline(rn.Workers.Context(), deadline)
	threadCtx, stop := context.WithCancelCause(objects.WithComputation(limited, objects.ComputationOf(ctx)))
	thread := &runningThread{txn.Group, txn.RequestId, stop}
	if !t.Decentralised {
		defer stop(nil)
	}
	done := make(chan answer, 1)
	started := rn.add(thread) && rn.Workers.Start(func(context.Context) {
		defer release()
		defer rn.remove(thread)
		res, err := rn.runThread(threadCtx, thread, txn, t)
		done <- answer{res: res, err: err}
	})
	if !started {
		rn.remove(thread)
		release()
		return nil, replica.ErrBusy
	}
	select {
	case a := <-done:
		return a.res, a.err
	case <-ctx.Done():
		return nil, api.Errorf(api.ErrUnknown, "the operation did not finish in time; raise --timeout")
	}
}

func (rn *Runner) runThread(ctx context.Context, thread *runningThread, txn *kithv1.TxnRequest, t *pb.Thread) (*pb.Response, error) {
	evaluate := func(fresh bool) (*objectpb.Effects, error) {
		defer rn.Peers.BeginTask()()
		rn.Logger.Debug("running a thread", "group", txn.Group, "operation", opOf(txn), "rank", t.Rank, "decentralised", t.Decentralised)
		if fresh {
			return rn.Client.Evaluate(ctx, txn, rn.Client.Reader(ctx))
		}
		return rn.Client.Evaluate(ctx, txn, rn.oneReplicaReader(ctx, t))
	}
	if !t.Decentralised {
		effects, err := evaluate(t.Fresh)
		return &pb.Response{Effects: effects}, err
	}
	if res := rn.recordedReply(ctx, txn); res != nil {
		return res, nil
	}
	rn.Workers.Start(func(context.Context) { rn.stopWhenCommitted(ctx, thread) })
	runs := 0
	reply, err := rn.Client.Retry(ctx, rn.Client.RequestFor(txn), txn.Group, func() (*objectpb.Effects, error) {
		runs++
		if runs > 1 {
			return evaluate(true)
		}
		if !run.Sleep(ctx, routing.Micros(t.DelayMicros)) {
			return nil, ctx.Err()
		}
		effects, err := evaluate(false)
		if err == nil && t.DelayMicros == 0 && !run.Sleep(ctx, time.Duration(t.Rank)*commitStagger) {
			err = ctx.Err()
		}
		return effects, err
	})
	if errors.Is(context.Cause(ctx), errLostRace) && err != nil {
		return rn.winnersReply(txn)
	}
	if err != nil {
		return nil, err
	}
	rn.cancelOtherThreads(txn, wire.IDs[peer.ID](t.Homes))
	return &pb.Response{Result: &objectpb.Result{Reply: reply}}, nil
}

// winnersReply fetches the result, since the home that committed may have died
// before it could tell the submitter.
func (rn *Runner) winnersReply(txn *kithv1.TxnRequest) (*pb.Response, error) {
	ctx, cancel := context.WithTimeout(rn.Workers.Context(), routing.CleanupTimeout)
	defer cancel()
	if res := rn.recordedReply(ctx, txn); res != nil {
		return res, nil
	}
	return nil, errLostRace
}

// recordedReply returns nil unless the request is known to have committed.
func (rn *Runner) recordedReply(ctx context.Context, txn *kithv1.TxnRequest) *pb.Response {
	if reply, _ := earlierReply(ctx, rn.Client, rn.Client.RequestFor(txn), txn); reply != nil {
		return &pb.Response{Result: &objectpb.Result{Reply: reply}}
	}
	return nil
}

// stopWhenCommitted covers the case that the winner's word does not arrive.
func (rn *Runner) stopWhenCommitted(ctx context.Context, thread *runningThread) {
	for run.Sleep(ctx, RecallEvery) {
		if reply, _ := rn.Client.Recall(ctx, thread.group, thread.requestID); reply != nil {
			thread.stop(errLostRace)
		}
	}
}

func (rn *Runner) cancelOtherThreads(txn *kithv1.TxnRequest, homes []peer.ID) {
	for _, home := range homes {
		if home != rn.Peers.Self {
			rn.Client.Cluster.Background(func(ctx context.Context) {
				_, _ = rn.Caller.Call(ctx, home, txn.Group, &pb.Request{Body: &pb.Request_Cancel{Cancel: txn.RequestId}})
			})
		}
	}
}

// oneReplicaReader reads each group at one replica, without a quorum or locks.
func (rn *Runner) oneReplicaReader(ctx context.Context, t *pb.Thread) objects.Reader {
	route := pet.NewRoute(peers.Strings(wire.IDs[peer.ID](t.Homes)), int(t.Rank))
	return func(group, key string) (*objectpb.Entry, error) {
		config, err := rn.Locator.Locate(ctx, group)
		if err != nil {
			return nil, err
		}
		at := route.Choose(group, peers.Strings(replica.Members(config)), func(id string) bool { return rn.Peers.Alive(peer.ID(id)) })
		limited, cancel := context.WithTimeout(ctx, peekTimeout+6*rn.Peers.RTT(peer.ID(at)))
		defer cancel()
		if entries := rn.Caller.Peek(limited, peer.ID(at), group, key); entries != nil {
			return entries[0], nil
		}
		// The commit validates every read, so the thread may as well go on with a quorum's answer.
		return rn.Client.Reader(ctx)(group, key)
	}
}
