package locks

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	pb "example.com/kith/replication/locks/lockpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

const (
	maxEntries = 1000
	// tokenFences is how many grants one token makes.
	tokenFences = 1 << 16
)

// Key names a lock.
type Key struct{ group, name string }

// record is a lock as its group stores it. Its methods are the steps of a transaction.
type record struct {
	queue        *pb.Queue
	grant        *objectpb.Grant
	queueVersion uint64
	grantVersion uint64
	clock        platform.Clock
}

// front returns the first entry, or nil.
func front(queue *pb.Queue) *pb.Entry {
	if len(queue.GetEntries()) == 0 {
		return nil
	}
	return queue.Entries[0]
}

// position returns the index of an entry, or -1.
func position(queue *pb.Queue, id uint64) int {
	return slices.IndexFunc(queue.GetEntries(), func(p *pb.Entry) bool { return p.Id == id })
}

func ttlOf(p *pb.Entry) time.Duration {
	return min(max(time.Duration(p.GetTtlMillis())*time.Millisecond, api.MinLockTTL), api.MaxLockTTL)
}

func (r *record) fences() (first, end uint64) { return objects.Fences(r.grant, r.grantVersion) }

// holds reports whether the lock is held, under the range that begins with first.
func (r *record) holds(first uint64) bool {
	begin, end := r.fences()
	return begin == first && end > begin && r.queue.Beat != 0
}

func (r *record) add(p *pb.Entry) {
	if position(r.queue, p.Id) < 0 && len(r.queue.Entries) < maxEntries {
		p = proto.CloneOf(p)
		p.SinceMillis = r.clock.Now().UnixMilli()
		r.queue.Entries = append(r.queue.Entries, p)
		if len(r.queue.Entries) == 1 {
			r.queue.BeatMillis = r.clock.Now().UnixMilli()
		}
	}
}

// remove takes an entry out of the queue, and voids its fences.
func (r *record) remove(id uint64) {
	i := position(r.queue, id)
	if i < 0 {
		return
	}
	r.queue.Entries = slices.Delete(r.queue.Entries, i, i+1)
	if i > 0 {
		return
	}
	if r.queue.Beat != 0 {
		_, end := r.fences()
		r.grant = &objectpb.Grant{Floor: end}
	}
	r.queue.Beat, r.queue.BeatMillis = 0, r.clock.Now().UnixMilli()
}

// beat renews the first entry's lease, after claiming the lock for it if need be.
func (r *record) beat(by peer.ID) {
	if r.queue.Beat == 0 {
		front(r.queue).SinceMillis = r.clock.Now().UnixMilli()
		r.grant = &objectpb.Grant{Floor: r.grant.Floor, Count: 1}
		if front(r.queue).Token {
			r.grant.Count = tokenFences
		}
	}
	r.queue.Beat, r.queue.BeatMillis, r.queue.BeatBy = rand.Uint64()|1, r.clock.Now().UnixMilli(), []byte(by)
}

