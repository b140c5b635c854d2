package replication

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
)

// Ordering returns what serves this peer's replica of an ordered group.
type Ordering func(OrderingEnv, *replica.Replica) replica.Ordering

// OrderingEnv is what that may use beside the replica.
type OrderingEnv struct {
	Self   peer.ID
	Client *objects.Client
	// Up reports whether a member of the group is alive and votes.
	Up  func(peer.ID) bool
	RTT func(peer.ID) time.Duration
	// CanWrite reports whether a write quorum is up. It is false also while disks are low, when
	// leases are still renewed and ended.
	CanWrite func() bool
	// Full reports whether the group takes no writes, and deleting from this peer's disk would help.
	Full func() bool
	// Wall is the time by which objects expire.
	Wall func() time.Time
}
