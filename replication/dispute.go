package replication

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// disputes remembers, by group, the latest split that this peer has heard of.
type disputes struct {
	mu     sync.RWMutex
	groups map[string]*pb.Dispute
}

func validDispute(d *pb.Dispute) bool {
	return commit.ValidConfig(d.GetLower()) && commit.ValidConfig(d.GetHigher()) && commit.Supersedes(d.Higher, d.Lower)
}

func (t *disputes) note(group string, d *pb.Dispute) {
	if d == nil || !validDispute(d) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.groups[group]
	if commit.Newer(known.GetHigher(), d.Higher) || known == nil && len(t.groups) >= maxRoutes {
		return
	}
	if t.groups == nil {
		t.groups = map[string]*pb.Dispute{}
	}
	t.groups[group] = d
}

// about returns the dispute in which the config's incarnation is a side, or nil.
// However a dispute ends, a later incarnation begins.
func (t *disputes) about(group string, config *commitpb.Config) *pb.Dispute {
	t.mu.RLock()
	defer t.mu.RUnlock()
	d := t.groups[group]
	if d == nil || config.GetIncarnation() != d.Lower.Incarnation && config.GetIncarnation() != d.Higher.Incarnation {
		return nil
	}
	return d
}

func (t *disputes) groupNames() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Sorted(maps.Keys(t.groups))
}

// holdersIn returns the peers of each side. A peer that both name has the higher's replica.
func holdersIn(d *pb.Dispute) (lower, higher []peer.ID) {
	higher = membersOf(d.Higher)
	lower = slices.DeleteFunc(membersOf(d.Lower), func(id peer.ID) bool { return slices.Contains(wire.IDs[peer.ID](d.Lost), id) })
	if commit.Lineage(d.Higher) != d.Higher.Incarnation { // it was promoted, with members that had left it
		return lower, slices.DeleteFunc(higher, func(id peer.ID) bool { return slices.Contains(lower, id) })
	}
	return slices.DeleteFunc(lower, func(id peer.ID) bool { return slices.Contains(higher, id) }), higher
}

func (s *Service) sidesOf(d *pb.Dispute, used *commitpb.Config) []*kithv1.GroupSide {
	if d == nil {
		return nil
	}
	side := func(config *commitpb.Config, holders []peer.ID) *kithv1.GroupSide {
		side := &kithv1.GroupSide{UsedHere: config.Incarnation == used.GetIncarnation()}
		for _, id := range holders {
			side.Peers = append(side.Peers, s.nameOf(id))
		}
		slices.Sort(side.Peers)
		return side
	}
	lower, higher := holdersIn(d)
	return []*kithv1.GroupSide{side(d.Lower, lower), side(d.Higher, higher)}
}

func (s *Service) logSplit(group string, d *pb.Dispute) {
	sides := s.sidesOf(d, nil)
	s.Logger.Error("a group is split: two incarnations run, and each has writes that the other lacks; an admin ends that with `peer group choose`",
		"group", group, "one_side", sides[0].Peers, "other_side", sides[1].Peers)
}

// Splits returns the groups that this peer knows to be split, with their sides.
func (s *Service) Splits() (groups []*kithv1.Group) {
	for _, name := range s.disputes.groupNames() {
		config := s.routes.config(name)
		if d := s.disputes.about(name, config); d != nil {
			groups = append(groups, &kithv1.Group{Name: name, Sides: s.sidesOf(d, config)})
		}
	}
	return groups
}

// ChooseGroup ends a split in favour of the side on which a peer holds a replica.
func (s *Service) ChooseGroup(ctx context.Context, req *kithv1.ChooseGroupRequest) (*kithv1.ChooseGroupResponse, error) {
	group, err := objects.GroupName(req.Name)
	if err = cmp.Or(err, s.requireAdmin(s.self, "choose a side of a group")); err != nil {
		return nil, err
	}
	keep, err := s.Monitor.Resolve(req.Keep)
	if err != nil {
		return nil, err
	}
	for {
		_, err = s.call(ctx, keep.ID, group, &pb.Request{Body: &pb.Request_Prevail{Prevail: &pb.Prevail{}}})
		if api.Code(err) != api.Code(api.ErrUnavailable) || !run.Sleep(ctx, 10*retryEvery) {
			break
		}
	}
	switch {
	case err == noReplica: //nolint:errorlint // call returns a refusal as it is
		return nil, api.Errorf(api.ErrInvalid, "%s holds no replica of the group %q; `peer group show` names the peers of each side", keep.Name, group)
	case err != nil && api.Code(err) == 0:
		return nil, api.Errorf(api.ErrUnknown, "%s did not confirm the choice: %v", keep.Name, err)
	case err != nil:
		return nil, err
	}
	route, policy, _ := s.confirm(ctx, group)
	for policy == nil && ctx.Err() == nil { // the promotion pauses the group for a moment
		route, policy, _ = s.confirm(ctx, group)
		run.Sleep(ctx, retryEvery)
	}
	return &kithv1.ChooseGroupResponse{Group: s.describe(group, route, policy)}, nil
}

// onPrevail promotes this replica's side of a split, and overrules the other.
func (r *replica) onPrevail(ctx context.Context, from peer.ID) error {
	if err := r.s.requireAdmin(from, "choose a side of a group"); err != nil {
		return err
	}
	status := r.status()
	other := status.Rival
	if d := r.s.disputes.about(r.group, status.Config); other == nil && d.GetHigher().GetIncarnation() == status.Config.Incarnation {
		other = d.Lower
	}
	if other == nil {
		return api.Errorf(api.ErrCondition, "%s knows of no split of the group %q, so there is nothing to choose", r.s.nameOf(r.s.self), r.group)
	}
	if err := r.promote(ctx, other, &commitpb.Origin{Overrules: true}); err != nil {
		if api.Code(err) != 0 {
			return err
		}
		return api.Errorf(api.ErrUnavailable, "the side of %s cannot prevail now: %v; if its quorum is lost for good, run `peer group recover` there first",
			r.s.nameOf(r.s.self), err)
	}
	r.s.Logger.Warn("an admin has chosen this side of a split group", "group", r.group, "admin", r.s.nameOf(from))
	// The other side must have stopped before anyone is told of success.
	told := slices.DeleteFunc(membersOf(other), func(id peer.ID) bool { return !r.s.alive(id) })
	r.s.exchangeConfigs(ctx, r.group, r.status().Config, told)
	return nil
}
