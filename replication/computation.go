package replication

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/pet"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	maxThreads = 64
	// Without a number from the caller, threads are added, up to autoThreads,
	// until more could prevent no more than this share of failures.
	autoThreads, tolerance = 5, 0.005
	// bestReliability allows for the failure of a peer that has never failed.
	bestReliability = 0.99
)

// computation is one PET computation, as its submitting peer sees it.
type computation struct {
	s       *Service
	txn     *kithv1.TxnRequest
	request *objects.Request
	homes   []peer.ID
	// stagger is how late a thread must be before the next one starts.
	stagger time.Duration
	// letDown are the homes whose thread has failed, or was overtaken. Later
	// rounds prefer others.
	letDown map[peer.ID]bool
	trace   *Trace // nil unless traces are kept
}

// compute runs a transaction of one call as parallel threads, of which exactly
// one commits. With threads 0 it chooses their number, and starts each only
// when the one before is late.
func (s *Service) compute(ctx context.Context, txn *kithv1.TxnRequest, threads int, decentralised bool) (reply *objectpb.Reply, err error) {
	if decentralised && txn.RequestId == "" {
		txn.RequestId = rand.Text() // the homes exclude each other by it
	}
	c := &computation{s: s, txn: txn, request: s.client.RequestFor(txn), letDown: map[peer.ID]bool{}}
	brief := s.client.Operations.Brief(txn)
	if brief && threads == 0 && !decentralised {
		// Its thread runs within a replica's batch, and at the next replica if late.
		return s.client.Txn(ctx, c.request, txn)
	}
	if !decentralised { // or the homes look, so that handing over waits for no quorum
		if reply, err := s.earlierReply(ctx, c.request, txn); reply != nil || err != nil {
			return reply, err
		}
	}
	if _, err := s.locate(ctx, txn.Group); err != nil {
		return nil, err
	}
	if ctx = objects.WithComputation(ctx, nil); txn.RequestId == "" {
		objects.ComputationOf(ctx).Id = rand.Text()
	}
	found, _ := s.client.Operations.Find(ctx, opOf(txn)) // it has been checked
	if found.Job && threads == 0 && !decentralised {
		threads = 1 // its checkpoints insure it, for less
	}
	c.traceStart()
	defer func() { c.traceEnd(reply, err) }()
	for round := 0; ; round++ {
		if brief && round == 2 && !decentralised { // on a busy object only the batch gets a turn
			return s.client.Txn(ctx, c.request, txn)
		}
		began := time.Now()
		c.plan(threads, decentralised)
		run := c.commitInTurn
		if decentralised {
			run = c.leaveToHomes
		}
		reply, again, err := run(ctx, round > 0)
		if !again {
			return reply, err
		}
		if s.client.BackOff(ctx, time.Since(began), round+1) != nil || nearlyOver(ctx) {
			if found.Job && txn.RequestId != "" {
				err = fmt.Errorf("%w; with --id %q the same call goes on from its last checkpoint", err, txn.RequestId)
			}
			return nil, c.request.Failed(err)
		}
	}
}

// runHere runs a transaction of one call as one thread, on this peer.
func (s *Service) runHere(ctx context.Context, txn *kithv1.TxnRequest) (*objectpb.Reply, error) {
	request := s.client.RequestFor(txn)
	if reply, err := s.earlierReply(ctx, request, txn); reply != nil || err != nil {
		return reply, err
	}
	return s.client.Txn(ctx, request, txn)
}

// nearlyOver reports whether too little time is left to ask a replica anything.
func nearlyOver(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline) < minHedgeDelay
}

// earlierReply spares running a request whose id has a result already.
func (s *Service) earlierReply(ctx context.Context, request *objects.Request, txn *kithv1.TxnRequest) (*objectpb.Reply, error) {
	if txn.RequestId == "" {
		return nil, nil
	}
	if reply, err := s.client.Recall(ctx, txn.Group, txn.RequestId); reply == nil {
		return nil, err
	}
	// Committing nothing returns the receipt, if it is of this same request.
	expired := &objectpb.Reply{Code: api.Code(api.ErrUnknown), Error: "the result under this request id has just expired"}
	return s.client.Commit(ctx, request, txn.Group, &objectpb.Effects{Reply: expired})
}

// plan chooses different homes: the live replicas, which can read their own
// copy, and then the other peers by score.
func (c *computation) plan(threads int, decentralised bool) {
	replicas := c.s.candidates(c.txn.Group, "")
	peers := slices.DeleteFunc(c.s.Monitor.Members(), func(m monitor.Member) bool { return m.State != monitor.Alive })
	class := func(m monitor.Member) int {
		switch {
		case c.letDown[m.ID]:
			return 3
		case decentralised && m.ID == c.s.self: // it is to outlive this peer
			return 2
		case len(c.letDown) > 0 && m.ID == c.s.self: // it is up, and knows the operation
			return -1
		case slices.Contains(replicas, m.ID):
			return 0
		}
		return 1
	}
	slices.SortStableFunc(peers, func(a, b monitor.Member) int {
		return cmp.Or(class(a)-class(b), cmp.Compare(b.ARP.Score, a.ARP.Score))
	})
	if c.stagger = 0; threads == 0 {
		threads = pet.Threads(len(replicas), 1, min(c.s.reliability(replicas), bestReliability), tolerance, autoThreads)
		c.stagger = max(minHedgeDelay, 6*c.s.rtt(replicas[0]), 2*c.s.threads.usualTime(opOf(c.txn)))
	}
	c.homes = nil
	for _, member := range peers[:min(threads, len(peers))] {
		c.homes = append(c.homes, member.ID)
	}
}

