package routing

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// choice is a member that a request may be sent to.
type choice struct {
	id peer.ID
	// up is as in Liveness. connected says that asking it needs no dial.
	up, connected bool
	rtt           time.Duration // 0 if it is not known
}

// nearestFirst orders a group's members for a request that any of them serves as well.
// The key, if there is one, picks among those that are about equally near.
func (rt *Router) nearestFirst(group, key string) []peer.ID {
	choices := rt.choices(group, key)
	for i := range choices {
		choices[i].rtt = rt.distance(choices[i].id)
	}
	sortByDistance(choices)
	return readyFirst(choices)
}

// homeFirst orders a group's members so that all peers send a key to the same one.
func (rt *Router) homeFirst(group, key string) []peer.ID { return readyFirst(rt.choices(group, key)) }

func (rt *Router) choices(group, key string) []choice {
	route := rt.Routes.Get(group)
	members := rt.Liveness.ranked(route, key)
	choices := make([]choice, len(members))
	for i, id := range members {
		c := choice{id: id, up: rt.Liveness.Up(route, id), connected: rt.Peers.Connected(id)}
		if c.up && id != rt.Peers.Self {
			rt.survey(group, id)
		}
		choices[i] = c
	}
	return choices
}

// sortByDistance keeps the order of the members that are about as near as the
// nearest, so that the noise in a local network's round trips decides nothing.
func sortByDistance(choices []choice) {
	const unknown, noise = time.Hour, 5 * time.Millisecond
	nearest := unknown
	for _, c := range choices {
		if c.up && c.connected {
			nearest = min(nearest, cmp.Or(c.rtt, unknown))
		}
	}
	distance := func(c choice) time.Duration { return max(cmp.Or(c.rtt, unknown), nearest+nearest/4+noise) }
	slices.SortStableFunc(choices, func(a, b choice) int { return cmp.Compare(distance(a), distance(b)) })
}

// readyFirst puts off the members that need a dial, and then those that are down. One
// that has just been killed counts as up for as long as dialling it takes to fail.
func readyFirst(choices []choice) []peer.ID {
	rank := func(c choice) int {
		switch {
		case !c.up:
			return 2
		case !c.connected:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(choices, func(a, b choice) int { return cmp.Compare(rank(a), rank(b)) })
	ids := make([]peer.ID, len(choices))
	for i, c := range choices {
		ids[i] = c.id
	}
	return ids
}
