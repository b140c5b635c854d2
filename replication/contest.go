package replication

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// contest decides what a member does about a rival: a later incarnation that was
// founded in the belief that this one had lost its quorum.
//
//   - Without a quorum, or with the users' data as the rival began with, it gives way.
//   - Otherwise it holds out. If the rival has had no writes, the group is promoted
//     past it. The rival's members then contest that in turn, so a write that
//     reaches them meanwhile is not lost.
//   - If both have had writes, both go on until an admin chooses.
type contest struct {
	*replica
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

// contests reports whether the replica has yet to decide about a config, or has
// decided against it. This peer then goes on using the replica's own incarnation.
func (r *replica) contests(config *commitpb.Config) bool {
	status := r.status()
	return status.Contests(config) && r.isMember(status) && r.ctx.Err() == nil
}

// giveWay has the steward drop the replica.
func (r *replica) giveWay(rival *commitpb.Config) {
	r.s.routes.learn(r.group, rival, nil)
	run.Wake(r.nudge)
}

// step is called while the status has a rival.
func (c *contest) step(status commit.Status) error {
	if !status.HoldsOut {
		return c.decide(status)
	}
	if time.Now().Before(c.nextChallenge) {
		return nil
	}
	dispute := disputeOf(status)
	c.s.disputes.note(c.group, dispute)
	unwritten, answered := c.challenge(dispute)
	c.nextChallenge = time.Now().Add(challengeEvery)
	if unwritten {
		c.s.Logger.Warn("a group goes on, and its later incarnation gives way: that one lacks writes, and has had none", "group", c.group)
		return c.promote(c.ctx, status.Rival, &commitpb.Origin{Digest: status.Rival.Origin.GetDigest()})
	}
	if (answered || time.Since(c.heard) > quorumGrace) && time.Now().After(c.nextLog) {
		c.nextLog = time.Now().Add(logSplitEvery)
		c.s.logSplit(c.group, dispute)
	}
	return nil
}

func disputeOf(status commit.Status) *pb.Dispute {
	return &pb.Dispute{Lower: status.Config, Higher: status.Rival, Lost: wire.Bytes(peersOf(status.Gone))}
}

func (c *contest) decide(status commit.Status) error {
	if !status.Writable {
		if time.Since(c.heard) > quorumGrace || !mayRegainQuorum(status) {
			c.giveWay(status.Rival)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, digestTimeout)
	defer cancel()
	edits := c.edits.Load()
	same, err := c.hasDigest(ctx, status.Rival.Origin.GetDigest())
	if err != nil {
		return err
	}
	if !same {
		return c.callBack(ctx, (*commit.Node).HoldOut)
	}
	// Writes stay paused until this replica has stopped, so none slips in after the comparison.
	if err := c.freeze(ctx); err != nil {
		return err
	}
	if c.edits.Load() != edits {
		run.Wake(c.nudge)
		return c.callBack(ctx, (*commit.Node).Thaw)
	}
	c.giveWay(status.Rival)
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
	ctx, cancel := context.WithTimeout(c.ctx, digestTimeout)
	defer cancel()
	rivals := slices.DeleteFunc(membersOf(dispute.Higher), func(id peer.ID) bool { return !c.s.alive(id) })
	var anyUnwritten, anyAnswer atomic.Bool
	router{c.s}.Parallel(len(rivals), func(i int) {
		res, err := c.s.call(ctx, rivals[i], c.group, &pb.Request{Body: &pb.Request_Challenge{Challenge: dispute}})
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

// isUnwrittenSince reports whether this incarnation was founded from a lineage,
// and has had no writes since. All that it holds is then that lineage's own past.
func (r *replica) isUnwrittenSince(ctx context.Context, lineage uint32) (bool, error) {
	origin := r.status().Config.Origin
	if origin == nil || origin.Parent != lineage {
		return false, nil
	}
	return r.hasDigest(ctx, origin.Digest)
}

// onChallenge notes the dispute, and reports whether this side can give way with no loss.
func (r *replica) onChallenge(ctx context.Context, dispute *pb.Dispute) (unwritten bool, err error) {
	config := r.status().Config
	if !validDispute(dispute) || dispute.Higher.Incarnation != config.Incarnation {
		return false, noReplica
	}
	r.s.disputes.note(r.group, dispute)
	if r.writtenIn.Load() == config.Incarnation {
		return false, nil
	}
	if unwritten, err = r.isUnwrittenSince(ctx, commit.Lineage(dispute.Lower)); unwritten || err != nil {
		return unwritten, err
	}
	r.writtenIn.Store(config.Incarnation)
	r.s.logSplit(r.group, dispute)
	return false, nil
}

// promote makes the group outrank a rival, and tells everybody.
func (r *replica) promote(ctx context.Context, rival *commitpb.Config, origin *commitpb.Origin) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	status := r.status()
	if !status.Settled {
		return errors.New("the group's replicas are being changed")
	}
	incarnation, err := newIncarnation(r.s.Monitor.Time.Latest(), max(status.Config.Epoch, rival.Epoch))
	if err != nil {
		return err
	}
	// Should both sides be promoted at once, they must not get the same number.
	if incarnation |= 1; status.Config.Incarnation < rival.Incarnation {
		incarnation++
	}
	origin.Parent = commit.Lineage(rival)
	done := make(chan error, 1)
	job := commit.Promotion(status.Config.Current.Base, incarnation, origin, func(err error) { done <- err })
	if err := r.submit(ctx, job, done); err != nil {
		return err
	}
	if !r.await(ctx, func(now commit.Status) bool { return now.Config.Incarnation >= incarnation }) {
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: the replica stopped")
	}
	r.s.announce(r)
	return nil
}
