package replication

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	// rollCallTimeout is how long an exchange of configs waits for a silent peer.
	rollCallTimeout = 3 * time.Second
	// rollCallOthers bounds the peers asked beside a group's members.
	rollCallOthers = 32
	// fellowWait is how long a running member may take to greet one that has returned.
	fellowWait = time.Second
)

// exchangeConfigs tells the peers a group's config and learns theirs. It returns
// when each has answered, failed or run out of time.
func (s *Service) exchangeConfigs(ctx context.Context, group string, config *commitpb.Config, peers []peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	router{s}.Parallel(len(peers), func(i int) {
		_, _ = s.call(ctx, peers[i], group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{Known: config}}})
	})
}

// witnesses returns the peers that would know if a group had been started anew.
func (s *Service) witnesses(config *commitpb.Config) []peer.ID {
	others := s.Network.Known()
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	ids := slices.Concat(membersOf(config), others[:min(len(others), rollCallOthers)])
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id peer.ID) bool { return id == s.self })
}

// callRoll keeps a replica that was loaded from disk silent until it has asked
// around, and stops it if its group was restored or recovered meanwhile. Old
// replicas that return together would otherwise be a quorum until they heard.
func (r *replica) callRoll() {
	config := r.status().Config
	// The exchange may outlast its own timeout: news waits for room among r.calls.
	ctx, cancel := context.WithTimeout(r.ctx, rollCallTimeout)
	defer cancel()
	r.s.start(func(context.Context) {
		defer cancel()
		r.s.exchangeConfigs(ctx, r.group, nil, r.s.witnesses(config))
	})
	if !r.awaitFellow(ctx) {
		r.judgeRival()
	}
	if !commit.Supersedes(r.s.routes.config(r.group), config) {
		return
	}
	r.cancel()
	r.s.start(func(ctx context.Context) {
		for r.s.drop(r, "the group was restored or recovered without it") != nil {
			if !run.Sleep(ctx, time.Second) {
				return
			}
		}
	})
}

// awaitFellow reports whether a running replica, which has asked around already,
// was heard from before ctx ended.
func (r *replica) awaitFellow(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case in := <-r.inbox:
		r.tick()
		r.node.Receive(string(in.from), in.envelope)
		return true
	}
}

// judgeRival gives way to an incarnation that was founded while this replica was
// off, since it was then no part of a working quorum. It leaves the matter to a
// contest if it was holding out, if its fellows are running, or if that could
// bring back writes at no cost.
func (r *replica) judgeRival() {
	if len(r.calls) == 0 { // no news has come
		return
	}
	r.tick()
	r.drain(nil)
	status := r.node.Status()
	if status.Rival == nil || status.HoldsOut || r.couldUndoLoss(status) {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, fellowWait)
	defer cancel()
	if !r.awaitFellow(ctx) {
		r.giveWay(status.Rival)
	}
}

// couldUndoLoss reports whether the rival is a recovery that lacks some of this
// replica's data, and has had no writes of its own.
func (r *replica) couldUndoLoss(status commit.Status) bool {
	origin := status.Rival.Origin
	if !origin.GetRecovered() {
		return false
	}
	ctx, cancel := context.WithTimeout(r.ctx, quorumGrace)
	defer cancel()
	if own, err := digestOf(ctx, disk{r.id, r.s.Store}); err != nil || bytes.Equal(own, origin.Digest) {
		return false
	}
	var unwritten atomic.Bool
	rivals := membersOf(status.Rival)
	router{r.s}.Parallel(len(rivals), func(i int) {
		res, err := r.s.call(ctx, rivals[i], r.group, &pb.Request{Body: &pb.Request_UnwrittenSince{UnwrittenSince: commit.Lineage(status.Config)}})
		if err == nil {
			unwritten.CompareAndSwap(false, res.Unwritten)
			cancel()
		}
	})
	return unwritten.Load()
}
