package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Staging fills a new key space with a group's objects. It counts for nothing
// until it is finished, so a failure or a crash leaves the group as it was.
type Staging struct {
	rs      *Restorer
	group   string
	id      uint64
	epoch   uint32
	batches [][]store.Op
	bytes   int
	objects uint64
	first   []byte // the first key that it stored, and has not deleted
	// ordered says that the objects are those of an ordered group.
	ordered bool
	// overrules makes the old incarnation give way even if it works, and has later writes.
	overrules bool
	// fromBackup says that the objects are not those of the old incarnation's survivors.
	fromBackup bool
	// ledgerKept says that the system records are those of the old incarnation's quorum.
	ledgerKept bool
}

func (rs *Restorer) stage(ctx context.Context, group string, lastKnown uint32) (*Staging, error) {
	st := &Staging{rs: rs, group: group, id: replica.NewID()}
	if group != api.MainGroup {
		ctx, cancel := context.WithTimeout(ctx, groups.StepTimeout)
		defer cancel()
		registration, err := rs.Registry.Get(ctx, group)
		if err != nil && !errors.Is(err, api.ErrNotFound) {
			return nil, api.Errorf(api.ErrUnavailable, "the main group must work first: %v", err)
		}
		lastKnown = max(lastKnown, registration.GetIncarnation(), registration.GetDeletedEpoch())
		st.overrules = registration.GetDeleted()
	}
	// Any live peer may have heard how far the old incarnation got.
	rs.Caller.ExchangeConfigs(ctx, group, nil, rs.Peers.OnlyAlive(rs.Caller.Witnesses(rs.Routes.Config(group))))
	err := groups.CheckHolder(rs.Peers, group, rs.Routes.Config(group).GetCurrent().GetOnly())
	if err != nil {
		return nil, err
	}
	st.epoch, err = groups.NewIncarnation(rs.Peers.Time.Latest(), max(lastKnown, rs.Routes.Config(group).GetEpoch()))
	return st, err
}

func (st *Staging) putObject(key string, o commit.Object) error { return st.put(key, o.Value) }

func (st *Staging) put(key string, value []byte) error {
	if strings.HasPrefix(key, objects.SystemPrefix+ledger.InvitationPrefix) || strings.HasPrefix(key, objects.SystemPrefix+ledger.GuestInvitationPrefix) {
		return nil
	}
	// Only a quorum knows that a token has not been revoked.
	if !st.ledgerKept && strings.HasPrefix(key, objects.SystemPrefix+ledger.TokenPrefix) {
		return nil
	}
	writes, err := objects.Transplant(st.epoch, key, value)
	if err != nil {
		return errBadBackup("an object cannot be parsed")
	}
	st.ordered = st.ordered || objects.IsLog(key)
	if st.ordered && st.group == api.MainGroup {
		return api.Errorf(api.ErrInvalid, "the backup is of an ordered group, and the main group is always strict; restore it under another name")
	}
	if key == objects.LogHeadKey { // a reseeder puts it again
		st.objects = 0
	}
	st.objects += objects.Count(key, value)
	return st.add(writes)
}

func (st *Staging) add(writes []commit.Write) error {
	const overhead = 256
	st.batches, st.bytes = append(st.batches, replica.StoreOps(st.id, writes)), st.bytes+len(writes[0].Value)+overhead
	if st.bytes >= 4<<20 {
		return st.flush()
	}
	return nil
}

func (st *Staging) flush() error {
	if st.rs.Store.Space() != store.Roomy {
		return api.Errorf(api.ErrUnavailable, "this peer's disk is too full for a new copy of the group, so nothing was changed; free some space")
	}
	batches := st.batches
	st.batches, st.bytes = nil, 0
	for _, ops := range batches {
		if op := ops[0]; st.first == nil && !op.Delete {
			st.first = op.Key
		} else if op.Delete && bytes.Equal(op.Key, st.first) {
			if err := st.checkIntact(); err != nil {
				return err
			}
			st.first = nil
		}
	}
	return st.rs.Store.WriteAll(batches)
}

// checkIntact fails if a damaged store has been replaced since the first flush.
func (st *Staging) checkIntact() error {
	if st.first == nil {
		return nil
	}
	if _, found, _ := st.rs.Store.Get(st.first); !found {
		return api.Errorf(api.ErrUnavailable, "this peer's store was found damaged meanwhile, so the group was not replaced; try again")
	}
	return nil
}

// reseed stores all that was put, and lets the features adapt their objects.
func (st *Staging) reseed() error {
	if err := cmp.Or(st.flush(), st.checkIntact()); err != nil {
		return err
	}
	if err := st.rs.Reseed(st); err != nil {
		return err
	}
	return cmp.Or(st.flush(), st.checkIntact())
}

