package groups

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// levelFor returns the level to give a membership, whose members all know the given one.
// A small group would gain nothing by it, and may yet have to grow onto older peers.
func levelFor(members int, known uint32) uint32 {
	if members < 3 {
		return 0
	}
	return known
}

func (rc *reconciler) raiseLevel() error {
	ctx, cancel := context.WithTimeout(rc.r.Context(), StepTimeout)
	defer cancel()
	if err := rc.r.RaiseLevel(ctx); err != nil {
		return err
	}
	rc.Logger.Info("every replica of a group is upgraded, so older releases can no longer hold it", "group", rc.r.Group)
	return nil
}

// refuseOutdatedNewcomers fails if the settings give a replica to a peer that cannot hold it.
func (a *Admin) refuseOutdatedNewcomers(ctx context.Context, group string, current *commitpb.Membership, settings *kithv1.GroupSettings) error {
	ctx, cancel := context.WithTimeout(ctx, routing.ConfirmTimeout)
	defer cancel()
	names := slices.Concat(settings.GetMembers(), settings.GetAdd())
	errs := make([]error, len(names))
	run.Each(names, func(i int, name string) {
		if m, err := a.Peers.Resolve(name); err == nil && !replica.HasPeer(current, m.ID) {
			errs[i] = refuseOutdated(ctx, a.Caller, group, current.GetLevel(), m.ID)
		}
	})
	return cmp.Or(errs...)
}

// refuseIfHeldBack fails if a group can get no nearer to its policy until peers are upgraded.
func (in *Inspector) refuseIfHeldBack(ctx context.Context, route routing.Route, policy *pb.Policy) error {
	ctx, cancel := context.WithTimeout(ctx, routing.ConfirmTimeout)
	defer cancel()
	current := route.Config.GetCurrent()
	candidates := in.Planner.candidates(route, policy, func(peer.ID) time.Duration { return 0 })
	var outdated error
	for {
		wanted := planMembership(current, policy, candidates)
		if in.Planner.isArranged(route, wanted) && outdated != nil {
			return fmt.Errorf("the settings are saved, but the replicas stay as they are for now (%d of %d): %w", len(current.Members), policy.Replicas, outdated)
		}
		passedOver := false
		for i, p := range candidates {
			if p.member || p.fitness == unfit || !slices.Contains(wanted.peers, p.id) {
				continue
			}
			if err := refuseOutdated(ctx, in.Caller, route.Group, current.GetLevel(), p.id); err != nil {
				candidates[i].fitness, outdated, passedOver = unfit, err, true
			}
		}
		if !passedOver {
			return nil
		}
	}
}

// refuseOutdated fails if a peer says that it does not know a group's level.
func refuseOutdated(ctx context.Context, caller *routing.Caller, group string, level uint32, id peer.ID) error {
	if level == 0 || !caller.Peers.Alive(id) {
		return nil
	}
	res, err := caller.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{}}})
	if err == nil && res.Level < level {
		return api.Errorf(api.ErrCondition, "%s runs an older release, which cannot hold a replica of the group %q; upgrade it first", caller.Peers.Name(id), group)
	}
	return nil
}
