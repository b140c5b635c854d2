package replication

import (
	"context"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/analysis"
)

// Health is how a group stands, as this peer sees it.
type Health struct {
	*kithv1.Group
	// Up counts the members that vote.
	Up int
	// Margin is how many more of them may fail, whichever they are, before
	// writes stop; or -1 if writes have stopped.
	Margin int
	// Needed are the live peers without which the group cannot write.
	Needed []peer.ID
}

// Survey asks every group for a quorum. While the main group cannot list the
// groups, it asks those that this peer has heard of.
func (s *Service) Survey(ctx context.Context) []Health {
	listing, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	names, err := s.groupNames(listing)
	if err != nil {
		s.routes.mu.RLock()
		names = slices.AppendSeq(names, maps.Keys(s.routes.groups))
		s.routes.mu.RUnlock()
	}
	for _, r := range s.allHeld() { // a restored main group may not know of them
		names = append(names, r.group)
	}
	slices.Sort(names[1:])
	names = append(names[:1], slices.DeleteFunc(slices.Compact(names[1:]), func(name string) bool { return name == api.MainGroup })...)
	groups := make([]Health, len(names))
	router{s}.Parallel(len(names), func(i int) { groups[i] = s.Health(ctx, names[i]) })
	return groups
}

// Health asks one group for a quorum, for a few seconds at most.
func (s *Service) Health(ctx context.Context, group string) Health {
	ctx, cancel := context.WithTimeout(ctx, 2*confirmTimeout)
	defer cancel()
	route, policy, _ := s.inspect(ctx, group)
	h := s.health(route, s.describe(group, route, policy), policy != nil)
	for _, id := range membersOf(route.config) {
		if s.hasData(route, id) && !s.canWrite(route, id) {
			h.Needed = append(h.Needed, id)
		}
	}
	// The new members of a group cannot start without the old.
	if r := s.held(group); r != nil && !r.status().Settled && hasPeer(r.status().Config.Previous, s.self) && !slices.Contains(h.Needed, s.self) {
		h.Needed = append(h.Needed, s.self)
	}
	return h
}

// HeldHealth describes the groups of which this peer is a member. It asks no
// other peer, and no replica that may be busy.
func (s *Service) HeldHealth() (groups []Health) {
	for _, r := range s.allHeld() {
		if status := r.status(); status.Config != nil && r.isMember(status) {
			route := route{group: r.group, config: status.Config}
			for _, gone := range status.Gone {
				route.lost = append(route.lost, peer.ID(gone.Peer))
			}
			groups = append(groups, s.health(route, &kithv1.Group{Name: r.group, Members: s.describeMembers(route)}, status.Writable))
		}
	}
	return groups
}

func (s *Service) health(route route, group *kithv1.Group, hasQuorum bool) Health {
	var up quorum.Set
	for i, id := range membersOf(route.config) {
		if s.up(route, id) {
			up = up.With(i)
		}
	}
	h := Health{Group: group, Up: up.Len(), Margin: -1}
	switch {
	case route.config == nil:
	case traitsOf(route.config).Consistency != api.Strict: // any one replica takes writes
		h.Margin = h.Up - 1
	case hasQuorum:
		h.Margin = analysis.Margin(commit.Quorums(route.config.Current), up)
	}
	return h
}
