package backup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// lossWait is how long a restore waits for a silent group either to answer
// or to have its members declared dead.
const lossWait = 30 * time.Second

// mayReplace lets a restore go on if the group is absent, empty or lost, or if it is forced.
func (rs *Restorer) mayReplace(ctx context.Context, group string, force bool) (hasQuorum bool, err error) {
	if err := rs.refuseRegisteredWeak(ctx, group); err != nil {
		return false, err
	}
	for began := time.Now(); ctx.Err() == nil; run.Sleep(ctx, routing.RetryEvery) {
		held, silence := groups.Contents(ctx, rs.Client, group)
		if err := rs.Catalog.RefuseWeak(group, "a restore"); err != nil {
			return false, err
		}
		switch {
		case held != "" && !force:
			return true, api.Errorf(api.ErrCondition, "the group %q has a quorum and holds %s; --force replaces all that with the backup's", group, held)
		case silence == nil || force || errors.Is(silence, api.ErrNotFound):
			return silence == nil, nil
		}
		if err := rs.refuseIfCutOff(ctx, group, "--force replaces its objects with the backup's all the same"); err != nil {
			return false, err
		}
		if rs.seemsLost(rs.Routes.Get(group)) && ctx.Err() == nil {
			return false, nil
		}
		if time.Since(began) > lossWait {
			return false, api.Errorf(api.ErrCondition, "the group %q does not answer, but a quorum of its replicas is alive, so they may only be "+
				"overloaded or cut off from each other; see `peer group show`, or replace its objects with --force", group)
		}
	}
	return false, api.Errorf(api.ErrUnavailable, "could not tell in time whether the group %q is lost, so nothing was restored; raise --timeout", group)
}

// refuseRegisteredWeak covers a weak group none of whose replicas can be found.
// Its objects live on in other peers' copies, which a restore would end.
func (rs *Restorer) refuseRegisteredWeak(ctx context.Context, group string) error {
	if group == api.MainGroup || rs.Routes.Config(group) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, routing.ConfirmTimeout)
	defer cancel()
	if registration, _ := rs.Registry.Get(ctx, group); registration.GetWeak() && !registration.Deleted {
		return api.Errorf(api.ErrInvalid, "the group %q is causal or slow, so it cannot be restored; restore under another name, or delete it first", group)
	}
	return nil
}

// seemsLost reports whether the members that may be running are short of a quorum.
func (rs *Restorer) seemsLost(route routing.Route) bool {
	if route.Config == nil {
		return true
	}
	var running quorum.Set
	for i, id := range replica.Members(route.Config) {
		member, known := rs.Peers.Member(id)
		if (id == rs.Peers.Self || known && member.State <= monitor.Transit) && !slices.Contains(route.Lost, id) {
			running = running.With(i)
		}
	}
	return !commit.Quorums(route.Config.Current).IsWrite(running)
}

// refuseIfCutOff fails if another peer reaches a quorum of the group.
func (rs *Restorer) refuseIfCutOff(ctx context.Context, group, advice string) error {
	ctx, cancel := context.WithTimeout(ctx, routing.ExchangeTimeout)
	defer cancel()
	witnesses := rs.Caller.Witnesses(rs.Routes.Config(group))
	reaching := make(chan peer.ID, len(witnesses))
	run.Each(witnesses, func(_ int, id peer.ID) {
		if _, err := rs.Caller.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{Confirm: true}}}); err == nil {
			reaching <- id
			cancel()
		}
	})
	if len(reaching) == 0 {
		return nil
	}
	return api.Errorf(api.ErrCondition, "the group %q has a quorum, which %s reaches and this peer does not; %s", group, rs.Peers.Name(<-reaching), advice)
}
