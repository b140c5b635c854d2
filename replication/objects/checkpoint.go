package objects

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	pb "example.com/kith/replication/objects/objectpb"
)

// A checkpoint is a run's private copy: the versions that it read, and the
// changes that it has not yet committed. Nobody else has seen those, so going
// back to a checkpoint, or dropping it, concerns no other computation. The
// threads of a computation share one, in the primary group.
//
// Nothing here bears on safety: the commit validates every read again.

// checkpointTimeout is how long a run waits for a checkpoint to be saved.
const checkpointTimeout = 5 * time.Second

// checkpoints is one run's dealings with its computation's checkpoint.
type checkpoints struct {
	client   *Client // nil within a replica's batch
	key      string  // set once the run has shown an interest
	sequence uint64
}

// checkpointed reports whether the operation is a whole computation, with a
// name. A nested one cannot resume, because its caller's stack is not saved.
func (o *invocation) checkpointed() bool {
	id := cmp.Or(o.txn.RequestId, ComputationOf(o.ctx).GetId())
	if o.checkpoints.client == nil || o.depth > 0 || len(o.txn.Steps) > 1 || id == "" {
		return false
	}
	if o.checkpoints.key == "" {
		o.checkpoints.key = fmt.Sprintf("%scheckpoint/%x", SpacePrefix, sha256.Sum256(append(fingerprint(o.txn), id...)))
	}
	return true
}

func (o *invocation) Resume() ([]byte, bool) {
	if !o.checkpointed() {
		return nil, false
	}
	saved, _, err := o.loadCheckpoint(o.ctx)
	var entries map[objectKey]*pb.Entry
	if err == nil && saved.Sequence > 0 {
		entries, err = o.reread(o.ctx, saved)
	}
	o.copy.Err = cmp.Or(o.copy.Err, err)
	if entries == nil {
		return nil, false
	}
	for at, entry := range entries {
		s, err := o.copy.slot(at.group, at.key)
		o.err = cmp.Or(o.err, err)
		if err == nil {
			s.read = entry
		}
	}
	for _, part := range saved.Parts {
		for _, change := range part.Changes {
			o.err = cmp.Or(o.err, o.copy.Change(part.Group, change))
		}
	}
	for op := range saved.Versions {
		_, _ = o.find(op) // notes the version, which reread has compared
	}
	o.checkpoints.sequence = saved.Sequence
	return saved.Progress, true
}

// loadCheckpoint returns sequence 0 if there is none, and the object's version.
func (e *evaluation) loadCheckpoint(ctx context.Context) (*pb.Checkpoint, uint64, error) {
	entry, err := e.checkpoints.client.Reader(ctx)(e.txn.Group, e.checkpoints.key)
	saved := &pb.Checkpoint{}
	if proto.Unmarshal(entry.GetValue(), saved) != nil {
		saved.Reset()
	}
	return saved, entry.GetVersion(), err
}

// reread returns the objects that a checkpoint had read. It returns nil if one
// has changed since, or the code has: a run that went on could never commit, or
// would mix two versions.
func (e *evaluation) reread(ctx context.Context, saved *pb.Checkpoint) (map[objectKey]*pb.Entry, error) {
	for op, version := range saved.Versions {
		if found, _ := e.ops.Find(ctx, op); found.Version != version {
			return nil, nil
		}
	}
	entries := map[objectKey]*pb.Entry{}
	for _, part := range saved.Parts {
		for _, expect := range part.Expects {
			entry, err := e.checkpoints.client.Reader(ctx)(part.Group, string(expect.Key))
			if err != nil || entry.Version != expect.Version {
				return nil, err
			}
			entries[objectKey{part.Group, string(expect.Key)}] = entry
		}
	}
	return entries, nil
}

func (o *invocation) Checkpoint(progress []byte) error {
	if err := cmp.Or(o.copy.Err, o.err); err != nil || !o.checkpointed() {
		return cmp.Or(err, o.ctx.Err())
	}
	o.checkpoints.sequence++
	mine := &pb.Checkpoint{Sequence: o.checkpoints.sequence, Progress: progress, Parts: o.copy.Effects(nil, nil, nil).Parts, Versions: o.versions}
	if size := proto.Size(mine); size > api.MaxValueBytes {
		return api.Errorf(api.ErrInvalid, "the checkpoint has %d bytes, counting the objects that were changed; the limit is 4 MiB", size)
	}
	ctx, cancel := context.WithTimeout(o.ctx, checkpointTimeout)
	defer cancel()
	// A run that can no longer commit stops here, and displaces no checkpoint.
	reads := make([]*pb.Part, len(mine.Parts))
	for i, part := range mine.Parts {
		reads[i] = &pb.Part{Group: part.Group, Expects: part.Expects}
	}
	if err := o.checkpoints.client.validate(ctx, reads); errors.Is(err, ErrConflict) {
		o.copy.Err = err
		return err
	} else if err == nil {
		o.saveCheckpoint(ctx, mine)
	}
	return o.ctx.Err()
}

// saveCheckpoint leaves one in place that is usable and no less advanced. A
// failure is not the run's: the next checkpoint tries again.
func (e *evaluation) saveCheckpoint(ctx context.Context, mine *pb.Checkpoint) {
	saved, version, err := e.loadCheckpoint(ctx)
	if err != nil {
		return
	}
	if saved.Sequence >= mine.Sequence {
		if usable, err := e.reread(ctx, saved); usable != nil || err != nil {
			return
		}
	}
	c, key := e.checkpoints.client, []byte(e.checkpoints.key)
	_, _ = c.commitAtPrimary(ctx, c.NewRequest(), e.txn.Group, &pb.Commit{Reply: &pb.Reply{}, Part: &pb.Part{
		Group:   e.txn.Group,
		Expects: []*pb.Expectation{{Key: key, Version: version}},
		Changes: []*pb.Change{{Key: key, Value: encode(mine), Expires: ExpiresAfter(c.Cluster.Now(), ReceiptLife)}},
	}})
}

// dropCheckpoint has the commit delete the checkpoint.
func (e *evaluation) dropCheckpoint(effects *pb.Effects) {
	if e.checkpoints.key == "" {
		return
	}
	primary := partOf(effects, e.txn.Group)
	primary.Changes = append(primary.Changes, &pb.Change{Key: []byte(e.checkpoints.key), Delete: true})
	if !slices.Contains(effects.Parts, primary) {
		effects.Parts = append(effects.Parts, primary)
	}
}
