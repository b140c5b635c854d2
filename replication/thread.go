package replication

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/pet"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// threads are the PET threads whose home is this peer.
type threads struct {
	mu      sync.Mutex
	running map[*runningThread]bool
	// usual is how long each operation has lately taken, for its submitter.
	usual map[string]time.Duration
}

type runningThread struct {
	group, requestID string
	stop             context.CancelCauseFunc
}

const (
	maxRunningThreads = 1024
	// commitStagger keeps threads that complete together from colliding.
	commitStagger = 20 * time.Millisecond
	recallEvery   = time.Second
	// peekTimeout is how long a thread waits for its replica, beside the round trips.
	peekTimeout = time.Second
)

var errLostRace = api.Errorf(api.ErrUnknown, "another thread has committed")

func (t *threads) add(thread *runningThread) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running == nil {
		t.running = map[*runningThread]bool{}
	}
	if len(t.running) < maxRunningThreads {
		t.running[thread] = true
	}
	return t.running[thread]
}

func (t *threads) remove(thread *runningThread) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.running, thread)
}

func (t *threads) cancel(group, requestID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for thread := range t.running {
		if thread.group == group && thread.requestID == requestID && requestID != "" {
			thread.stop(errLostRace)
		}
	}
}

func (t *threads) usualTime(op string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.usual[op]
}

func (t *threads) noteTime(op string, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.usual == nil {
		t.usual = map[string]time.Duration{}
	}
	t.usual[op] = cmp.Or(t.usual[op], took)
	t.usual[op] += (took - t.usual[op]) / 4
}

// onThread runs a thread at its home. The caller's going away cancels it, unless
// it is decentralised.
func (s *Service) onThread(ctx context.Context, t *pb.Thread) (*pb.Response, error) {
	ctx = objects.WithComputation(ctx, t.GetComputation())
	txn := t.GetTxn()
	if err := objects.CheckTxn(txn); err != nil {
		return nil, err
	}
	if err := s.client.Operations.CheckCalls(ctx, txn); err != nil {
		return nil, err
	}
	if int(t.Rank) >= len(t.Homes) || t.Rank >= maxThreads || len(t.Homes) > maxThreads || t.Decentralised && txn.RequestId == "" {
		return nil, api.Errorf(api.ErrInvalid, "the thread is malformed")
	}
	deadline, _ := ctx.Deadline()
	limited, release := context.WithDeadline(s.ctx, deadline)
	threadCtx, stop := context.WithCancelCause(objects.WithComputation(limited, objects.ComputationOf(ctx)))
	thread := &runningThread{txn.Group, txn.RequestId, stop}
	if !t.Decentralised {
		defer stop(nil)
	}
	done := make(chan answer, 1)
	started := s.threads.add(thread) && s.start(func(context.Context) {
		defer release()
		defer s.threads.remove(thread)
		res, err := s.runThread(threadCtx, thread, txn, t)
		done <- answer{res: res, err: err}
	})
	if !started {
		s.threads.remove(thread)
		release()
		return nil, busy
	}
	select {
	case a := <-done:
		return a.res, a.err
	case <-ctx.Done():
		return nil, api.Errorf(api.ErrUnknown, "the operation did not finish in time; raise --timeout")
	}
}

