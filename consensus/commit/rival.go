package commit

import (
	"cmp"
	"time"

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
	return c.Incarnation == s.Rival.GetIncarnation() || c.Origin != nil && !Overrules(c, s.Config)
}

// Overrules reports whether an admin has chosen a's side against b's.
func Overrules(a, b *pb.Config) bool {
	return a.Origin.GetOverrules() && a.Origin.GetParent() == Lineage(b)
}

func (n *Node) learnOfRival(c *pb.Config) {
	switch {
	case !n.isMember() || !(Status{Config: n.state.Config, Rival: n.rival}).Contests(c):
		n.GiveWay(c)
	case Newer(c, n.rival):
		n.rival = keepOrigin(c, n.rival)
		if n.state.HeldOutAgainst != nil {
			n.HoldOut(func(error) {})
		}
	}
}

// promotionGrace is how long a member that is to give way waits for the outcome of a
// promotion. That stays unknown if the other members have given way already.
const promotionGrace = 10 * time.Second

// GiveWay retires this replica if c supersedes its config. Having voted for a promotion
// past c, it first awaits the outcome, and stays if that commits: c's side gives
// way to the promoted one, and nobody would be left.
func (n *Node) GiveWay(c *pb.Config) {
	if !Supersedes(c, n.state.Config) || !Newer(c, n.successor) {
		return
	}
	if n.successor == nil {
		n.successorDue = n.after(promotionGrace, func() {})
	}
	n.successor = c
	n.stepSuccessor()
}

func (n *Node) stepSuccessor() {
	switch c := n.successor; {
	case c == nil:
		return
	case !Supersedes(c, n.state.Config):
	case n.votedIncarnation() > c.Incarnation && n.successorDue.active():
		return
	default:
		n.superseded = true
	}
	n.successor = nil
	n.successorDue.stop()
}

// votedIncarnation returns the incarnation of the config for which this replica holds an intent, or 0.
func (n *Node) votedIncarnation() uint32 {
	if in := n.writers[configKey].holder; in != nil {
		for _, w := range in.Writes {
			if c := (&pb.Config{}); string(w.Key) == configKey && proto.Unmarshal(w.Value, c) == nil {
				return c.Incarnation
			}
		}
	}
	return 0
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