func (s *Service) reliability(ids []peer.ID) (mean float64) {
	for _, id := range ids {
		member, _ := s.Monitor.Member(id)
		mean += member.ARP.Reliability / float64(len(ids))
	}
	return mean
}

func opOf(txn *kithv1.TxnRequest) string {
	if len(txn.GetSteps()) == 0 {
		return ""
	}
	return txn.Steps[0].GetCall().GetOp()
}

// fanOut starts threads and collects their answers. Ending it cancels the rest.
type fanOut struct {
	c       *computation
	ctx     context.Context
	cancel  context.CancelFunc
	answers chan answer
	calls   sync.WaitGroup
	started int
}

func (c *computation) fanOut(ctx context.Context) *fanOut {
	f := &fanOut{c: c, answers: make(chan answer, len(c.homes))}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

func (f *fanOut) startNext(thread *pb.Thread) {
	c, home := f.c, f.c.homes[f.started]
	thread.Txn, thread.Homes, thread.Rank = c.txn, wire.Bytes(c.homes), uint32(f.started)
	thread.Computation = objects.ComputationOf(f.ctx)
	f.started++
	c.traceThread(home, "running")
	f.calls.Go(func() {
		// A home that hangs keeps its connection, so only the monitor can tell.
		ctx, giveUp := context.WithCancel(f.ctx)
		defer giveUp()
		defer c.s.Monitor.Watch(func(m monitor.Member) {
			if m.ID == home && m.State == monitor.Dead {
				giveUp()
			}
		})()
		res, err := c.s.call(ctx, home, c.txn.Group, &pb.Request{Body: &pb.Request_Thread{Thread: thread}})
		f.traceAnswer(answer{home, res, err})
		f.answers <- answer{home, res, err}
	})
}

func (f *fanOut) end() {
	f.cancel()
	f.calls.Wait()
}

// commitInTurn runs one round of threads, and tries to commit each as it
// completes. again says that none could, and that a new round might.
func (c *computation) commitInTurn(ctx context.Context, fresh bool) (reply *objectpb.Reply, again bool, err error) {
	f := c.fanOut(ctx)
	defer f.end()
	began, late := time.Now(), time.NewTimer(0)
	defer late.Stop()
	var stale <-chan time.Time
	for answered := 0; answered < len(c.homes); {
		select {
		case <-stale:
			return nil, true, objects.ErrConflict
		case <-late.C:
			if f.started < len(c.homes) {
				c.letDown[c.homes[f.started]] = true // until it completes
				f.startNext(&pb.Thread{Fresh: fresh})
				late.Reset(c.stagger)
			}
		case a := <-f.answers:
			if answered++; a.res.GetEffects() == nil {
				if err = c.threadFailure(a); errors.Is(err, api.ErrNotFound) {
					return nil, false, c.request.Failed(err)
				}
				late.Reset(0)
				continue
			}
			delete(c.letDown, a.from)
			c.s.threads.noteTime(opOf(c.txn), time.Since(began))
			if reply, err = c.s.client.Commit(ctx, c.request, c.txn.Group, a.res.Effects); !errors.Is(err, objects.ErrConflict) {
				if err == nil && reply.GetError() == "" {
					c.traceThread(a.from, "committed")
				}
				return reply, false, err
			}
			if answered == f.started && c.stagger > 0 {
				return nil, true, err
			}
			// The others may have read newer copies, but may also never answer.
			if stale == nil {
				stale = time.After(time.Since(began))
			}
		}
	}
	return nil, true, err
}

func (c *computation) threadFailure(a answer) error {
	if errors.Is(a.err, api.ErrNotFound) {
		return a.err
	}
	return api.Errorf(api.ErrUnavailable, "no thread completed in time; the last failed at %s: %v", c.s.nameOf(a.from), a.err)
}

// leaveToHomes hands every thread to its home at once, and returns the first
// reply. again says that all have failed, and that other homes might not.
func (c *computation) leaveToHomes(ctx context.Context, _ bool) (reply *objectpb.Reply, again bool, err error) {
	f := c.fanOut(ctx)
	defer f.end()
	began := time.Now()
	for rank := range c.homes {
		f.startNext(&pb.Thread{Decentralised: true, DelayMicros: (time.Duration(rank) * c.stagger).Microseconds()})
	}
	for range c.homes {
		a := <-f.answers
		if reply = a.res.GetResult().GetReply(); reply != nil {
			c.s.threads.noteTime(opOf(c.txn), time.Since(began))
			return reply, false, nil
		}
		if errors.Is(a.err, overlay.ErrNoReply) || errors.Is(a.err, api.ErrUnknown) {
			c.request.Doubt()
		}
		c.letDown[a.from], err = true, c.threadFailure(a)
	}
	return nil, !errors.Is(err, api.ErrNotFound), c.request.Failed(err)
}
