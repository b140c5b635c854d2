package replication

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// isUsersData reports whether a key holds what users have written: an object, a
// lock, a message, a task or a plugin.
func isUsersData(key string) bool {
	if key == topicHeadKey || key == topicGapsKey { // a new incarnation changes them
		return false
	}
	return slices.ContainsFunc([]string{objects.UserPrefix, objects.SpacePrefix, objects.SystemPrefix + ledger.PluginPrefix},
		func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// digestOf stands for the users' data on a disk. It leaves out what a new
// incarnation changes in any case: versions, and the names of uploads.
func digestOf(ctx context.Context, from commit.Disk) ([]byte, error) {
	sum := make([]byte, sha256.Size)
	err := commit.Salvage(from, func(key string, o commit.Object) error {
		if !isUsersData(key) {
			return ctx.Err()
		}
		cell := &objectpb.Cell{}
		if err := proto.Unmarshal(o.Value, cell); err != nil {
			return err
		}
		if cell.Version = 0; cell.Manifest != nil {
			cell.Manifest.Upload = nil
		}
		item := sha256.Sum256(wire.Encode(&pb.BackupItem{Key: []byte(key), Value: wire.Encode(cell)}))
		subtle.XORBytes(sum, sum, item[:]) // intents come last, so the order must not matter
		return ctx.Err()
	})
	return sum, err
}

// hasDigest reports whether the users' data in the group, with every write that
// a quorum has acknowledged so far, has the digest.
func (r *replica) hasDigest(ctx context.Context, digest []byte) (bool, error) {
	if err := r.freeze(ctx); err != nil {
		return false, err
	}
	snapshot, err := r.s.Store.Snapshot()
	thawed := r.callBack(ctx, (*commit.Node).Thaw)
	if err != nil {
		return false, err
	}
	defer snapshot.Close()
	if thawed != nil {
		return false, thawed
	}
	found, err := digestOf(ctx, disk{r.id, snapshot})
	return bytes.Equal(found, digest), err
}

func (r *replica) freeze(ctx context.Context) error {
	return r.callBack(ctx, func(n *commit.Node, done func(error)) { n.Freeze(freezeFor, done) })
}
