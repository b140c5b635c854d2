package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	// holdersReachedAfter is how long a peer that has just started may take to
	// reach the others that hold parts of a large object.
	holdersReachedAfter = 10 * time.Second
	saveAgainAfter      = 5 * time.Minute
)

// Archiver saves superseded replicas as backups, since some of their objects may be nowhere else.
type Archiver struct {
	Self      peer.ID
	Store     *store.Store
	Fragments *fragments.Service
	Logger    *slog.Logger
	NetworkID func() string
}

// freePath spares the files of earlier saves. One incarnation can be superseded
// twice, if a copy of the data directory is put back.
func (a *Archiver) freePath(old *pb.Superseded) string {
	name := fmt.Sprintf("%.200s-%d", url.QueryEscape(old.Group), old.Config.GetIncarnation())
	stem := filepath.Join(filepath.Dir(a.Store.Dir()), "superseded", name)
	for path, n := stem+".kith", 2; ; path, n = fmt.Sprintf("%s-%d.kith", stem, n), n+1 {
		if _, err := os.Lstat(path); err != nil {
			return path
		}
	}
}

// Save tries until the objects are saved, and reports false if ctx ends first.
func (a *Archiver) Save(ctx context.Context, id uint64, old *pb.Superseded) bool {
	path := a.freePath(old)
	layout := survivorsLayout(a.Self, old.Config)
	large := &packer{fragments: a.Fragments, log: a.Logger, group: old.Group, layout: func() fragments.Layout { return layout }}
	defer large.preserve(ctx)()
	for first := true; ; first = false {
		// Only a file that has itself used up the room shows that the large objects do not fit.
		hadRoom := a.Store.Space() == store.Roomy
		saved, err := a.write(ctx, id, old, path, large)
		if errors.Is(err, store.ErrFull) && hadRoom && !large.leaveOut {
			large.leaveOut = true
			continue
		}
		pause := holdersReachedAfter
		switch {
		case ctx.Err() != nil:
			return false
		case first && (err != nil || len(large.lost) > 0):
		case err != nil:
			a.Logger.Error("could not save a superseded replica's objects; they stay in the store until that works", "group", old.Group, "error", err)
			pause = saveAgainAfter
		default:
			if saved+len(large.lost) > 0 {
				a.Logger.Warn("saved a superseded replica's objects as a backup", "group", old.Group, "file", path, "objects", saved, "left_out", large.lost)
			}
			return true
		}
		if !run.Sleep(ctx, pause) {
			return false
		}
	}
}

// write makes no file if the users have nothing in the group.
func (a *Archiver) write(ctx context.Context, id uint64, old *pb.Superseded, path string, large *packer) (saved int, err error) {
	if err := durable.MkdirAll(filepath.Dir(path)); err != nil {
		return 0, err
	}
	out, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	header := &pb.BackupHeader{Network: a.NetworkID(), Group: old.Group, Epoch: old.Config.GetEpoch(), Made: time.Now().Unix()}
	file := newBackupWriter(whileRoomy{out, a.Store}, header, replica.ConsistencyOf(old.Config) == api.Ordered)
	large.lost = nil
	err = replica.WithSnapshot(a.Store, id, func(from replica.Disk) error {
		return objects.Salvage(from, func(key string, o commit.Object) error {
			added, err := large.add(ctx, file, &pb.BackupItem{Key: []byte(key), Value: o.Value})
			if added && objects.IsUsersData(key) {
				saved++
			}
			return cmp.Or(err, ctx.Err())
		}, large.noteTorn)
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
