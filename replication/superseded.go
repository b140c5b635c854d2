package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/fragments"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	// supersededPrefix begins the keys that keep a key space until it is saved as a backup.
	supersededPrefix = "superseded/"
	// holdersReachedAfter is how long a peer that has just started may take to
	// reach the others that hold parts of a large object.
	holdersReachedAfter = 10 * time.Second
	saveAgainAfter      = 5 * time.Minute
)

func supersededKey(id uint64) []byte { return fmt.Appendf(nil, "%s%016x", supersededPrefix, id) }

// isSuperseded reports whether a later incarnation exists. Only that retires a member.
func (r *replica) isSuperseded() bool {
	status := r.status()
	return status.Retired && r.isMember(status) || commit.Supersedes(r.s.routes.config(r.group), status.Config)
}

// supersededOp goes into the write that takes the replica's Holding away.
func (r *replica) supersededOp() store.Op {
	return store.Op{Key: supersededKey(r.id), Value: wire.Encode(&pb.Superseded{Group: r.group, Config: r.status().Config})}
}

// discard deletes a key space that no Holding names. If its group was started
// anew, it first saves the objects as a backup, since some may be nowhere else.
func (s *Service) discard(id uint64) {
	s.start(func(ctx context.Context) {
		raw, superseded, err := s.Store.Get(supersededKey(id))
		if superseded {
			old := &remains{s: s, id: id, Superseded: &pb.Superseded{}}
			if proto.Unmarshal(raw, old.Superseded) == nil && !old.keep(ctx) {
				return // the next start goes on
			}
			err = writeWhenRoom(ctx, s.Store, [][]store.Op{{{Key: supersededKey(id), Delete: true}}})
		}
		if err == nil {
			s.wipe(id)
		}
	})
}

// remains is the key space of a superseded replica.
type remains struct {
	*pb.Superseded
	s  *Service
	id uint64
}

// keep tries until the objects are saved, and reports false if ctx ends first.
func (r *remains) keep(ctx context.Context) bool {
	// One file for each incarnation, so that a second restore spares the first one's.
	name := fmt.Sprintf("%.200s-%d.kith", url.QueryEscape(r.Group), r.Config.GetIncarnation())
	path := filepath.Join(filepath.Dir(r.s.Store.Dir()), "superseded", name)
	layout := remainsLayout(r.s.self, r.Config)
	large := &packer{fragments: r.s.fragments, log: r.s.Logger, group: r.Group, layout: func() fragments.Layout { return layout }}
	defer large.preserve(ctx)()
	for first := true; ; first = false {
		saved, err := r.save(ctx, path, large)
		if errors.Is(err, store.ErrFull) && !large.leaveOut {
			large.leaveOut = true
			continue
		}
		pause := holdersReachedAfter
		switch {
		case ctx.Err() != nil:
			return false
		case first && (err != nil || len(large.lost) > 0):
		case err != nil:
			r.s.Logger.Error("could not save a superseded replica's objects; they stay in the store until that works", "group", r.Group, "error", err)
			pause = saveAgainAfter
		default:
			if saved+len(large.lost) > 0 {
				r.s.Logger.Warn("saved a superseded replica's objects as a backup", "group", r.Group, "file", path, "objects", saved, "left_out", large.lost)
			}
			return true
		}
		if !run.Sleep(ctx, pause) {
			return false
		}
	}
}

// save makes no file if the users have nothing in the group.
func (r *remains) save(ctx context.Context, path string, large *packer) (saved int, err error) {
	if err := durable.MkdirAll(filepath.Dir(path)); err != nil {
		return 0, err
	}
	out, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	header := &pb.BackupHeader{Network: r.s.Network.NetworkID(), Group: r.Group, Epoch: r.Config.GetEpoch(), Made: time.Now().Unix()}
	file := newBackupWriter(whileRoomy{out, r.s.Store}, header)
	large.lost = nil
	err = r.s.withSnapshot(r.id, func(from disk) error {
		return commit.Salvage(from, func(key string, o commit.Object) error {
			added, err := large.add(ctx, file, &pb.BackupItem{Key: []byte(key), Value: o.Value})
			if added && isUsersData(key) {
				saved++
			}
			return cmp.Or(err, ctx.Err())
		})
	})
	if err != nil || saved == 0 {
		return 0, err
	}
	if err := file.finish(); err != nil {
		return 0, err
	}
	return saved, durable.Commit(out, path)
}

// whileRoomy writes to a file beside the store, and leaves the store its reserve.
type whileRoomy struct {
	file  *os.File
	store *store.Store
}

func (w whileRoomy) Write(p []byte) (int, error) {
	if w.store.Space() != store.Roomy {
		return 0, store.ErrFull
	}
	return w.file.Write(p)
}