func (s *Service) runThread(ctx context.Context, thread *runningThread, txn *kithv1.TxnRequest, t *pb.Thread) (*pb.Response, error) {
	evaluate := func(fresh bool) (*objectpb.Effects, error) {
		defer s.Monitor.BeginTask()()
		s.Logger.Debug("running a thread", "group", txn.Group, "operation", opOf(txn), "rank", t.Rank, "decentralised", t.Decentralised)
		if fresh {
			return s.client.Evaluate(ctx, txn, s.client.Reader(ctx))
		}
		return s.client.Evaluate(ctx, txn, s.oneReplicaReader(ctx, t))
	}
	if !t.Decentralised {
		effects, err := evaluate(t.Fresh)
		return &pb.Response{Effects: effects}, err
	}
	if res := s.recordedReply(ctx, txn); res != nil {
		return res, nil
	}
	s.start(func(context.Context) { s.stopWhenCommitted(ctx, thread) })
	runs := 0
	reply, err := s.client.Retry(ctx, s.client.RequestFor(txn), txn.Group, func() (*objectpb.Effects, error) {
		if runs++; runs > 1 {
			return evaluate(true)
		}
		if !run.Sleep(ctx, micros(t.DelayMicros)) {
			return nil, ctx.Err()
		}
		effects, err := evaluate(false)
		if err == nil && t.DelayMicros == 0 && !run.Sleep(ctx, time.Duration(t.Rank)*commitStagger) {
			err = ctx.Err()
		}
		return effects, err
	})
	if errors.Is(context.Cause(ctx), errLostRace) && err != nil {
		return s.winnersReply(txn)
	}
	if err != nil {
		return nil, err
	}
	s.cancelOtherThreads(txn, wire.IDs[peer.ID](t.Homes))
	return &pb.Response{Result: &objectpb.Result{Reply: reply}}, nil
}

// winnersReply fetches the result, since the home that committed may have died
// before it could tell the submitter.
func (s *Service) winnersReply(txn *kithv1.TxnRequest) (*pb.Response, error) {
	ctx, cancel := context.WithTimeout(s.ctx, cleanupTimeout)
	defer cancel()
	if res := s.recordedReply(ctx, txn); res != nil {
		return res, nil
	}
	return nil, errLostRace
}

// recordedReply returns nil unless the request is known to have committed.
func (s *Service) recordedReply(ctx context.Context, txn *kithv1.TxnRequest) *pb.Response {
	if reply, _ := s.earlierReply(ctx, s.client.RequestFor(txn), txn); reply != nil {
		return &pb.Response{Result: &objectpb.Result{Reply: reply}}
	}
	return nil
}

// stopWhenCommitted covers the case that the winner's word does not arrive.
func (s *Service) stopWhenCommitted(ctx context.Context, thread *runningThread) {
	for run.Sleep(ctx, recallEvery) {
		if reply, _ := s.client.Recall(ctx, thread.group, thread.requestID); reply != nil {
			thread.stop(errLostRace)
		}
	}
}

func (s *Service) cancelOtherThreads(txn *kithv1.TxnRequest, homes []peer.ID) {
	for _, home := range homes {
		if home != s.self {
			s.client.Cluster.Background(func(ctx context.Context) {
				_, _ = s.call(ctx, home, txn.Group, &pb.Request{Body: &pb.Request_Cancel{Cancel: txn.RequestId}})
			})
		}
	}
}

// oneReplicaReader reads each group at one replica, without a quorum or locks.
func (s *Service) oneReplicaReader(ctx context.Context, t *pb.Thread) objects.Reader {
	route := pet.NewRoute(asStrings(wire.IDs[peer.ID](t.Homes)), int(t.Rank))
	return func(group, key string) (*objectpb.Entry, error) {
		config, err := s.locate(ctx, group)
		if err != nil {
			return nil, err
		}
		at := route.Choose(group, asStrings(membersOf(config)), func(id string) bool { return s.alive(peer.ID(id)) })
		limited, cancel := context.WithTimeout(ctx, peekTimeout+6*s.rtt(peer.ID(at)))
		defer cancel()
		res, err := s.call(limited, peer.ID(at), group, &pb.Request{Body: &pb.Request_Peek{Peek: objects.ReadCommand(key)}})
		if entries := res.GetResult().GetEntries(); err == nil && len(entries) == 1 {
			return entries[0], nil
		}
		// The replica has failed, or the object is marked. The commit validates
		// every read, so the thread may as well go on with a quorum's answer.
		return s.client.Reader(ctx)(group, key)
	}
}

func asStrings(ids []peer.ID) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = string(id)
	}
	return texts
}
