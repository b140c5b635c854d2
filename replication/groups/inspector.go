package groups

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Inspector asks groups how they are, and describes them.
type Inspector struct {
	Peers    *peers.View
	Replicas *replica.Set
	Routes   *routing.Table
	Liveness *routing.Liveness
	Caller   *routing.Caller
	Locator  *routing.Locator
	Client   *objects.Client
	Registry *Registry
	Planner  *Planner
	Disputes *Disputes
}

// Show describes a group.
func (in *Inspector) Show(ctx context.Context, name string) (*kithv1.Group, error) {
	route, policy, err := in.inspect(ctx, name)
	if route.Config == nil || errors.Is(err, api.ErrNotFound) {
		return nil, err
	}
	return in.describe(name, route, policy), nil
}

// List describes every group.
func (in *Inspector) List(ctx context.Context) ([]*kithv1.Group, error) {
	names, err := in.Registry.Names(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*routing.ConfirmTimeout)
	defer cancel()
	all := make([]*kithv1.Group, len(names))
	run.Each(names, func(i int, name string) {
		route, policy, _ := in.inspect(ctx, name)
		all[i] = in.describe(name, route, policy)
	})
	return all, nil
}

// Policy reads a group's policy through a quorum.
func (in *Inspector) Policy(ctx context.Context, group string) (*pb.Policy, error) {
	entry, err := in.Client.Reader(ctx)(group, objects.PolicyKey)
	return decodePolicy(entry.GetValue()), err
}

// inspect is Confirm that also asks each member whether it votes.
func (in *Inspector) inspect(ctx context.Context, group string) (routing.Route, *pb.Policy, error) {
	if _, err := in.Locator.Locate(ctx, group); err != nil {
		return routing.Route{}, nil, err
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { in.Caller.AskMembers(ctx, group) })
	return in.Confirm(ctx, group)
}

// Confirm returns a group's members once a quorum of them has answered a read,
// which shows that they need their predecessors no more. Without a quorum it
// returns the last known ones, no policy, and the error.
func (in *Inspector) Confirm(ctx context.Context, group string) (routing.Route, *pb.Policy, error) {
	if _, err := in.Locator.Locate(ctx, group); err != nil {
		return routing.Route{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, routing.ConfirmTimeout)
	defer cancel()
	for {
		before := in.Routes.Config(group)
		policy, err := in.Policy(ctx, group)
		after := in.Routes.Get(group)
		if err != nil {
			return after, nil, err
		}
		if after.Config != nil && before.GetCurrent().GetBase() == after.Config.Current.Base {
			return after, policy, nil
		}
	}
}

func (in *Inspector) describe(name string, route routing.Route, policy *pb.Policy) *kithv1.Group {
	group := &kithv1.Group{Name: name, Available: policy != nil, Quorum: describeQuorums(route.Config.GetCurrent())}
	group.ReadsHandled, group.Consistency = in.readsHandled(name), string(traitsOf(route.Config).Consistency)
	if policy != nil {
		group.Replicas, group.ReplaceAfter = policy.Replicas, durationpb.New(replaceAfter(policy))
		group.ReadOnly = !api.Consistency(group.Consistency).Weak() && !in.Liveness.CanWrite(route, "")
	}
	group.Members = in.describeMembers(route)
	for _, id := range traitsOf(route.Config).Only {
		m, _ := in.Peers.Member(id)
		group.Only = append(group.Only, &kithv1.PeerRef{Id: id.String(), Name: m.Name})
	}
	group.Sides = sidesOf(in.Peers, in.Disputes.About(name, route.Config), route.Config)
	return group
}

func (in *Inspector) describeMembers(route routing.Route) (members []*kithv1.GroupMember) {
	for i, id := range replica.Members(route.Config) {
		m, known := in.Peers.Member(id)
		member := &kithv1.GroupMember{Id: id.String(), Name: m.Name, State: m.State.String(), Zone: m.Labels[zoneLabel], Seat: uint32(i + 1)}
		var why replica.Explanation
		switch what := in.Liveness.Hindrance(route.Group, id); {
		case slices.Contains(route.Lost, id):
			member.State = "lost"
			if in.Peers.Alive(id) {
				why = replica.Explanation{Reason: "it has lost its data", Advice: "It gets a new copy while the group has a quorum."}
			}
		case !known:
			member.State = monitor.Dead.String()
		case in.Peers.Alive(id) && what != replica.Unhindered:
			member.State, why = "not-voting", replica.Explain(what)
		}
		member.Reason, member.Advice = why.Reason, why.Advice
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b *kithv1.GroupMember) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Id, b.Id))
	})
	return members
}

// AwaitArranged waits until the group's members are those that its policy wants.
func (in *Inspector) AwaitArranged(ctx context.Context, name string) (*kithv1.Group, error) {
	for looked := time.Now(); ; {
		route, policy, err := in.Confirm(ctx, name)
		if err == nil && in.Planner.isArranged(route, in.Planner.wanted(route, policy)) {
			return in.describe(name, route, policy), nil
		}
		if err == nil && time.Since(looked) > reconcileEvery {
			if err := in.refuseIfHeldBack(ctx, route, policy); err != nil {
				return nil, err
			}
			looked = time.Now()
		}
		if !run.Sleep(ctx, routing.RetryEvery) {
			return nil, errors.New("the settings are saved, but the replicas are not in place yet; they go on moving, and `peer group show` tells when they are")
		}
	}
}

// readsHandled returns the read load of this peer's replica of a group, if it has one.
func (in *Inspector) readsHandled(group string) (count uint64) {
	if r := in.Replicas.Get(group); r != nil {
		r.Ask(func(n *commit.Node) { count = n.ReadsHandled() })
	}
	return count
}

// Splits returns the groups that this peer knows to be split, with their sides.
func (in *Inspector) Splits() (groups []*kithv1.Group) {
	for _, name := range in.Disputes.groupNames() {
		config := in.Routes.Config(name)
		if d := in.Disputes.About(name, config); d != nil {
			groups = append(groups, &kithv1.Group{Name: name, Sides: sidesOf(in.Peers, d, config)})
		}
	}
	return groups
}
