package backup

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/store"
	"example.com/kith/overlay/admission"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Restorer starts groups anew, from a backup or from their surviving replicas.
type Restorer struct {
	Peers     *peers.View
	Store     *store.Store
	Replicas  *replica.Set
	Routes    *routing.Table
	Liveness  *routing.Liveness
	Caller    *routing.Caller
	Client    *objects.Client
	Registry  *groups.Registry
	Inspector *groups.Inspector
	Catalog   *groups.Catalog
	Disputes  *groups.Disputes
	Fragments *fragments.Service
	Logger    *slog.Logger
	Network   Network
	// Reseed lets the features adapt their objects before an incarnation begins.
	Reseed func(*Staging) error
}

// Network is what a Restorer needs of the overlay, whose ledger is in the main group.
type Network interface {
	NetworkID() string
	Invitations(context.Context) ([]admission.Invitation, error)
	EnrolMembers(context.Context) error
}

// Restore starts a new incarnation of a group from a backup file. An
// empty name means the group that the file was made of.
func (rs *Restorer) Restore(ctx context.Context, name string, force bool, file io.Reader) (*kithv1.BackupSummary, error) {
	if err := rs.Peers.RequireAdmin(rs.Peers.Self, "restore a group"); err != nil {
		return nil, err
	}
	reader, err := newBackupReader(file)
	if err != nil {
		return nil, err
	}
	group, err := objects.GroupName(cmp.Or(name, reader.header.Group))
	if err != nil {
		return nil, err
	}
	hasQuorum, err := rs.mayReplace(ctx, group, force)
	if err != nil {
		return nil, err
	}
	staging, err := rs.stage(ctx, group, groups.EpochSince(reader.header, rs.Peers.Time.Latest()))
	if err != nil {
		return nil, err
	}
	// An admin who can see the group at work means to replace it.
	staging.overrules = staging.overrules || hasQuorum || force && !rs.seemsLost(rs.Routes.Get(group))
	staging.fromBackup = true
	began := time.Now()
	// Another network's or another group's own records mean nothing here, except
	// for the plugins, without which some objects could not be used.
	same := reader.header.Network == rs.Network.NetworkID() && reader.header.Group == group
	saved := map[string]uint64{}
	large := &unpacker{fragments: rs.Fragments, group: group, put: staging.put}
	err = reader.each(func(item *pb.BackupItem) error {
		key := string(item.Key)
		// Other groups' marks name the group that the file was made of, not this one.
		if objects.IsRecord(key) && (!same || !objects.IsCommitted(key, item.Value)) {
			return nil
		}
		if strings.HasPrefix(key, objects.SystemPrefix+ledger.TokenPrefix) { // a salvaged file has them
			return nil
		}
		if strings.HasPrefix(key, objects.SystemPrefix) {
			if !same && (group != api.MainGroup || !strings.HasPrefix(key, objects.SystemPrefix+ledger.PluginPrefix)) {
				return nil
			}
			if hasQuorum && strings.HasPrefix(key, objects.SystemPrefix+ledger.GuestsPrefix) {
				return nil
			}
			saved[key] = item.Version
		}
		return large.take(key, item.Value)
	})
	lift := func() {}
	if err == nil && hasQuorum {
		lift = rs.Caller.Seal(ctx, group)
	}
	// The group may have been written to, or have come back, while the file was read.
	if err == nil && !force && (hasQuorum || time.Since(began) > routing.ConfirmTimeout) {
		hasQuorum, err = rs.mayReplace(ctx, group, false)
	}
	staging.ledgerKept = hasQuorum
	if err == nil {
		err = cmp.Or(rs.keepSystemRecords(ctx, staging, hasQuorum, saved), rs.keepCommitted(ctx, staging, hasQuorum))
	}
	summary, err := staging.finish(ctx, err)
	if err != nil {
		lift()
	}
	large.finish(ctx, err == nil)
	return summary, err
}

// keepSystemRecords lets the roster, the list of groups and the policy stay as
// they are now, as far as that is known. saved has the versions of the backup's,
// which can be newer than those of a replica that was away.
func (rs *Restorer) keepSystemRecords(ctx context.Context, staging *Staging, hasQuorum bool, saved map[string]uint64) error {
	if hasQuorum {
		ctx, cancel := context.WithTimeout(ctx, routing.CleanupTimeout)
		defer cancel()
		entries, err := rs.Client.ListAll(ctx, staging.group, objects.SystemPrefix)
		for _, entry := range entries {
			err = cmp.Or(err, staging.put(string(entry.Key), objects.NewCell(entry.Value)))
		}
		return err
	}
	r := rs.Replicas.Get(staging.group)
	if r == nil {
		return nil
	}
	return replica.WithSnapshot(rs.Store, r.ID, func(from replica.Disk) error {
		return commit.Export(from, objects.SystemPrefix, commit.PrefixEnd(objects.SystemPrefix), func(key string, o commit.Object) error {
			if o.Version <= saved[key] {
				return nil
			}
			return staging.putObject(key, o)
		})
	})
}

// keepCommitted keeps the records of the transactions that have committed in the
// group since the backup, and have yet to reach other groups.
func (rs *Restorer) keepCommitted(ctx context.Context, staging *Staging, hasQuorum bool) error {
	if hasQuorum {
		ctx, cancel := context.WithTimeout(ctx, routing.CleanupTimeout)
		defer cancel()
		return rs.Client.ListCommitted(ctx, staging.group, staging.put)
	}
	if r := rs.Replicas.Get(staging.group); r != nil {
		return replica.WithSnapshot(rs.Store, r.ID, func(from replica.Disk) error { return objects.ExportCommitted(from, staging.put) })
	}
	return nil
}
