package commit

import (
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Status is how a replica stands.
type Status struct {
	Config *pb.Config
	// Floor is the epoch up to which this replica durably has every commit.
	Floor uint32
	// Readable and Writable say that it serves and can reach such a quorum.
	Readable, Writable bool
	// Serving says that it is a member, and has all from before its time.
	Serving bool
	// Doubt says why it counts in no quorum until it has caught up, if that is so.
	Doubt pb.Doubt
	// Settled says that the current members no longer need the previous ones.
	Settled bool
	// CaughtUp says that it has a whole copy, and knows of no higher floor.
	CaughtUp bool
	// Enlisted says that it has never been a member.
	Enlisted bool
	// Retired says that the group has no more use for this replica's data.
	Retired bool
	// Gone are the current members whose data is known not to exist any more.
	Gone []Addr
	// Outdated are the current members that were last heard to run a release below the group's level.
	Outdated []Addr
	// KnownLevel is the highest level that every member is in reach and knows.
	KnownLevel uint32
	// Rival is a later incarnation that it Contests, and HoldsOut says that HoldOut has settled that.
	Rival    *pb.Config
	HoldsOut bool
}

// Status returns how the replica stands.
func (n *Node) Status() Status {
	_, behind := n.floorTarget()
	s := Status{
		Config: n.state.Config, Floor: n.syncedFloor, Serving: n.serving(), Doubt: n.state.Doubt,
		Readable: n.serving() && n.current.IsRead(n.reachable(n.current)), Writable: n.canWrite(),
		Settled: n.settled(), CaughtUp: n.syncedFloor > 0 && !behind, Enlisted: !n.state.WasMember,
	}
	s.Rival, s.HoldsOut, s.KnownLevel = n.rival, n.state.HeldOutAgainst != nil, n.knownLevel()
	s.Retired = n.superseded || n.state.WasMember && !n.isMember() && s.Settled
	for _, l := range n.linkOrder {
		if l.gone && n.current.index(l.addr) >= 0 {
			s.Gone = append(s.Gone, l.addr)
		} else if l.outdated && n.current.index(l.addr) >= 0 {
			s.Outdated = append(s.Outdated, l.addr)
		}
	}
	return s
}

// Equal reports whether two statuses of one Node are the same.
func (s Status) Equal(other Status) bool {
	return s.Config == other.Config && s.Floor == other.Floor && s.Readable == other.Readable && s.Writable == other.Writable &&
		s.Settled == other.Settled && s.CaughtUp == other.CaughtUp && s.Enlisted == other.Enlisted && s.Retired == other.Retired &&
		s.Serving == other.Serving && s.Doubt == other.Doubt && slices.Equal(s.Gone, other.Gone) &&
		s.Rival == other.Rival && s.HoldsOut == other.HoldsOut && s.KnownLevel == other.KnownLevel && slices.Equal(s.Outdated, other.Outdated)
}
