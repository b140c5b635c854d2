package groups

import (
	"context"
	"errors"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/run"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Arbiter settles disputes between two incarnations of a group. See contest for the rules.
type Arbiter struct {
	Peers     *peers.View
	Replicas  *replica.Set
	Caller    *routing.Caller
	Inspector *Inspector
	Disputes  *Disputes
	Logger    *slog.Logger
}

// Choose ends a split in favour of the side on which a peer holds a replica.
func (a *Arbiter) Choose(ctx context.Context, group, peerName string) (*kithv1.Group, error) {
	if err := a.Peers.RequireAdmin(a.Peers.Self, "choose a side of a group"); err != nil {
		return nil, err
	}
	keep, err := a.Peers.Resolve(peerName)
	if err != nil {
		return nil, err
	}
	for range run.Tries(ctx, 10*routing.RetryEvery, 10*routing.RetryEvery) {
		_, err = a.Caller.Call(ctx, keep.ID, group, &pb.Request{Body: &pb.Request_Prevail{Prevail: &pb.Prevail{}}})
		if api.Code(err) != api.Code(api.ErrUnavailable) {
			break
		}
	}
	switch {
	case err == replica.ErrNoReplica: //nolint:errorlint // Call returns a refusal as it is
		return nil, api.Errorf(api.ErrInvalid, "%s holds no replica of the group %q; `peer group show` names the peers of each side", keep.Name, group)
	case err != nil && api.Code(err) == 0:
		return nil, api.Errorf(api.ErrUnknown, "%s did not confirm the choice: %v", keep.Name, err)
	case err != nil:
		return nil, err
	}
	route, policy, _ := a.Inspector.Confirm(ctx, group)
	for policy == nil && ctx.Err() == nil { // the promotion pauses the group for a moment
		route, policy, _ = a.Inspector.Confirm(ctx, group)
		run.Sleep(ctx, routing.RetryEvery)
	}
	// A promotion changes no object, so its record follows it, in main as that of a recovery does.
	act := ledger.Act{Action: "group choose", Subject: group, Detail: "keep " + keep.Name}
	if err := a.Inspector.Registry.Ledger.Update(ctx, func(tx ledger.Tx) error { return tx.Audit(act) }); err != nil {
		return nil, api.Errorf(api.ErrUnknown, "the side of %s has prevailed, but the audit trail may not say so: %v", keep.Name, err)
	}
	return a.Inspector.describe(group, route, policy), nil
}

// Prevail promotes this replica's side of a split, and overrules the other.
func (a *Arbiter) Prevail(ctx context.Context, r *replica.Replica, from peer.ID) error {
	if err := a.Peers.RequireAdmin(from, "choose a side of a group"); err != nil {
		return err
	}
	status := r.Status()
	other := status.Rival
	if d := a.Disputes.About(r.Group, status.Config); other == nil && d.GetHigher().GetIncarnation() == status.Config.Incarnation {
		other = d.Lower
	}
	if other == nil {
		return api.Errorf(api.ErrCondition, "%s knows of no split of the group %q, so there is nothing to choose", a.Peers.Name(a.Peers.Self), r.Group)
	}
	if err := a.promote(ctx, r, other, &commitpb.Origin{Overrules: true}); err != nil {
		if api.Code(err) != 0 {
			return err
		}
		return api.Errorf(api.ErrUnavailable, "the side of %s cannot prevail now: %v; if its quorum is lost for good, run `peer group recover` there first",
			a.Peers.Name(a.Peers.Self), err)
	}
	a.Logger.Warn("an admin has chosen this side of a split group", "group", r.Group, "admin", a.Peers.Name(from))
	// The other side must have stopped before anyone is told of success.
	told := a.Peers.OnlyAlive(replica.Members(other))
	a.Caller.ExchangeConfigs(ctx, r.Group, r.Status().Config, told)
	return nil
}

// IsUnwrittenSince reports whether this incarnation was founded from a lineage,
// and has had no writes since. All that it holds is then that lineage's own past.
func (a *Arbiter) IsUnwrittenSince(ctx context.Context, r *replica.Replica, lineage uint32) (bool, error) {
	origin := r.Status().Config.Origin
	if origin == nil || origin.Parent != lineage {
		return false, nil
	}
	return r.HasDigest(ctx, origin.Digest)
}

// Challenge notes the dispute, and reports whether this side can give way with no loss.
func (a *Arbiter) Challenge(ctx context.Context, r *replica.Replica, dispute *pb.Dispute) (unwritten bool, err error) {
	config := r.Status().Config
	if !validDispute(dispute) || dispute.Higher.Incarnation != config.Incarnation {
		return false, replica.ErrNoReplica
	}
	a.Disputes.Note(r.Group, dispute)
	if r.WrittenIn.Load() == config.Incarnation {
		return false, nil
	}
	if unwritten, err = a.IsUnwrittenSince(ctx, r, commit.Lineage(dispute.Lower)); unwritten || err != nil {
		return unwritten, err
	}
	r.WrittenIn.Store(config.Incarnation)
	a.logSplit(r.Group, dispute)
	return false, nil
}

// promote makes the group outrank a rival, and tells everybody.
func (a *Arbiter) promote(ctx context.Context, r *replica.Replica, rival *commitpb.Config, origin *commitpb.Origin) error {
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	status := r.Status()
	if !status.Settled {
		return errors.New("the group's replicas are being changed")
	}
	incarnation, err := NewIncarnation(a.Peers.Time.Latest(), max(status.Config.Epoch, rival.Epoch))
	if err != nil {
		return err
	}
	// Should both sides be promoted at once, they must not get the same number.
	incarnation |= 1
	if status.Config.Incarnation < rival.Incarnation {
		incarnation++
	}
	origin.Parent = commit.Lineage(rival)
	done := make(chan error, 1)
	job := commit.Promotion(status.Config.Current.Base, incarnation, origin, func(err error) { done <- err })
	if err := r.Submit(ctx, job, done); err != nil {
		return err
	}
	if !r.Await(ctx, func(now commit.Status) bool { return now.Config.Incarnation >= incarnation }) {
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: the replica stopped")
	}
	a.Replicas.Announce(r)
	return nil
}

func (a *Arbiter) logSplit(group string, d *pb.Dispute) {
	sides := sidesOf(a.Peers, d, nil)
	a.Logger.Error("a group is split: two incarnations run, and each has writes that the other lacks; an admin ends that with `peer group choose`",
		"group", group, "one_side", sides[0].Peers, "other_side", sides[1].Peers)
}
