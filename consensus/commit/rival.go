package commit

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Lineage identifies the replicas that share one history. A promotion keeps it,
// and a restore or a recovery begins another.
func Lineage(c *pb.Config) uint32 { return cmp.Or(c.GetOrigin().GetLineage(), c.GetIncarnation()) }

// Supersedes reports whether a is of a later incarnation than b, with other replicas.
func Supersedes(a, b *pb.Config) bool {
	return a.GetIncarnation() > b.GetIncarnation() && Lineage(a) != Lineage(b)
}

// Contests reports whether a member stays one when it learns of c, although c
// supersedes its own config. c was then founded in the belief that the member's
// quorum was lost, and its driver has to find out whether that is so.
func (s Status) Contests(c *pb.Config) bool {
	if !Supersedes(c, s.Config) {
		return false
	}
	overruled := c.Origin.GetOverrules() && c.Origin.GetParent() == Lineage(s.Config)
	return c.Incarnation == s.Rival.GetIncarnation() || c.Origin != nil && !overruled
}

func (n *Node) learnOfRival(c *pb.Config) {
	switch {
	case !n.isMember() || !(Status{Config: n.state.Config, Rival: n.rival}).Contests(c):
		n.superseded = true
	case Newer(c, n.rival):
		n.rival = keepOrigin(c, n.rival)
		if n.state.HeldOutAgainst != nil {
			n.HoldOut(func(error) {})
		}
	}
}

// keepOrigin returns c, with the origin of the known config if a peer that
// does not know the field has passed the same incarnation on without it.
func keepOrigin(c, known *pb.Config) *pb.Config {
	if c.Origin == nil && known.GetOrigin() != nil && c.Incarnation == known.Incarnation {
		c = proto.CloneOf(c)
		c.Origin = known.Origin
	}
	return c
}

// forgetOutrankedRival is called when the config has changed.
func (n *Node) forgetOutrankedRival() {
	if !Supersedes(n.rival, n.state.Config) {
		n.rival, n.state.HeldOutAgainst = nil, nil
	}
}

// HoldOut records that this replica does not give way to its rival, also after
// a restart, and calls done once that is synced.
func (n *Node) HoldOut(done func(error)) {
	n.state.HeldOutAgainst = n.rival
	n.saveState()
	n.journal.afterSync(func() { done(nil) })
}

// Promotion returns the job that gives the group a later incarnation number, so
// that it outranks a rival. It is a Reconfiguration of the membership that has
// the given base to the same members, and their objects stay.
func Promotion(base, incarnation uint32, origin *pb.Origin, done func(error)) *Job {
	return editConfig(func(c *pb.Config) bool {
		if c.Current.Base != base || incarnation <= c.Epoch || incarnation >= lastEpoch {
			return false
		}
		promoted := proto.CloneOf(origin)
		promoted.Lineage = Lineage(c)
		c.Previous, c.Current = c.Current, proto.CloneOf(c.Current)
		c.Epoch, c.Incarnation, c.Current.Base, c.Origin = incarnation, incarnation, incarnation, promoted
		return true
	}, done)
}
