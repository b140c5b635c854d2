package groups

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// memberWait is how long a running member may take to greet one that has returned.
const memberWait = time.Second

// CheckIncarnation keeps a replica that was loaded from disk silent until it has asked
// around, and stops it if its group was restored or recovered meanwhile. Old
// replicas that return together would otherwise be a quorum until they heard.
func (s *Supervisor) CheckIncarnation(r replica.Startup) {
	config := r.Status().Config
	// The exchange may outlast its own timeout: news waits for room in the replica's queue.
	ctx, cancel := context.WithTimeout(r.Context(), routing.ExchangeTimeout)
	defer cancel()
	s.Workers.Start(func(context.Context) {
		defer cancel()
		s.Caller.ExchangeConfigs(ctx, r.Group, nil, s.Caller.Witnesses(config))
	})
	if !r.AwaitMember(ctx) { // one that runs has asked around already
		s.judgeRival(r)
	}
	if !commit.Supersedes(s.Routes.Config(r.Group), config) {
		return
	}
	r.Stop()
	s.Workers.Start(func(ctx context.Context) {
		for s.Replicas.Drop(r.Replica, "the group was restored or recovered without it") != nil {
			if !run.Sleep(ctx, time.Second) {
				return
			}
		}
	})
}

// judgeRival gives way to an incarnation that was founded while this replica was
// off, since it was then no part of a working quorum. It leaves the matter to a
// contest if it was holding out, if the other members are running, or if that could
// bring back writes at no cost.
func (s *Supervisor) judgeRival(r replica.Startup) {
	status, hasNews := r.TakeNews()
	if !hasNews || status.Rival == nil || status.HoldsOut || s.couldUndoLoss(r.Replica, status) {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), memberWait)
	defer cancel()
	if !r.AwaitMember(ctx) {
		r.GiveWay(status.Rival)
	}
}

// couldUndoLoss reports whether the rival is a recovery that lacks some of this
// replica's data, and has had no writes of its own.
func (s *Supervisor) couldUndoLoss(r *replica.Replica, status commit.Status) bool {
	origin := status.Rival.Origin
	if !origin.GetRecovered() {
		return false
	}
	ctx, cancel := context.WithTimeout(r.Context(), quorumGrace)
	defer cancel()
	if own, err := replica.Digest(ctx, r.Disk()); err != nil || bytes.Equal(own, origin.Digest) {
		return false
	}
	var unwritten atomic.Bool
	rivals := replica.Members(status.Rival)
	run.Each(rivals, func(_ int, id peer.ID) {
		res, err := s.Caller.Call(ctx, id, r.Group, &pb.Request{Body: &pb.Request_UnwrittenSince{UnwrittenSince: commit.Lineage(status.Config)}})
		if err == nil {
			unwritten.CompareAndSwap(false, res.Unwritten)
			cancel()
		}
	})
	return unwritten.Load()
}

// CheckRegistration drops a replica whose group was deleted, and has one whose group
// was started anew hear of that.
func (s *Supervisor) CheckRegistration(r *replica.Replica) {
	ctx, cancel := context.WithTimeout(r.Context(), routing.ExchangeTimeout)
	defer cancel()
	registration, err := s.Registry.Get(ctx, r.Group)
	switch mine := r.Status().Config.Incarnation; {
	case err != nil:
		r.Recheck()
	case voids(registration, mine):
		if s.Replicas.Drop(r, "the group was deleted") != nil {
			r.Stop() // it finds out again at the next start
		}
		s.Routes.Forget(r.Group, mine)
	case registration.Incarnation > mine:
		s.Caller.ExchangeConfigs(ctx, r.Group, nil, []peer.ID{peer.ID(registration.Founder)})
	}
}
