package replication

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/store"
	"example.com/kith/replication/objects"
)

// isSuperseded reports whether a later incarnation exists. Only that retires a member.
func (r *replica) isSuperseded() bool {
	status := r.status()
	return status.Retired && r.isMember(status) || r.s.routes.config(r.group).GetIncarnation() > status.Config.Incarnation
}

// discard deletes the data of a halted replica that no Holding names. If its
// group was started anew, it first saves the objects as a backup: a peer that is
// wholly cut off cannot tell that the group which it restores is well.
func (s *Service) discard(r *replica, superseded bool) {
	s.start(func(ctx context.Context) {
		defer s.wipe(r.id)
		if !superseded {
			return
		}
		// One file for each incarnation, so that a second restore spares the first one's.
		name := fmt.Sprintf("%.200s-%d.kith", url.QueryEscape(r.group), r.status().Config.Incarnation)
		path := filepath.Join(filepath.Dir(s.Store.Dir()), "superseded", name)
		if saved, large, err := r.saveRemains(ctx, path); err != nil {
			s.Logger.Warn("could not save a superseded replica's objects", "group", r.group, "error", err)
		} else if saved+large > 0 {
			s.Logger.Warn("saved a superseded replica's objects as a backup", "group", r.group, "file", path, "objects", saved, "large_objects_left_out", large)
		}
	})
}

// saveRemains leaves out large objects, whose fragments are on several peers.
// It makes no file if there is nothing to save.
func (r *replica) saveRemains(ctx context.Context, path string) (saved, large int, err error) {
	if err := durable.MkdirAll(filepath.Dir(path)); err != nil {
		return 0, 0, err
	}
	out, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, 0, err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	file := newBackupWriter(out, r.backupHeader())
	err = r.s.withSnapshot(r, func(from disk) error {
		return commit.Salvage(from, func(key string, o commit.Object) error {
			switch {
			case r.s.Store.Space() != store.Roomy:
				return store.ErrFull
			case manifestIn(key, o.Value) != nil:
				large++
				return nil
			case strings.HasPrefix(key, objects.UserPrefix):
				saved++
			}
			return cmp.Or(ctx.Err(), file.add(key, o.Value))
		})
	})
	if err != nil || saved == 0 {
		return 0, large, err
	}
	if err := file.finish(); err != nil {
		return 0, 0, err
	}
	return saved, large, durable.Commit(out, path)
}
