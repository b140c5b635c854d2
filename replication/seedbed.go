package replication

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/store"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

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
	first   []byte // the first key that it stored, and has not deleted
	// overrules makes the old incarnation give way even if it works, and has later writes.
	overrules bool
	// fromBackup says that the objects are not those of the old incarnation's survivors.
	fromBackup bool
	// ledgerKept says that the system records are those of the old incarnation's quorum.
	ledgerKept bool
}

func (s *Service) newSeedbed(ctx context.Context, group string, lastKnown uint32) (*seedbed, error) {
	b := &seedbed{s: s, group: group, id: newReplicaID()}
	if group != api.MainGroup {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		registration, err := s.registration(ctx, group)
		if err != nil && !errors.Is(err, api.ErrNotFound) {
			return nil, api.Errorf(api.ErrUnavailable, "the main group must work first: %v", err)
		}
		lastKnown = max(lastKnown, registration.GetIncarnation(), registration.GetDeletedEpoch())
		b.overrules = registration.GetDeleted()
	}
	// Any live peer may have heard how far the old incarnation got.
	s.exchangeConfigs(ctx, group, nil, slices.DeleteFunc(s.witnesses(s.routes.config(group)), func(id peer.ID) bool { return !s.alive(id) }))
	var err error
	b.epoch, err = newIncarnation(s.Monitor.Time.Latest(), max(lastKnown, s.routes.config(group).GetEpoch()))
	return b, err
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
	return b.add(writes)
}

func (b *seedbed) add(writes []commit.Write) error {
	const overhead = 256
	if b.batches, b.bytes = append(b.batches, storeOps(b.id, writes)), b.bytes+len(writes[0].Value)+overhead; b.bytes >= 4<<20 {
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
	for _, ops := range batches {
		if op := ops[0]; b.first == nil && !op.Delete {
			b.first = op.Key
		} else if op.Delete && bytes.Equal(op.Key, b.first) {
			if err := b.checkIntact(); err != nil {
				return err
			}
			b.first = nil
		}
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

// reseed stores all that was planted, and lets the features adapt their objects.
func (b *seedbed) reseed() error {
	if err := cmp.Or(b.flush(), b.checkIntact()); err != nil {
		return err
	}
	for _, reseed := range b.s.Reseeders {
		if err := reseed(&Seeds{b}); err != nil {
			return err
		}
	}
	return cmp.Or(b.flush(), b.checkIntact())
}

// origin is what an old incarnation that turns out to be at work compares itself with.
// A weak group needs none, since its objects outlive its incarnations.
func (b *seedbed) origin(ctx context.Context) (*commitpb.Origin, error) {
	old := b.s.routes.config(b.group)
	if old.GetWeak() != nil {
		return nil, nil
	}
	digest, err := digestOf(ctx, disk{b.id, b.s.Store})
	return &commitpb.Origin{Parent: commit.Lineage(old), Overrules: b.overrules, Digest: digest, Recovered: !b.fromBackup}, err
}

// finish makes the key space the group, unless filling it failed.
func (b *seedbed) finish(ctx context.Context, err error) (*kithv1.BackupSummary, error) {
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = b.reseed()
	}
	var origin *commitpb.Origin
	if err == nil {
		origin, err = b.origin(ctx)
	}
	old := b.s.routes.config(b.group)
	if err == nil && old.GetEpoch()+1 >= b.epoch { // versions would not jump ahead
		err = api.Errorf(api.ErrUnavailable, "the group %q moved on, or was started anew, meanwhile, so nothing was changed; stop its writers and try again", b.group)
	}
	enrolling := ctx // the wait for other replicas can use up what follows
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	if err == nil && b.group != api.MainGroup {
		err = b.s.register(ctx, b.group, func(registration *pb.Registration) error {
			registration.Incarnation, registration.Deleted, registration.Founder = b.epoch, false, []byte(b.s.self)
			registration.Weak = old.GetWeak() != nil
			return nil
		})
	}
	if err != nil {
		b.s.wipe(b.id)
		return nil, err
	}
	if err := b.s.incarnate(b.group, b.id, b.epoch, int64(b.objects), old.GetWeak(), origin); err != nil {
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
	if b.group == api.MainGroup && !b.ledgerKept {
		if err := b.s.Network.EnrolMembers(enrolling); err != nil {
			b.s.Logger.Warn("the ledger may lack the members who joined last, and revoking the admin who admitted them would cut them off", "error", err)
		}
	}
	return &kithv1.BackupSummary{Group: b.group, Objects: b.objects}, nil
}

// incarnate makes this peer the one replica of a new incarnation, and tells everybody.
func (s *Service) incarnate(group string, id uint64, epoch uint32, objects int64, weak *commitpb.Weak, origin *commitpb.Origin, seeds ...commit.Write) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	_, writes := commit.FoundWith(commit.Addr{Peer: string(s.self), Replica: id}, epoch, objects, weak, origin)
	if err := s.install(group, id, append(writes, seeds...)); err != nil {
		return err
	}
	s.announce(s.held(group))
	return nil
}
