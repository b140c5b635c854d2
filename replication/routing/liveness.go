package routing

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
)

// Liveness says which members of a group are up: alive, with their data, and not
// hindered from voting. Each peer judges the hindrances of its own replicas, and tells
// the others. Every description of a group and every safety check goes by Up.
type Liveness struct {
	Peers    *peers.View
	Routes   *Table
	Replicas *replica.Set

	hindrances hindrances
}

// Up reports whether a member of a group votes.
func (l *Liveness) Up(route Route, id peer.ID) bool {
	return l.HasData(route, id) && l.Hindrance(route.Group, id) == replica.Unhindered
}

// HasData reports whether a member of a group is alive and has its data.
func (l *Liveness) HasData(route Route, id peer.ID) bool {
	return l.Peers.Alive(id) && !slices.Contains(route.Lost, id)
}

// Missing names the members that are down, or have lost their data.
func (l *Liveness) Missing(route Route) (names []string) {
	for _, id := range replica.Members(route.Config) {
		if !l.HasData(route, id) {
			names = append(names, l.Peers.Name(id))
		}
	}
	return names
}

// CanWrite reports whether the members that are up, less one, are a write quorum.
func (l *Liveness) CanWrite(route Route, without peer.ID) bool {
	var live quorum.Set
	for i, id := range replica.Members(route.Config) {
		if id != without && l.Up(route, id) {
			live = live.With(i)
		}
	}
	return route.Config != nil && commit.Quorums(route.Config.Current).IsWrite(live)
}

// Candidates orders a group's members: the live ones first, and those as ranked.
func (l *Liveness) Candidates(group, key string) []peer.ID {
	route := l.Routes.Get(group)
	var up, down []peer.ID
	for _, id := range l.ranked(route, key) {
		if l.Up(route, id) {
			up = append(up, id)
		} else {
			down = append(down, id)
		}
	}
	return append(up, down...)
}

// home returns the first of the Candidates, and looks no further.
func (l *Liveness) home(group, key string) peer.ID {
	route := l.Routes.Get(group)
	members := l.ranked(route, key)
	return members[max(slices.IndexFunc(members, func(id peer.ID) bool { return l.Up(route, id) }), 0)]
}

// ranked orders a group's members by rendezvous hash of the key, or without one by distance.
func (l *Liveness) ranked(route Route, key string) []peer.ID {
	members := replica.Members(route.Config)
	if len(members) == 0 {
		return []peer.ID{l.Peers.Self}
	}
	costs := make(map[peer.ID]uint64, len(members))
	for _, id := range members {
		if key == "" {
			costs[id] = uint64(l.Peers.RTT(id))
		} else {
			hash := fnv.New64a()
			hash.Write([]byte(key))
			hash.Write([]byte(id))
			costs[id] = hash.Sum64() * 0x9e3779b97f4a7c15 >> 1
		}
	}
	slices.SortFunc(members, func(a, b peer.ID) int { return cmp.Compare(costs[a], costs[b]) })
	return members
}

// ErrNoQuorum says why a group may have failed to answer, and what to do.
func (l *Liveness) ErrNoQuorum(group string) error {
	route := l.Routes.Get(group)
	members, missing := replica.Members(route.Config), l.Missing(route)
	advice := "its replicas may be overloaded or cut off from each other; try again, or raise --timeout"
	if len(missing) > 0 && !l.CanWrite(route, "") {
		advice = fmt.Sprintf("%d of its %d replicas are down (%s); bring them back, or see `peer group recover` if they are lost for good",
			len(missing), len(members), strings.Join(missing, ", "))
	}
	if hindered := l.Hindered(route); hindered != "" && !l.CanWrite(route, "") {
		if len(missing) == 0 {
			advice = "too few of its replicas vote"
		}
		advice += ". " + hindered
	}
	return api.Errorf(api.ErrUnavailable, "no quorum of the group %q answered in time: %s", group, advice)
}
