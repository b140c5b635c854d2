package replication

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/pb/commitpb"
	pb "example.com/kith/internal/pb/replicapb"
	"example.com/kith/internal/store"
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
	return s.withSnapshot(r, func(from disk) error {
		return commit.Export(from, objects.SystemPrefix, commit.PrefixEnd(objects.SystemPrefix), func(key string, o commit.Object) error {
			if o.Version <= saved[key] {
				return nil
			}
			return seed.plantObject(key, o)
		})
	})
}

func (s *Service) withSnapshot(r *replica, use func(disk) error) error {
	snapshot, err := s.Store.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if err := use(disk{r.id, snapshot}); err != nil {
		return err
	}
	return snapshot.Verify()
}

// RecoverGroup starts a new incarnation of a group from its surviving replicas.
func (s *Service) RecoverGroup(ctx context.Context, req *kithv1.RecoverGroupRequest) (*kithv1.RecoverGroupResponse, error) {
	group, err := groupName(req.Name)
	if err != nil {
		return nil, err
	}
	// The admins may be among the lost, and whoever runs this has the replica's
	// files anyway; but another group's recovery has to be registered.
	if group != api.MainGroup {
		err = s.requireAdmin(s.self, "recover a group other than main")
	}
	search, cancel := context.WithTimeout(ctx, 2*confirmTimeout) // no replica may be left to find
	defer cancel()
	route, _, noQuorum := s.confirm(search, group)
	r := s.held(group)
	switch {
	case err != nil:
		return nil, err
	case errors.Is(noQuorum, api.ErrNotFound):
		return nil, noQuorum
	case noQuorum == nil && (r == nil || r.status().Writable):
		return nil, api.Errorf(api.ErrCondition, "the group %q has a quorum, and needs no recovery; to replace a replica, use `peer group set`", group)
	case r == nil || r.status().Floor == 0:
		return nil, api.Errorf(api.ErrInvalid, "this peer has no copy of the group %q; run this on a surviving replica's peer, or use `peer restore`", group)
	}
	if noQuorum != nil {
		if err := s.refuseIfCutOff(ctx, group, "it needs no recovery"); err != nil {
			return nil, err
		}
	}
	if !req.Force {
		return nil, api.Errorf(api.ErrCondition, "recovery would abandon the replicas that are down (%s), and any write that only they have; "+
			"make sure that they are off for good, then repeat this with --force", strings.Join(s.missing(route), ", "))
	}
	if err := r.callBack(ctx, func(n *commit.Node, done func(error)) { n.Gather(time.Second, done) }); err != nil {
		return nil, api.Errorf(api.ErrUnavailable, "could not merge the surviving replicas: %v; try again, or raise --timeout", err)
	}
	seed, err := s.newSeedbed(ctx, group, 0)
	if err != nil {
		return nil, err
	}
	summary, err := seed.finish(ctx, s.withSnapshot(r, func(from disk) error { return commit.Salvage(from, seed.plantObject) }))
	return &kithv1.RecoverGroupResponse{Summary: summary}, err
}

// seedbed fills a new key space with a group's objects. It counts for nothing
// until it is finished, so a failure or a crash leaves the group as it was.
type seedbed struct {
	s       *Service
	group   string
	id      uint64
	epoch   uint32
	batches [][]store.Op
	bytes   int
	objects uint64
	first   []byte // the first key that it stored
}

func (s *Service) newSeedbed(ctx context.Context, group string, lastKnown uint32) (*seedbed, error) {
	if group != api.MainGroup {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		registration, err := s.registration(ctx, group)
		if err != nil && !errors.Is(err, api.ErrNotFound) {
			return nil, api.Errorf(api.ErrUnavailable, "the main group must work first: %v", err)
		}
		lastKnown = max(lastKnown, registration.GetIncarnation())
	}
	epoch, err := newIncarnation(time.Now(), max(lastKnown, s.routes.config(group).GetEpoch()))
	return &seedbed{s: s, group: group, id: newReplicaID(), epoch: epoch}, err
}