// origin is what an old incarnation that turns out to be at work compares itself with.
// A weak group needs none, since its objects outlive its incarnations.
func (st *Staging) origin(ctx context.Context) (*commitpb.Origin, error) {
	old := st.rs.Routes.Config(st.group)
	if replica.ConsistencyOf(old).Weak() {
		return nil, nil
	}
	digest, err := replica.Digest(ctx, replica.Disk{ID: st.id, From: st.rs.Store})
	return &commitpb.Origin{Parent: commit.Lineage(old), Overrules: st.overrules, Digest: digest, Recovered: !st.fromBackup}, err
}

// kind is that of the objects, which a backup may have brought from a group of another.
func (st *Staging) kind(old *commitpb.Config) *commitpb.Kind {
	switch {
	case st.ordered:
		return &commitpb.Kind{Consistency: string(api.Ordered), Founded: st.epoch}
	case st.fromBackup:
		return nil
	}
	return old.GetKind()
}

// finish makes the key space the group, unless filling it failed.
func (st *Staging) finish(ctx context.Context, err error) (*kithv1.BackupSummary, error) {
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = st.reseed()
	}
	if err == nil && st.group == api.MainGroup { // for another group, its registration commits the record
		err = st.audit()
	}
	var origin *commitpb.Origin
	if err == nil {
		origin, err = st.origin(ctx)
	}
	old := st.rs.Routes.Config(st.group)
	if err == nil && old.GetEpoch()+1 >= st.epoch { // versions would not jump ahead
		err = api.Errorf(api.ErrUnavailable, "the group %q moved on, or was started anew, meanwhile, so nothing was changed; stop its writers and try again", st.group)
	}
	enrolling := ctx // the wait for other replicas can use up what follows
	ctx, cancel := context.WithTimeout(ctx, routing.CleanupTimeout)
	defer cancel()
	if err == nil && st.group != api.MainGroup {
		err = st.rs.Registry.Update(ctx, st.group, st.act(), func(registration *pb.Registration) error {
			registration.Incarnation, registration.Deleted, registration.Founder = st.epoch, false, []byte(st.rs.Peers.Self)
			registration.Weak = replica.ConsistencyOf(old).Weak()
			return nil
		})
	}
	if err != nil {
		st.rs.Replicas.Wipe(st.id)
		return nil, err
	}
	if err := st.rs.Replicas.Found(st.group, st.id, st.epoch, int64(st.objects), st.kind(old), origin); err != nil {
		return nil, err
	}
	st.rs.Logger.Warn("started a new incarnation of a group", "group", st.group, "objects", st.objects)
	// Old replicas that are up must have stopped before anyone is told of success.
	told := st.rs.Peers.OnlyAlive(replica.Members(old))
	st.rs.Caller.ExchangeConfigs(ctx, st.group, st.rs.Routes.Config(st.group), told)
	_, _ = st.rs.Inspector.AwaitArranged(ctx, st.group) // it works already; this only waits for its other replicas
	if st.group == api.MainGroup {
		_, _ = st.rs.Network.Invitations(ctx) // an admin that reads the ledger spreads the revocations in it
	}
	if st.group == api.MainGroup && !st.ledgerKept {
		if err := st.rs.Network.EnrolMembers(enrolling); err != nil {
			st.rs.Logger.Warn("the ledger may lack the members who joined last, and revoking the admin who admitted them would cut them off", "error", err)
		}
	}
	return &kithv1.BackupSummary{Group: st.group, Objects: st.objects}, nil
}

// SeedEmpty lets the features seed the key space of a group that takes the name of a deleted one.
func (rs *Restorer) SeedEmpty(group string, id uint64, epoch uint32) error {
	return (&Staging{rs: rs, group: group, id: id, epoch: epoch}).reseed()
}

// FromBackup reports whether the objects may be long out of date.
func (st *Staging) FromBackup() bool { return st.fromBackup }

// LedgerKept reports whether the system records are known to be the latest.
func (st *Staging) LedgerKept() bool { return st.ledgerKept }

// Epoch is the one in which the new incarnation begins.
func (st *Staging) Epoch() uint32 { return st.epoch }

// Each visits the objects from start up to end. It need not show those of Put and Delete.
func (st *Staging) Each(start, end string, visit func(string, commit.Object) error) error {
	return commit.Export(replica.Disk{ID: st.id, From: st.rs.Store}, start, end, visit)
}

// Put stores a value. A ttl above 0 has it deleted that much later.
func (st *Staging) Put(key string, value []byte, ttl time.Duration) error {
	return st.put(key, wire.Encode(&objectpb.Cell{Value: value, Expires: objects.ExpiresAfter(st.rs.Peers.Time.Latest(), ttl)}))
}

// Delete removes an object that was not Put.
func (st *Staging) Delete(key string) error {
	return st.add([]commit.Write{{Key: commit.Seed(st.epoch, key, nil).Key, Delete: true}})
}
