package groups

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// contest decides what a member does about a rival: a later incarnation that was
// founded in the belief that this one had lost its quorum.
//
//   - Without a quorum, or with the users' data as the rival began with, it gives way.
//   - Otherwise it holds out. If the rival has had no writes, the group is promoted
//     past it. The rival's members then contest that in turn, so a write that
//     reaches them meanwhile is not lost.
//   - If both have had writes, both go on until an admin chooses. The choice stands
//     if the other side was promoted past it before hearing of it.
type contest struct {
	*Arbiter
	r     *replica.Replica
	heard time.Time // about when it learned of the rival
	// The rival is challenged, and the split logged, no sooner than these.
	nextChallenge, nextLog time.Time
}

const (
	// quorumGrace is how long a member waits for its quorum before it gives way.
	// When a partition heals, the rival may be the first that it hears from.
	quorumGrace    = 10 * time.Second
	challengeEvery = 2 * time.Second
	// digestTimeout allows for reading a whole group.
	digestTimeout = 5 * time.Minute
	logSplitEvery = time.Minute
)

// step is called while the status has a rival.
func (c *contest) step(status commit.Status) error {
	if status.Writable && commit.Overrules(status.Config, status.Rival) {
		return c.promote(c.r.Context(), c.r, status.Rival, &commitpb.Origin{Overrules: true})
	}
	if !status.HoldsOut {
		return c.decide(status)
	}
	if time.Now().Before(c.nextChallenge) {
		return nil
	}
	dispute := disputeOf(status)
	c.Disputes.Note(c.r.Group, dispute)
	unwritten, answered := c.challenge(dispute)
	c.nextChallenge = time.Now().Add(challengeEvery)
	if unwritten {
		c.Logger.Warn("a group goes on, and its later incarnation gives way: that one lacks writes, and has had none", "group", c.r.Group)
		return c.promote(c.r.Context(), c.r, status.Rival, &commitpb.Origin{Digest: status.Rival.Origin.GetDigest()})
	}
	if (answered || time.Since(c.heard) > quorumGrace) && time.Now().After(c.nextLog) {
		c.nextLog = time.Now().Add(logSplitEvery)
		c.logSplit(c.r.Group, dispute)
	}
	return nil
}

func disputeOf(status commit.Status) *pb.Dispute {
	return &pb.Dispute{Lower: status.Config, Higher: status.Rival, Lost: wire.Bytes(replica.PeerIDs(status.Gone))}
}

func (c *contest) decide(status commit.Status) error {
	if !status.Writable {
		if time.Since(c.heard) > quorumGrace || !mayRegainQuorum(status) {
			c.r.GiveWay(status.Rival)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), digestTimeout)
	defer cancel()
	edits := c.r.Edits()
	same, err := c.r.HasDigest(ctx, status.Rival.Origin.GetDigest())
	if err != nil {
		return err
	}
	if !same {
		return c.r.CallBack(ctx, (*commit.Node).HoldOut)
	}
	// Writes stay paused until this replica has stopped, so none slips in after the comparison.
	if err := c.r.Freeze(ctx); err != nil {
		return err
	}
	if c.r.Edits() != edits {
		c.r.Nudge()
		return c.r.CallBack(ctx, (*commit.Node).Thaw)
	}
	c.r.GiveWay(status.Rival)
	return nil
}

// mayRegainQuorum reports whether enough of the members still have their data.
func mayRegainQuorum(status commit.Status) bool {
	var left quorum.Set
	for i, addr := range commit.Members(status.Config.Current) {
		if !slices.Contains(status.Gone, addr) {
			left = left.With(i)
		}
	}
	return commit.Quorums(status.Config.Current).IsWrite(left)
}

// challenge tells the rival's members of the dispute, and asks if they have had writes.
func (c *contest) challenge(dispute *pb.Dispute) (unwritten, answered bool) {
	ctx, cancel := context.WithTimeout(c.r.Context(), digestTimeout)
	defer cancel()
	rivals := c.Peers.OnlyAlive(replica.Members(dispute.Higher))
	var anyUnwritten, anyAnswer atomic.Bool
	run.Each(rivals, func(_ int, id peer.ID) {
		res, err := c.Caller.Call(ctx, id, c.r.Group, &pb.Request{Body: &pb.Request_Challenge{Challenge: dispute}})
		if err == nil {
			anyAnswer.Store(true)
			anyUnwritten.CompareAndSwap(false, res.Unwritten)
		}
		if res.GetUnwritten() {
			cancel()
		}
	})
	return anyUnwritten.Load(), anyAnswer.Load()
}
