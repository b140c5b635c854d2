package backup

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// fragmentKey is the key of a backup's items that are fragments. Those of a
// large object follow it, in order.
const fragmentKey = "f"

// manifestIn returns a stored object's cell if it is a large one.
func manifestIn(key string, value []byte) *objectpb.Cell {
	cell := &objectpb.Cell{}
	isCell := strings.HasPrefix(key, objects.UserPrefix) || strings.HasPrefix(key, objects.SpacePrefix)
	if !isCell || proto.Unmarshal(value, cell) != nil || cell.Manifest == nil {
		return nil
	}
	return cell
}

// HasLarge reports whether a backup has one of the named large objects.
func HasLarge(file io.Reader, names []string) (found bool) {
	if reader, err := newBackupReader(file); err == nil {
		_ = reader.each(func(item *pb.BackupItem) error { // a damaged file may be of some use yet
			found = found || manifestIn(string(item.Key), item.Value) != nil && slices.Contains(names, objects.NameOfKey(item.Key))
			return nil
		})
	}
	return found
}

// maxLostNames bounds the lost objects that a summary names. The log has all.
const maxLostNames = 1000

// packer finds the values of a group's large objects, for a backup.
type packer struct {
	fragments *fragments.Service
	log       *slog.Logger
	group     string
	layout    func() fragments.Layout
	// lost names the objects of which a part is nowhere to be found.
	lost []string
	// leaveOut treats every large object as lost, for want of space.
	leaveOut bool
}

// survivorsLayout is the layout of an incarnation that has no quorum to wait for:
// what this peer and those that it reaches do not have counts as lost.
func survivorsLayout(self peer.ID, config *commitpb.Config) fragments.Layout {
	others := slices.DeleteFunc(replica.Members(config), func(id peer.ID) bool { return id == self })
	ids := append([]peer.ID{self}, others[:min(len(others), quorum.MaxMembers-1)]...)
	return fragments.Layout{Peers: peers.Strings(ids), Quorums: firstAlone{}}
}

// firstAlone is the quorum system in which only the first member counts.
type firstAlone struct{}

func (firstAlone) IsRead(s quorum.Set) bool { return s.Has(0) }

func (firstAlone) IsWrite(s quorum.Set) bool { return s.Has(0) }

// preserve keeps the values of a snapshot's large objects from being collected,
// should they be replaced, until stop is called.
func (p *packer) preserve(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { p.fragments.Preserve(ctx, p.group, p.layout().Peers) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (p *packer) uploadOf(key string, cell *objectpb.Cell) *fragmentpb.Upload {
	return fragments.UploadOf(cell.Manifest.Upload, p.group, key)
}

// checkWhole reports whether a stored object's value can be had, and notes the
// object as lost otherwise.
func (p *packer) checkWhole(ctx context.Context, key string, value []byte) (bool, error) {
	cell := manifestIn(key, value)
	if cell == nil {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Idle/2)
	defer cancel()
	upload := p.uploadOf(key, cell)
	switch lost, err := p.fragments.Lost(ctx, p.layout(), upload, cell.Manifest.Hashes); {
	case err != nil:
		return false, err
	case lost:
		p.log.Error("a large object is lost: no replica has one of its parts", "group", p.group, "object", upload.Name)
	case p.leaveOut:
		p.log.Error("the disk has no room to save a superseded replica's large object", "group", p.group, "object", upload.Name)
	default:
		return true, nil
	}
	if len(p.lost) < maxLostNames {
		p.lost = append(p.lost, upload.Name)
	}
	return false, nil
}

// noteTorn notes an object of which a replica that was catching up has only some pieces.
func (p *packer) noteTorn(key string, kept bool) {
	name := objects.NameOfKey([]byte(key))
	p.log.Error("the replica has only a part of an object's last change", "group", p.group, "object", name, "kept", kept)
	if !kept && len(p.lost) < maxLostNames {
		p.lost = append(p.lost, name)
	}
}

// add writes an object to a backup, a large one followed by its value. It leaves
// out one that is lost.
func (p *packer) add(ctx context.Context, file *backupWriter, item *pb.BackupItem) (added bool, err error) {
	key := string(item.Key)
	if whole, err := p.checkWhole(ctx, key, item.Value); !whole {
		return false, err
	}
	err = file.write(item)
	if cell := manifestIn(key, item.Value); cell != nil && err == nil {
		emit := func(data []byte) error { return file.add(fragmentKey, data) }
		err = p.fragments.ReadFrom(ctx, p.layout(), p.uploadOf(key, cell), cell.Manifest.Hashes, backupStart, emit)
	}
	return err == nil, err
}

// unpacker takes the fragments out of a backup that is being restored, and keeps
// them on this peer until the new incarnation names them.
type unpacker struct {
	fragments *fragments.Service
	group     string
	put       func(key string, value []byte) error
	upload    *fragmentpb.Upload
	expected  [][]byte
	// optional says that the expected fragments may all be absent: a peer of the
	// first release leaves the files of tasks out of the backups that it makes.
	optional bool
	releases []func()
}

// whole reports whether the latest large object needs no more fragments.
func (u *unpacker) whole() bool { return len(u.expected) == 0 || u.optional }

func (u *unpacker) take(key string, value []byte) error {
	if key == fragmentKey && len(u.expected) == 0 || key != fragmentKey && !u.whole() {
		return errBadBackup("a large object is not whole")
	}
	if key == fragmentKey {
		hash, err := u.fragments.Import(u.upload, value)
		if err == nil && !bytes.Equal(hash, u.expected[0]) {
			err = errBadBackup("a large object is not whole")
		}
		u.expected, u.optional = u.expected[1:], false
		return err
	}
	u.expected = nil
	if cell := manifestIn(key, value); cell != nil {
		// The saved upload may still exist, in another group or about to be collected.
		u.upload, u.expected = fragments.NewUpload(u.group, key), cell.Manifest.Hashes
		release, err := u.fragments.Pin(u.upload)
		if err != nil {
			return err
		}
		u.optional = u.upload.Internal
		cell.Manifest.Upload, u.releases = u.upload.Id, append(u.releases, release)
		value = wire.Encode(cell)
	}
	return u.put(key, value)
}

// finish gives the other replicas their fragments, if the restore has succeeded.
func (u *unpacker) finish(ctx context.Context, restored bool) {
	if restored && len(u.releases) > 0 {
		ctx, cancel := context.WithTimeout(ctx, Idle)
		defer cancel()
		_ = u.fragments.Settle(ctx, u.group) // upkeep goes on with it
	}
	for _, release := range u.releases {
		release()
	}
}
