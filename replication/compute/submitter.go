// Package compute runs operations as PET computations: parallel threads on
// different peers, of which exactly one commits.
//
// The Submitter plans a computation and commits it. The Runner runs a thread at its
// home, which is the paper's word for the peer that a thread runs on.
package compute

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/pet"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/routing"
)

const (
	// MaxThreads bounds the threads of one computation.
	MaxThreads = 64
	// Without a number from the caller, threads are added, up to autoThreads,
	// until more could prevent no more than this share of failures.
	autoThreads, tolerance = 5, 0.005
	// bestReliability allows for the failure of a peer that has never failed.
	bestReliability = 0.99
)

// Submitter runs the calls that this peer's clients make, as threads on other peers.
type Submitter struct {
	Peers    *peers.View
	Liveness *routing.Liveness
	Caller   *routing.Caller
	Locator  *routing.Locator
	Client   *objects.Client
	Tracer   *Tracer

	durations durations
}

// computation is one PET computation, as its submitting peer sees it.
type computation struct {
	*Submitter
	txn     *kithv1.TxnRequest
	request *objects.Request
	homes   []peer.ID
	// stagger is how late a thread must be before the next one starts.
	stagger time.Duration
	// failed are the homes whose thread has failed, or was overtaken. Later
	// rounds prefer others.
	failed map[peer.ID]bool
	trace  *Trace // nil unless traces are kept
}

// Run runs a transaction of one call as parallel threads, of which exactly
// one commits. With threads 0 it chooses their number, and starts each only
// when the one before is late.
func (s *Submitter) Run(ctx context.Context, txn *kithv1.TxnRequest, threads int, decentralised bool) (reply *objectpb.Reply, err error) {
	if decentralised && txn.RequestId == "" {
		txn.RequestId = rand.Text() // the homes exclude each other by it
	}
	c := &computation{Submitter: s, txn: txn, request: s.Client.RequestFor(txn), failed: map[peer.ID]bool{}}
	brief := s.Client.Operations.Brief(txn)
	if brief && threads == 0 && !decentralised {
		// Its thread runs within a replica's batch, and at the next replica if late.
		return s.Client.Txn(ctx, c.request, txn)
	}
	if !decentralised { // or the homes look, so that handing over waits for no quorum
		if reply, err := earlierReply(ctx, s.Client, c.request, txn); reply != nil || err != nil {
			return reply, err
		}
	}
	if _, err := s.Locator.Locate(ctx, txn.Group); err != nil {
		return nil, err
	}
	ctx = objects.WithComputation(ctx, nil)
	if txn.RequestId == "" {
		objects.ComputationOf(ctx).Id = rand.Text()
	}
	if decentralised {
		objects.ComputationOf(ctx).Writer = s.Client.Writer(ctx)
	}
	found, _ := s.Client.Operations.Find(ctx, opOf(txn)) // it has been checked
	if found.Job && threads == 0 && !decentralised {
		threads = 1 // its checkpoints insure it, for less
	}
	c.traceStart()
	defer func() { c.traceEnd(reply, err) }()
	for round := 0; ; round++ {
		if brief && round == 2 && !decentralised { // on a busy object only the batch gets a turn
			return s.Client.Txn(ctx, c.request, txn)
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
		if s.Client.BackOff(ctx, time.Since(began), round+1) != nil || routing.NearlyOver(ctx) {
			if found.Job && txn.RequestId != "" {
				err = fmt.Errorf("%w; with --id %q the same call goes on from its last checkpoint", err, txn.RequestId)
			}
			return nil, c.request.Failed(err)
		}
	}
}

// RunHere runs a transaction of one call as one thread, on this peer.
func (s *Submitter) RunHere(ctx context.Context, txn *kithv1.TxnRequest) (*objectpb.Reply, error) {
	request := s.Client.RequestFor(txn)
	if reply, err := earlierReply(ctx, s.Client, request, txn); reply != nil || err != nil {
		return reply, err
	}
	return s.Client.Txn(ctx, request, txn)
}

// plan chooses different homes: the live replicas, which can read their own
// copy, and then the other peers by score.
func (c *computation) plan(threads int, decentralised bool) {
	replicas := c.Liveness.Candidates(c.txn.Group, "")
	peers := slices.DeleteFunc(c.Peers.Members(), func(m monitor.Member) bool { return m.State != monitor.Alive })
	class := func(m monitor.Member) int {
		switch {
		case c.failed[m.ID]:
			return 3
		case decentralised && m.ID == c.Peers.Self: // it is to outlive this peer
			return 2
		case len(c.failed) > 0 && m.ID == c.Peers.Self: // it is up, and knows the operation
			return -1
		case slices.Contains(replicas, m.ID):
			return 0
		}
		return 1
	}
	slices.SortStableFunc(peers, func(a, b monitor.Member) int {
		return cmp.Or(class(a)-class(b), cmp.Compare(b.ARP.Score, a.ARP.Score))
	})
	c.stagger = 0
	if threads == 0 {
		threads = pet.Threads(len(replicas), 1, min(c.reliability(replicas), bestReliability), tolerance, autoThreads)
		c.stagger = max(routing.MinHedgeDelay, 6*c.Peers.RTT(replicas[0]), 2*c.durations.usualTime(opOf(c.txn)))
	}
	c.homes = nil
	for _, member := range peers[:min(threads, len(peers))] {
		c.homes = append(c.homes, member.ID)
	}
}

func (s *Submitter) reliability(ids []peer.ID) (mean float64) {
	for _, id := range ids {
		member, _ := s.Peers.Member(id)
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

// earlierReply spares running a request whose id has a result already.
func earlierReply(ctx context.Context, client *objects.Client, request *objects.Request, txn *kithv1.TxnRequest) (*objectpb.Reply, error) {
	if txn.RequestId == "" {
		return nil, nil
	}
	if reply, err := client.Recall(ctx, txn.Group, txn.RequestId); reply == nil {
		return nil, err
	}
	// Committing nothing returns the receipt, if it is of this same request.
	expired := &objectpb.Reply{Code: api.Code(api.ErrUnknown), Error: "the result under this request id has just expired"}
	return client.Commit(ctx, request, txn.Group, &objectpb.Effects{Reply: expired})
}

// durations are how long each operation has lately taken.
type durations struct {
	mu    sync.Mutex
	usual map[string]time.Duration
}

func (t *durations) usualTime(op string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.usual[op]
}

func (t *durations) noteTime(op string, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.usual == nil {
		t.usual = map[string]time.Duration{}
	}
	t.usual[op] = cmp.Or(t.usual[op], took)
	t.usual[op] += (took - t.usual[op]) / 4
}
