package routing

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
)

// All writes to an ordered group conflict, so they go to one replica, which batches them.

// isSequenced reports whether a command is a write to an ordered group.
func (rt *Router) isSequenced(group string, cmd *objectpb.Command) bool {
	return replica.ConsistencyOf(rt.Routes.Config(group)) == api.Ordered && rt.Operations.Writes(cmd)
}

// PassesOn reports whether this peer's replica should leave a command to the sequencer.
func (rt *Router) PassesOn(r *replica.Replica, cmd *objectpb.Command) bool {
	return r.Ordering() != nil && rt.Operations.Writes(cmd) && r.Ordering().Sequencer() != rt.Peers.Self
}

// Sequencer returns the replica to which this peer would send a write to an ordered group.
func (rt *Router) Sequencer(group string) peer.ID {
	return rt.sequencerFirst(group, rt.Liveness.Candidates(group, ""))[0]
}

// sequencerFirst moves the sequencer to the front of some members, if it is up.
func (rt *Router) sequencerFirst(group string, members []peer.ID) []peer.ID {
	route := rt.Routes.Get(group)
	sequencer := route.sequencer
	if r := rt.Replicas.Get(group); r != nil && r.Ordering() != nil && r.IsMember(r.Status()) {
		sequencer = r.Ordering().Sequencer()
	}
	if at := slices.Index(members, sequencer); at > 0 && rt.Liveness.Up(route, sequencer) {
		return slices.Insert(slices.Delete(members, at, at+1), 0, sequencer)
	}
	return members
}

// noteSequencer takes what a replica has said.
func (t *Table) noteSequencer(group string, sequencer peer.ID) {
	if sequencer == "" || t.Get(group).sequencer == sequencer {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.groups[group]; ok {
		known.sequencer = sequencer
		t.groups[group] = known
	}
}
