package replication

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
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
	group, err := objects.GroupName(cmp.Or(name, backup.header.Group))
	if err != nil {
		return nil, err
	}
	hasQuorum, err := s.mayReplace(ctx, group, force)
	if err != nil {
		return nil, err
	}
	seed, err := s.newSeedbed(ctx, group, epochSince(backup.header, s.Monitor.Time.Latest()))
	if err != nil {
		return nil, err
	}
	// An admin who can see the group at work means to replace it.
	seed.overrules = seed.overrules || hasQuorum || force && !s.seemsLost(s.routes.get(group))
	seed.fromBackup = true
	began := time.Now()
	// Another network's or another group's own records mean nothing here, except
	// for the plugins, without which some objects could not be used.
	same := backup.header.Network == s.Network.NetworkID() && backup.header.Group == group
	saved := map[string]uint64{}
	large := &unpacker{s: s, group: group, plant: seed.plant}
	err = backup.each(func(item *pb.BackupItem) error {
		key := string(item.Key)
		// Other groups' marks name the group that the file was made of, not this one.
		if objects.IsRecord(key) && (!same || !objects.IsCommitted(key, item.Value)) {
			return nil
		}
		if strings.HasPrefix(key, objects.SystemPrefix) {
			if !same && (group != api.MainGroup || !strings.HasPrefix(key, objects.SystemPrefix+ledger.PluginPrefix)) {
				return nil
			}
			saved[key] = item.Version
		}
		return large.take(key, item.Value)
	})
	lift := func() {}
	if err == nil && hasQuorum {
		lift = s.sealGroup(ctx, group)
	}
	// The group may have been written to, or have come back, while the file was read.
	if err == nil && !force && (hasQuorum || time.Since(began) > confirmTimeout) {
		hasQuorum, err = s.mayReplace(ctx, group, false)
	}
	if err == nil {
		err = cmp.Or(s.keepSystemRecords(ctx, seed, hasQuorum, saved), s.keepCommitted(ctx, seed, hasQuorum))
	}
	seed.ledgerKept = hasQuorum
	summary, err := seed.finish(ctx, err)
	if err != nil {
		lift()
	}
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

// keepCommitted keeps the records of the transactions that have committed in the
// group since the backup, and have yet to reach other groups.
func (s *Service) keepCommitted(ctx context.Context, seed *seedbed, hasQuorum bool) error {
	if hasQuorum {
		ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
		defer cancel()
		return s.client.ListCommitted(ctx, seed.group, seed.plant)
	}
	if r := s.held(seed.group); r != nil {
		return s.withSnapshot(r.id, func(from disk) error { return objects.ExportCommitted(from, seed.plant) })
	}
	return nil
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