func (b *seedbed) plantObject(key string, o commit.Object) error { return b.plant(key, o.Value) }

func (b *seedbed) plant(key string, value []byte) error {
	if strings.HasPrefix(key, objects.SystemPrefix+ledger.InvitationPrefix) {
		return nil
	}
	writes, err := objects.Transplant(b.epoch, key, value)
	if err != nil {
		return errBadBackup("an object cannot be parsed")
	}
	if strings.HasPrefix(key, objects.UserPrefix) {
		b.objects++
	}
	const overhead = 256
	if b.batches, b.bytes = append(b.batches, storeOps(b.id, writes)), b.bytes+len(value)+overhead; b.bytes >= 4<<20 {
		return b.flush()
	}
	return nil
}

func (b *seedbed) flush() error {
	if b.s.Store.Space() != store.Roomy {
		return api.Errorf(api.ErrUnavailable, "this peer's disk is too full for a new copy of the group, so nothing was changed; free some space")
	}
	batches := b.batches
	b.batches, b.bytes = nil, 0
	if b.first == nil && len(batches) > 0 {
		b.first = batches[0][0].Key
	}
	return b.s.Store.WriteAll(batches)
}

// checkIntact fails if a damaged store has been replaced since the first flush.
func (b *seedbed) checkIntact() error {
	if b.first == nil {
		return nil
	}
	if _, found, _ := b.s.Store.Get(b.first); !found {
		return api.Errorf(api.ErrUnavailable, "this peer's store was found damaged meanwhile, so the group was not replaced; try again")
	}
	return nil
}

// finish makes the key space the group, unless filling it failed.
func (b *seedbed) finish(ctx context.Context, err error) (*kithv1.BackupSummary, error) {
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = cmp.Or(b.flush(), b.checkIntact())
	}
	old := b.s.routes.config(b.group)
	if err == nil && old.GetEpoch()+1 >= b.epoch { // versions would not jump ahead
		err = api.Errorf(api.ErrUnavailable, "the group %q moved on, or was started anew, meanwhile, so nothing was changed; stop its writers and try again", b.group)
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	if err == nil && b.group != api.MainGroup {
		err = b.s.register(ctx, b.group, func(registration *pb.Registration) error {
			registration.Incarnation, registration.Deleted, registration.Founder = b.epoch, false, []byte(b.s.self)
			return nil
		})
	}
	if err != nil {
		b.s.wipe(b.id)
		return nil, err
	}
	if err := b.s.incarnate(b.group, b.id, b.epoch, int64(b.objects), old.GetWeak()); err != nil {
		return nil, err
	}
	b.s.Logger.Warn("started a new incarnation of a group", "group", b.group, "objects", b.objects)
	// Old replicas that are up must have stopped before anyone is told of success.
	told := slices.DeleteFunc(membersOf(old), func(id peer.ID) bool { return !b.s.alive(id) })
	b.s.exchangeConfigs(ctx, b.group, b.s.routes.config(b.group), told)
	_, _ = b.s.awaitArranged(ctx, b.group) // it works already; this only waits for its other replicas
	if b.group == api.MainGroup {
		_, _ = b.s.Network.Invitations(ctx) // an admin that reads the ledger spreads the revocations in it
	}
	return &kithv1.BackupSummary{Group: b.group, Objects: b.objects}, nil
}

// incarnate makes this peer the one replica of a new incarnation, and tells everybody.
func (s *Service) incarnate(group string, id uint64, epoch uint32, objects int64, weak *commitpb.Weak, seeds ...commit.Write) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	_, writes := commit.FoundWeak(commit.Addr{Peer: string(s.self), Replica: id}, epoch, objects, weak)
	if err := s.install(group, id, append(writes, seeds...)); err != nil {
		return err
	}
	for _, member := range s.Monitor.Members() {
		if s.alive(member.ID) {
			s.sendNotice(member.ID, s.held(group))
		}
	}
	return nil
}
