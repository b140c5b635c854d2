package replication

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/monitor"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// ShowGroup describes a group.
func (s *Service) ShowGroup(ctx context.Context, req *kithv1.ShowGroupRequest) (*kithv1.ShowGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	route, policy, err := s.inspect(ctx, name)
	if route.config == nil || errors.Is(err, api.ErrNotFound) {
		return nil, err
	}
	return &kithv1.ShowGroupResponse{Group: s.describe(name, route, policy)}, nil
}

// inspect is confirm that also asks each member whether it votes.
func (s *Service) inspect(ctx context.Context, group string) (route, *pb.Policy, error) {
	if _, err := s.locate(ctx, group); err != nil {
		return route{}, nil, err
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { s.askMembers(ctx, group) })
	return s.confirm(ctx, group)
}

// confirm returns a group's members once a quorum of them has answered a read,
// which shows that they need their predecessors no more. Without a quorum it
// returns the last known ones, no policy, and the error.
func (s *Service) confirm(ctx context.Context, group string) (route, *pb.Policy, error) {
	if _, err := s.locate(ctx, group); err != nil {
		return route{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	for {
		before := s.routes.config(group)
		policy, err := s.policy(ctx, group)
		after := s.routes.get(group)
		if err != nil {
			return after, nil, err
		}
		if after.config != nil && before.GetCurrent().GetBase() == after.config.Current.Base {
			return after, policy, nil
		}
	}
}

func (s *Service) describe(name string, route route, policy *pb.Policy) *kithv1.Group {
	group := &kithv1.Group{Name: name, Available: policy != nil, Quorum: describeQuorums(route.config.GetCurrent())}
	group.ReadsHandled, group.Consistency = s.readsHandled(name), string(traitsOf(route.config).Consistency)
	if policy != nil {
		group.Replicas, group.ReplaceAfter = policy.Replicas, durationpb.New(replaceAfter(policy))
		group.ReadOnly = group.Consistency == string(api.Strict) && !s.canWrite(route, "")
	}
	group.Members = s.describeMembers(route)
	group.Sides = s.sidesOf(s.disputes.about(name, route.config), route.config)
	return group
}

func (s *Service) describeMembers(route route) (members []*kithv1.GroupMember) {
	for i, id := range membersOf(route.config) {
		m, known := s.Monitor.Member(id)
		member := &kithv1.GroupMember{Id: id.String(), Name: m.Name, State: m.State.String(), Zone: m.Labels[zoneLabel], Seat: uint32(i + 1)}
		var why explanation
		switch what := s.hindrance(route.group, id); {
		case slices.Contains(route.lost, id):
			member.State = "lost"
			if s.alive(id) {
				why = explanation{"it has lost its data", "It gets a new copy while the group has a quorum."}
			}
		case !known:
			member.State = monitor.Dead.String()
		case s.alive(id) && what != unhindered:
			member.State, why = "not-voting", explain(what)
		}
		member.Reason, member.Advice = why.reason, why.advice
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b *kithv1.GroupMember) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Id, b.Id))
	})
	return members
}

// ListGroups describes every group.
func (s *Service) ListGroups(ctx context.Context, _ *kithv1.ListGroupsRequest) (*kithv1.ListGroupsResponse, error) {
	names, err := s.groupNames(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*confirmTimeout)
	defer cancel()
	groups := make([]*kithv1.Group, len(names))
	router{s}.Parallel(len(names), func(i int) {
		route, policy, _ := s.inspect(ctx, names[i])
		groups[i] = s.describe(names[i], route, policy)
	})
	return &kithv1.ListGroupsResponse{Groups: groups}, nil
}
