package replica

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Ordering keeps the users' objects at one replica of an ordered group.
type Ordering interface {
	// Run works until the replica stops.
	Run(context.Context)
	// Execute runs a command, by itself or through submit.
	Execute(ctx context.Context, cmd *objectpb.Command, writes bool, submit SubmitFunc) (*objectpb.Result, error)
	// Sequencer returns the replica that should take the group's writes.
	Sequencer() peer.ID

	// The rest is called on the loop: with each key that changes in the local copy, after
	// each flush, and for a run that does not go through Execute.
	Changed(key string)
	Flushed(*commit.Node) error
	Open(v *commit.View, now time.Time, writer []byte) (objects.Log, error)
}

// SubmitFunc runs a command as a job of the commit protocol.
type SubmitFunc func(context.Context, *objectpb.Command, objects.OpenLog) (*objectpb.Result, error)

// ConsistencyOf returns a group's kind.
func ConsistencyOf(config *commitpb.Config) api.Consistency {
	kind := config.GetKind()
	consistency := api.Consistency(kind.GetConsistency())
	// When the first release restores a group, it keeps the kind but brings a strict group's objects.
	if kind == nil || consistency == api.Ordered && kind.Founded != commit.Lineage(config) {
		return api.Strict
	}
	return consistency
}

// FirstLevel returns the level at which a group is founded. It keeps the first release,
// which knows no log, from ever holding an ordered group.
func FirstLevel(consistency api.Consistency) uint32 {
	if consistency == api.Ordered {
		return commit.Level1
	}
	return 0
}

// Ordering returns nil unless the group is ordered.
func (r *Replica) Ordering() Ordering { return r.ordering }
