package replication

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
	pb "example.com/kith/replication/replica/replicapb"
)

// verdictWait is how long a restore waits for a silent group either to answer
// or to have its members declared dead.
const verdictWait = 30 * time.Second

// mayReplace lets a restore go on if the group is absent, empty or lost, or if it is forced.
func (s *Service) mayReplace(ctx context.Context, group string, force bool) (hasQuorum bool, err error) {
	if err := s.refuseRegisteredWeak(ctx, group); err != nil {
		return false, err
	}
	for began := time.Now(); ctx.Err() == nil; run.Sleep(ctx, retryEvery) {
		held, noQuorum := contents(ctx, s.client, group)
		if err := s.refuseWeak(group, "a restore"); err != nil {
			return false, err
		}
		switch {
		case held != "" && !force:
			return true, api.Errorf(api.ErrCondition, "the group %q has a quorum and holds %s; --force replaces all that with the backup's", group, held)
		case noQuorum == nil || force || errors.Is(noQuorum, api.ErrNotFound):
			return noQuorum == nil, nil
		}
		if err := s.refuseIfCutOff(ctx, group, "--force replaces its objects with the backup's all the same"); err != nil {
			return false, err
		}
		if s.seemsLost(s.routes.get(group)) && ctx.Err() == nil {
			return false, nil
		}
		if time.Since(began) > verdictWait {
			return false, api.Errorf(api.ErrCondition, "the group %q does not answer, but a quorum of its replicas is alive, so they may only be "+
				"overloaded or cut off from each other; see `peer group show`, or replace its objects with --force", group)
		}
	}
	return false, api.Errorf(api.ErrUnavailable, "could not tell in time whether the group %q is lost, so nothing was restored; raise --timeout", group)
}

// refuseRegisteredWeak covers a weak group none of whose replicas can be found.
// Its objects live on in other peers' copies, which a restore would end.
func (s *Service) refuseRegisteredWeak(ctx context.Context, group string) error {
	if group == api.MainGroup || s.routes.config(group) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if registration, _ := s.registration(ctx, group); registration.GetWeak() && !registration.Deleted {
		return api.Errorf(api.ErrInvalid, "the group %q is causal or slow, so it cannot be restored; restore under another name, or delete it first", group)
	}
	return nil
}

// seemsLost reports whether the members that may be running are short of a quorum.
func (s *Service) seemsLost(route route) bool {
	if route.config == nil {
		return true
	}
	var running quorum.Set
	for i, id := range membersOf(route.config) {
		member, known := s.Monitor.Member(id)
		if (id == s.self || known && member.State <= monitor.Transit) && !slices.Contains(route.lost, id) {
			running = running.With(i)
		}
	}
	return !commit.Quorums(route.config.Current).IsWrite(running)
}

// refuseIfCutOff fails if another peer reaches a quorum of the group.
func (s *Service) refuseIfCutOff(ctx context.Context, group, advice string) error {
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	witnesses := s.witnesses(s.routes.config(group))
	reaching := make(chan peer.ID, len(witnesses))
	router{s}.Parallel(len(witnesses), func(i int) {
		if _, err := s.call(ctx, witnesses[i], group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{Confirm: true}}}); err == nil {
			reaching <- witnesses[i]
			cancel()
		}
	})
	if len(reaching) == 0 {
		return nil
	}
	return api.Errorf(api.ErrCondition, "the group %q has a quorum, which %s reaches and this peer does not; %s", group, s.nameOf(<-reaching), advice)
}
