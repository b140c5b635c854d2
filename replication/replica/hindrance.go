package replica

import (
	"time"

	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/store"
	pb "example.com/kith/replication/replica/replicapb"
)

// Unhindered says that nothing keeps a replica from voting.
const Unhindered = pb.Hindrance_HINDRANCE_UNSPECIFIED

// joiningTakes is how long a change of members may keep one from serving, unremarked.
const joiningTakes = 2 * time.Second

// Explanation tells an operator why a replica does not vote, and what to do.
type Explanation struct{ Reason, Advice string }

var explanations = map[pb.Hindrance]Explanation{
	pb.Hindrance_HINDRANCE_TWIN: {"its identity was seen running twice",
		"Stop the copy and delete its data directory, and then restart the original."},
	pb.Hindrance_HINDRANCE_COPIED: {"its files are a copy, which may be out of date",
		"It catches up by itself from a quorum of the other replicas. If too few of those vote, and these files were moved " +
			"and not put back from an earlier time, run `peer adopt` there."},
	pb.Hindrance_HINDRANCE_BEHIND: {"its files have gone back in time",
		"It catches up by itself from a quorum of the other replicas. Bring those back, or see `peer group recover` if they are lost."},
	pb.Hindrance_HINDRANCE_DISK_FULL:  {"its disk is nearly full, or it is out of file descriptors", "`peer doctor` there says which. Free some space, or delete objects."},
	pb.Hindrance_HINDRANCE_JOINING:    {"it is still copying from the replicas before it", "Keep those running."},
	pb.Hindrance_HINDRANCE_NO_REPLICA: {"its replica is not running", "See `peer doctor` and the log there."},
	pb.Hindrance_HINDRANCE_OUTDATED:   {"it runs an older release than the group needs", "Upgrade `peer` there."},
	pb.Hindrance_HINDRANCE_SILENT:     {"it does not answer", "See `peer doctor` there; it may be overloaded, paused or cut off."},
}

// Explain puts a hindrance into words.
func Explain(h pb.Hindrance) Explanation {
	if known, ok := explanations[h]; ok {
		return known
	}
	return Explanation{"a newer version of peer says so", "See `peer doctor` there."}
}

func hindranceOf(doubt commitpb.Doubt) pb.Hindrance {
	if doubt == commitpb.Doubt_DOUBT_COPIED {
		return pb.Hindrance_HINDRANCE_COPIED
	}
	return pb.Hindrance_HINDRANCE_BEHIND
}

// Hindrance returns what keeps this peer's replica of a group from voting, if anything.
func (s *Set) Hindrance(group string) pb.Hindrance {
	r := s.Get(group)
	if r == nil {
		return pb.Hindrance_HINDRANCE_NO_REPLICA
	}
	switch now := r.state.Load(); {
	case s.silenced.Load():
		return pb.Hindrance_HINDRANCE_TWIN
	case r.ctx.Err() != nil:
		return pb.Hindrance_HINDRANCE_NO_REPLICA
	case now.Doubt != commitpb.Doubt_DOUBT_UNSPECIFIED:
		return hindranceOf(now.Doubt)
	case s.Store.Space() != store.Roomy:
		return pb.Hindrance_HINDRANCE_DISK_FULL
	case !now.Serving && r.IsMember(now.Status) && time.Since(now.memberSince) > joiningTakes:
		return pb.Hindrance_HINDRANCE_JOINING
	}
	return Unhindered
}
