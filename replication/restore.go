package replication

import (
	"cmp"
	"context"
	"io"
	"strings"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/internal/pb/replicapb"
	"example.com/kith/replication/objects"
)

// restore starts a new incarnation of a group from a backup file. An
// empty name means the group that the file was made of.
func (s *Service) restore(ctx context.Context, name string, force bool, file io.Reader) (*kithv1.BackupSummary, error) {
	if err := s.requireAdmin(s.self, "restore a group"); err != nil {
		return nil, err
	}
	backup, err := newBackupReader(file)
	if err != nil {
		return nil, err
	}
	group, err := groupName(cmp.Or(name, backup.header.Group))
	if err != nil {
		return nil, err
	}
	hasQuorum, err := s.mayReplace(ctx, group, force)
	if err != nil {
		return nil, err
	}
	seed, err := s.newSeedbed(ctx, group, backup.header.Epoch)
	if err != nil {
		return nil, err
	}
	// An admin who can see the group at work means to replace it.
	seed.overrules = hasQuorum || force && !s.seemsLost(s.routes.get(group))
	// Another network's or another group's own records mean nothing here, except
	// for the plugins, without which some objects could not be used.
	same := backup.header.Network == s.Network.NetworkID() && backup.header.Group == group
	saved := map[string]uint64{}
	large := &unpacker{s: s, group: group, plant: seed.plant}
	err = backup.each(func(item *pb.BackupItem) error {
		key := string(item.Key)
		if strings.HasPrefix(key, objects.SystemPrefix) {
			if !same && (group != api.MainGroup || !strings.HasPrefix(key, objects.SystemPrefix+ledger.PluginPrefix)) {
				return nil
			}
			saved[key] = item.Version
		}
		return large.take(key, item.Value)
	})
	if err == nil {
		err = s.keepSystemRecords(ctx, seed, hasQuorum, saved)
	}
	summary, err := seed.finish(ctx, err)
	large.finish(ctx, err == nil)
	return summary, err
}

// keepSystemRecords lets the roster, the list of groups and the policy stay as
// they are now, as far as that is known. saved has the versions of the backup's,
// which can be newer than those of a replica that was away.
func (s *Service) keepSystemRecords(ctx context.Context, seed *seedbed, hasQuorum bool, saved map[string]uint64) error {
	if hasQuorum {
		ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
		defer cancel()
		entries, err := s.listAll(ctx, seed.group, objects.SystemPrefix)
		for _, entry := range entries {
			err = cmp.Or(err, seed.plant(string(entry.Key), objects.NewCell(entry.Value)))
		}
		return err
	}
	r := s.held(seed.group)
	if r == nil {
		return nil
	}
	return s.withSnapshot(r.id, func(from disk) error {
		return commit.Export(from, objects.SystemPrefix, commit.PrefixEnd(objects.SystemPrefix), func(key string, o commit.Object) error {
			if o.Version <= saved[key] {
				return nil
			}
			return seed.plantObject(key, o)
		})
	})
}

func (s *Service) withSnapshot(id uint64, use func(disk) error) error {
	snapshot, err := s.Store.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if err := use(disk{id, snapshot}); err != nil {
		return err
	}
	return snapshot.Verify()
}
