package groups

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/analysis"
	"example.com/kith/internal/run"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

// Health is how a group stands, as this peer sees it.
type Health struct {
	*kithv1.Group
	// Up counts the members that vote.
	Up int
	// Margin is how many more of them may fail, whichever they are, before
	// writes stop; or -1 if writes have stopped.
	Margin int
	// Needed are the peers without which the group cannot write.
	Needed []peer.ID
	// Figures are those of this peer's replica. Only HeldHealth sets them.
	Figures replica.Figures
}

// Survey asks every group for a quorum. While the main group cannot list the
// all, it asks those that this peer has heard of.
func (in *Inspector) Survey(ctx context.Context) []Health {
	listing, cancel := context.WithTimeout(ctx, routing.ConfirmTimeout)
	defer cancel()
	names, err := in.Registry.Names(listing)
	if err != nil {
		names = append(names, in.Routes.Groups()...)
	}
	for _, r := range in.Replicas.All() { // a restored main group may not know of them
		names = append(names, r.Group)
	}
	slices.Sort(names[1:])
	names = append(names[:1], slices.DeleteFunc(slices.Compact(names[1:]), func(name string) bool { return name == api.MainGroup })...)
	all := make([]Health, len(names))
	run.Each(names, func(i int, name string) { all[i] = in.Health(ctx, name) })
	return all
}

// Health asks one group for a quorum, for a few seconds at most.
func (in *Inspector) Health(ctx context.Context, group string) Health {
	ctx, cancel := context.WithTimeout(ctx, 2*routing.ConfirmTimeout)
	defer cancel()
	route, policy, _ := in.inspect(ctx, group)
	h := in.health(route, in.describe(group, route, policy), policy != nil)
	for _, id := range replica.Members(route.Config) {
		// One that seems dead may be back already, or be the group's only way back.
		if !slices.Contains(route.Lost, id) && !in.Liveness.CanWrite(route, id) {
			h.Needed = append(h.Needed, id)
		}
	}
	// The new members of a group cannot start without the old.
	if r := in.Replicas.Get(group); r != nil && !r.Status().Settled && replica.HasPeer(r.Status().Config.Previous, in.Peers.Self) && !slices.Contains(h.Needed, in.Peers.Self) {
		h.Needed = append(h.Needed, in.Peers.Self)
	}
	return h
}

// HeldHealth describes the groups of which this peer is a member. It asks no
// other peer, and no replica that may be busy.
func (in *Inspector) HeldHealth() (all []Health) {
	for _, r := range in.Replicas.All() {
		if status := r.Status(); status.Config != nil && r.IsMember(status) {
			route := routing.Route{Group: r.Group, Config: status.Config, Lost: replica.PeerIDs(status.Gone)}
			h := in.health(route, &kithv1.Group{Name: r.Group, Members: in.describeMembers(route)}, status.Writable)
			h.Figures = r.Figures()
			all = append(all, h)
		}
	}
	return all
}

func (in *Inspector) health(route routing.Route, group *kithv1.Group, hasQuorum bool) Health {
	var up quorum.Set
	for i, id := range replica.Members(route.Config) {
		if in.Liveness.Up(route, id) {
			up = up.With(i)
		}
	}
	h := Health{Group: group, Up: up.Len(), Margin: -1}
	switch {
	case route.Config == nil:
	case replica.ConsistencyOf(route.Config).Weak(): // any one replica takes writes
		h.Margin = h.Up - 1
	case hasQuorum:
		h.Margin = analysis.Margin(commit.Quorums(route.Config.Current), up)
	}
	return h
}