// Groups is what locks need of replication.
type Groups interface {
	Follow(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
	Transact(context.Context, replication.Update) (replication.Outcome, error)
	FirstVersion(group string) uint64
	Scan(ctx context.Context, prefix replication.Key, from string, limit uint32) ([]replication.Object, string, error)
}

// txn is a replication.Tx.
type txn interface {
	Prefetch(...replication.Key)
	Get(replication.Key) (replication.Object, error)
	Put(k replication.Key, value []byte, ttl time.Duration)
	Delete(replication.Key)
}

// store keeps the records in replicated objects.
type store struct {
	clock    platform.Clock
	transact func(ctx context.Context, group string, run func(txn) ([]byte, error)) (replication.Outcome, error)
	// firstVersion returns the lowest version that a group's incarnation writes.
	firstVersion func(group string) uint64
	watch        func(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
	scan         func(ctx context.Context, prefix replication.Key, from string, limit uint32) ([]replication.Object, string, error)
}

func storeOf(groups Groups, clock platform.Clock) store {
	return store{clock: clock, firstVersion: groups.FirstVersion, watch: groups.Follow, scan: groups.Scan, transact: func(ctx context.Context, group string, run func(txn) ([]byte, error)) (replication.Outcome, error) {
		return groups.Transact(ctx, replication.Update{Group: group, Run: func(tx *replication.Tx) ([]byte, error) { return run(tx) }})
	}}
}

func (k Key) in(space string) replication.Key {
	return replication.Key{Group: k.group, Space: space, Name: objects.LockObject(k.name)}
}

// update runs change in a transaction, perhaps several times, and returns what it left.
func (l store) update(ctx context.Context, k Key, change func(*record)) (*record, error) {
	outcome, err := l.transact(ctx, k.group, func(tx txn) ([]byte, error) { return l.rewrite(tx, k, change) })
	state := &pb.State{}
	if err = cmp.Or(err, proto.Unmarshal(outcome.Result, state)); err != nil {
		return nil, err
	}
	r := &record{cmp.Or(state.Queue, &pb.Queue{}), cmp.Or(state.Grant, &objectpb.Grant{}), state.QueueVersion, state.GrantVersion, l.clock}
	written := outcome.Versions
	for _, version := range []*uint64{&r.queueVersion, &r.grantVersion} {
		if *version != unwritten {
			continue
		}
		if len(written) == 0 {
			return nil, errors.New("a replica did not return the version of a lock")
		}
		*version, written = written[0], written[1:]
	}
	return r, nil
}

// unwritten stands for a version that only the commit will tell.
const unwritten = 1<<64 - 1

func (l store) rewrite(tx txn, k Key, change func(*record)) ([]byte, error) {
	tx.Prefetch(k.in(objects.LineSpace), k.in(objects.GrantSpace))
	queue, queueErr := tx.Get(k.in(objects.LineSpace))
	grant, grantErr := tx.Get(k.in(objects.GrantSpace))
	before := &record{&pb.Queue{}, &objectpb.Grant{}, queue.Version, grant.Version, l.clock}
	if err := cmp.Or(queueErr, grantErr, proto.Unmarshal(queue.Value, before.queue), proto.Unmarshal(grant.Value, before.grant)); err != nil {
		return nil, err
	}
	r := &record{proto.CloneOf(before.queue), before.grant, queue.Version, grant.Version, l.clock}
	// The other side of a split has given out higher fences than such a token has.
	if first, _ := r.fences(); r.grant.Count > 1 && first < l.firstVersion(k.group) {
		r.grant = &objectpb.Grant{Floor: l.firstVersion(k.group), Count: r.grant.Count}
	}
	change(r)
	switch {
	case len(r.queue.Entries) == 0:
		if queue.Version != 0 {
			tx.Delete(k.in(objects.LineSpace))
		}
	case !proto.Equal(r.queue, before.queue):
		r.queue.Name = k.name
		tx.Put(k.in(objects.LineSpace), wire.Encode(r.queue), 0)
		r.queueVersion = unwritten
	}
	if r.grant != before.grant {
		if before.grant.Count > 1 {
			tx.Delete(k.in(objects.UsedSpace))
		}
		// A free lock leaves nothing behind, once its next version is past its fences.
		if r.grant.Count == 0 && r.grant.Floor <= grant.Version+1 {
			tx.Delete(k.in(objects.GrantSpace))
		} else {
			tx.Put(k.in(objects.GrantSpace), wire.Encode(r.grant), 0)
			r.grantVersion = unwritten
		}
	}
	return wire.Encode(&pb.State{Queue: r.queue, Grant: r.grant, QueueVersion: r.queueVersion, GrantVersion: r.grantVersion}), nil
}

// follow calls seen with the queue's states, until it is cut off. A queue that does
// not exist has version 0.
func (l store) follow(ctx context.Context, k Key, seen func(*pb.Queue, uint64)) {
	exists := false
	_ = l.watch(ctx, k.in(objects.LineSpace), func(changed []replication.Object, current bool) error { // the caller begins again
		for _, object := range changed {
			queue := &pb.Queue{}
			if err := proto.Unmarshal(object.Value, queue); err != nil {
				return err
			}
			exists = true
			seen(queue, object.Version)
		}
		if current && !exists {
			seen(nil, 0)
		}
		return nil
	})
}
