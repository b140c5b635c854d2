package replica

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// FreezeFor is the longest that one Freeze holds up the group's writes.
const FreezeFor = 2 * time.Second

// Digest stands for the users' data on a disk. It leaves out what a new
// incarnation changes in any case: versions, and the names of uploads.
func Digest(ctx context.Context, from commit.Disk) ([]byte, error) {
	sum := make([]byte, sha256.Size)
	err := objects.Salvage(from, func(key string, o commit.Object) error {
		if !objects.IsUsersData(key) {
			return ctx.Err()
		}
		cell := &objectpb.Cell{}
		if err := proto.Unmarshal(o.Value, cell); err != nil {
			return err
		}
		cell.Version = 0
		if cell.Manifest != nil {
			cell.Manifest.Upload = nil
		}
		item := sha256.Sum256(wire.Encode(&pb.BackupItem{Key: []byte(key), Value: wire.Encode(cell)}))
		subtle.XORBytes(sum, sum, item[:]) // intents come last, so the order must not matter
		return ctx.Err()
	}, nil)
	return sum, err
}

// HasDigest reports whether the users' data in the group, with every write that
// a quorum has acknowledged so far, has the digest.
func (r *Replica) HasDigest(ctx context.Context, digest []byte) (bool, error) {
	if err := r.Freeze(ctx); err != nil {
		return false, err
	}
	snapshot, err := r.env.Store.Snapshot()
	thawed := r.CallBack(ctx, (*commit.Node).Thaw)
	if err != nil {
		return false, err
	}
	defer snapshot.Close()
	if thawed != nil {
		return false, thawed
	}
	found, err := Digest(ctx, Disk{ID: r.ID, From: snapshot})
	return bytes.Equal(found, digest), err
}

// Freeze brings the replica up to date, and holds up the group's writes until Thaw.
func (r *Replica) Freeze(ctx context.Context) error {
	return r.CallBack(ctx, func(n *commit.Node, done func(error)) { n.Freeze(FreezeFor, done) })
}
