package commit

import (
	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// A replica that is a write quorum by itself goes on when its disk has gone back.
// If the group has had other members since, the replica is then forked: its commits
// and its floor are not the group's, and no catching up would take them back.

// forkedFrom reports whether a newer config of the same history shows that this
// replica is forked. One that is in every write quorum has voted for any change of
// members, and one that is still in doubt has decided nothing.
func (n *Node) forkedFrom(c *pb.Config) bool {
	if c.Current.Base == n.current.base || n.doubt != nil || !n.serving() {
		return false
	}
	_, voted := n.writers[configKey]
	alone := n.current.IsWrite(quorum.Set(0).With(n.current.index(n.opts.Self)))
	return alone && !voted
}

// isForked reports whether the sender has taken an earlier membership into the
// epochs of the current one.
func (n *Node) isForked(env *pb.Envelope) bool {
	return n.state.Config.Incarnation <= env.Base && env.Base < n.current.base && n.current.base <= env.Epoch
}
