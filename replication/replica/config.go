package replica

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
)

// Members returns the peers of the current members, in the order of the quorum system.
func Members(config *commitpb.Config) []peer.ID {
	return PeerIDs(commit.Members(config.GetCurrent()))
}

// PeerIDs returns the peers of some replicas.
func PeerIDs(addrs []commit.Addr) []peer.ID {
	ids := make([]peer.ID, len(addrs))
	for i, addr := range addrs {
		ids[i] = peer.ID(addr.Peer)
	}
	return ids
}

// HasPeer reports whether a peer holds one of the members.
func HasPeer(m *commitpb.Membership, id peer.ID) bool {
	for _, member := range m.GetMembers() {
		if string(member.Peer) == string(id) {
			return true
		}
	}
	return false
}

// Announcement is the name under which a group's replicas are located.
func Announcement(group string) string { return "group/" + group }

// Contests reports whether the replica has yet to decide about a config, or has
// decided against it. This peer then goes on using the replica's own incarnation.
func (r *Replica) Contests(config *commitpb.Config) bool {
	status := r.Status()
	return status.Contests(config) && r.IsMember(status) && r.ctx.Err() == nil
}

// GiveWay makes this peer use a rival incarnation, after which the replica is dropped.
func (r *Replica) GiveWay(rival *commitpb.Config) {
	r.env.Routes.Learn(r.Group, rival, nil)
	run.Wake(r.nudge)
}

// Retire stops a superseded replica from voting, and reports whether it may be dropped now.
func (r *Replica) Retire() bool {
	successor := r.env.Routes.Config(r.Group)
	status, running := r.Ask(func(n *commit.Node) { n.GiveWay(successor) })
	return status.Retired || !running
}

// IsSuperseded reports whether a later incarnation exists. Only that retires a member.
func (r *Replica) IsSuperseded() bool {
	status := r.Status()
	return status.Retired && r.IsMember(status) || commit.Supersedes(r.env.Routes.Config(r.Group), status.Config)
}
