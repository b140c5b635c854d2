package replication

import (
	"bytes"
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/pb/fragmentpb"
	"example.com/kith/internal/pb/objectpb"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
)

// fragmentKey is the key of a backup's items that are fragments. Those of a
// large object follow it, in order.
const fragmentKey = "f"

// manifestIn returns a stored object's cell if it is a large one.
func manifestIn(key string, value []byte) *objectpb.Cell {
	cell := &objectpb.Cell{}
	if !strings.HasPrefix(key, objects.UserPrefix) || proto.Unmarshal(value, cell) != nil || cell.Manifest == nil {
		return nil
	}
	return cell
}

// preserveFragments keeps the values of a snapshot's large objects from being
// collected, should they be replaced, until stop is called.
func (r *replica) preserveFragments() (stop func()) {
	ctx, stop := context.WithCancel(r.ctx)
	r.s.start(func(context.Context) { r.s.fragments.Preserve(ctx, r.group, peerNames(membersOf(r.status().Config))) })
	return stop
}

// addFragments follows a large object in a backup with its value.
func (r *replica) addFragments(file *backupWriter, key string, value []byte) error {
	cell := manifestIn(key, value)
	if cell == nil {
		return nil
	}
	upload := &fragmentpb.Upload{Id: cell.Manifest.Upload, Group: r.group, Name: nameOfKey([]byte(key))}
	return r.s.fragments.Read(r.ctx, upload, cell.Manifest.Hashes, backupStart, func(data []byte) error { return file.add(fragmentKey, data) })
}

// unpacker takes the fragments out of a backup that is being restored, and keeps
// them on this peer until the new incarnation names them.
type unpacker struct {
	s        *Service
	group    string
	plant    func(key string, value []byte) error
	upload   *fragmentpb.Upload
	expected [][]byte
	releases []func()
}

func (u *unpacker) take(key string, value []byte) error {
	if (key == fragmentKey) != (len(u.expected) > 0) {
		return errBadBackup("a large object is not whole")
	}
	if key == fragmentKey {
		hash, err := u.s.fragments.Import(u.upload, value)
		if err == nil && !bytes.Equal(hash, u.expected[0]) {
			err = errBadBackup("a large object is not whole")
		}
		u.expected = u.expected[1:]
		return err
	}
	if cell := manifestIn(key, value); cell != nil {
		// The saved upload may still exist, in another group or about to be collected.
		u.upload, u.expected = newUpload(u.group, nameOfKey([]byte(key))), cell.Manifest.Hashes
		release, err := u.s.fragments.Pin(u.upload)
		if err != nil {
			return err
		}
		cell.Manifest.Upload, u.releases = u.upload.Id, append(u.releases, release)
		value = wire.Encode(cell)
	}
	return u.plant(key, value)
}

// finish gives the other replicas their fragments, if the restore has succeeded.
func (u *unpacker) finish(ctx context.Context, restored bool) {
	if restored && len(u.releases) > 0 {
		ctx, cancel := context.WithTimeout(ctx, backupIdle)
		defer cancel()
		_ = u.s.fragments.Settle(ctx, u.group) // upkeep goes on with it
	}
	for _, release := range u.releases {
		release()
	}
}
