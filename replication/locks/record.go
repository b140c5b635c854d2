package locks

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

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
	maxPlaces = 1000
	// tokenFences is how many grants one token makes.
	tokenFences = 1 << 16
)

// key names a lock.
type key struct{ group, name string }

// record is a lock as its group stores it. Its methods are the steps of a transaction.
type record struct {
	line         *pb.Line
	grant        *objectpb.Grant
	lineVersion  uint64
	grantVersion uint64
	clock        platform.Clock
}

// front returns the first place, or nil.
func front(line *pb.Line) *pb.Place {
	if len(line.GetPlaces()) == 0 {
		return nil
	}
	return line.Places[0]
}

// position returns the index of a place, or -1.
func position(line *pb.Line, id uint64) int {
	return slices.IndexFunc(line.GetPlaces(), func(p *pb.Place) bool { return p.Id == id })
}

func ttlOf(p *pb.Place) time.Duration {
	return min(max(time.Duration(p.GetTtlMillis())*time.Millisecond, api.MinLockTTL), api.MaxLockTTL)
}

func (r *record) fences() (first, end uint64) { return objects.Fences(r.grant, r.grantVersion) }

// holds reports whether the lock is held, under the range that begins with first.
func (r *record) holds(first uint64) bool {
	begin, end := r.fences()
	return begin == first && end > begin && r.line.Beat != 0
}

func (r *record) add(p *pb.Place) {
	if position(r.line, p.Id) < 0 && len(r.line.Places) < maxPlaces {
		if r.line.Places = append(r.line.Places, p); len(r.line.Places) == 1 {
			r.line.BeatMillis = r.clock.Now().UnixMilli()
		}
	}
}

// remove takes a place out of the line, and voids its fences.
func (r *record) remove(id uint64) {
	i := position(r.line, id)
	if i < 0 {
		return
	}
	if r.line.Places = slices.Delete(r.line.Places, i, i+1); i > 0 {
		return
	}
	if r.line.Beat != 0 {
		_, end := r.fences()
		r.grant = &objectpb.Grant{Floor: end}
	}
	r.line.Beat, r.line.BeatMillis = 0, r.clock.Now().UnixMilli()
}

// beat renews the first place's lease, after claiming the lock for it if need be.
func (r *record) beat() {
	if r.line.Beat == 0 {
		r.grant = &objectpb.Grant{Floor: r.grant.Floor, Count: 1}
		if front(r.line).Token {
			r.grant.Count = tokenFences
		}
	}
	r.line.Beat, r.line.BeatMillis = rand.Uint64()|1, r.clock.Now().UnixMilli()
}

// Groups is what locks need of replication.
type Groups interface {
	Follow(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
	Transact(context.Context, replication.Update) (replication.Outcome, error)
}

// txn is a replication.Tx.
type txn interface {
	Get(replication.Key) (replication.Object, error)
	Put(k replication.Key, value []byte, ttl time.Duration)
	Delete(replication.Key)
}

// ledger keeps the records in replicated objects.
type ledger struct {
	clock    platform.Clock
	transact func(ctx context.Context, group string, run func(txn) ([]byte, error)) (replication.Outcome, error)
	watch    func(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
}

func ledgerOf(groups Groups, clock platform.Clock) ledger {
	return ledger{clock: clock, watch: groups.Follow, transact: func(ctx context.Context, group string, run func(txn) ([]byte, error)) (replication.Outcome, error) {
		return groups.Transact(ctx, replication.Update{Group: group, Run: func(tx *replication.Tx) ([]byte, error) { return run(tx) }})
	}}
}

func (k key) in(space string) replication.Key {
	return replication.Key{Group: k.group, Space: space, Name: objects.LockObject(k.name)}
}

// update runs change in a transaction, perhaps several times, and returns what it left.
func (l ledger) update(ctx context.Context, k key, change func(*record)) (*record, error) {
	outcome, err := l.transact(ctx, k.group, func(tx txn) ([]byte, error) { return l.rewrite(tx, k, change) })
	state := &pb.State{}
	if err = cmp.Or(err, proto.Unmarshal(outcome.Result, state)); err != nil {
		return nil, err
	}
	r := &record{cmp.Or(state.Line, &pb.Line{}), cmp.Or(state.Grant, &objectpb.Grant{}), state.LineVersion, state.GrantVersion, l.clock}
	written := outcome.Versions
	for _, version := range []*uint64{&r.lineVersion, &r.grantVersion} {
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

func (l ledger) rewrite(tx txn, k key, change func(*record)) ([]byte, error) {
	line, lineErr := tx.Get(k.in(objects.LineSpace))
	grant, grantErr := tx.Get(k.in(objects.GrantSpace))
	before := &record{&pb.Line{}, &objectpb.Grant{}, line.Version, grant.Version, l.clock}
	if err := cmp.Or(lineErr, grantErr, proto.Unmarshal(line.Value, before.line), proto.Unmarshal(grant.Value, before.grant)); err != nil {
		return nil, err
	}
	r := &record{proto.CloneOf(before.line), before.grant, line.Version, grant.Version, l.clock}
	change(r)
	switch {
	case len(r.line.Places) == 0:
		if line.Version != 0 {
			tx.Delete(k.in(objects.LineSpace))
		}
	case !proto.Equal(r.line, before.line):
		tx.Put(k.in(objects.LineSpace), wire.Encode(r.line), 0)
		r.lineVersion = unwritten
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
	return wire.Encode(&pb.State{Line: r.line, Grant: r.grant, LineVersion: r.lineVersion, GrantVersion: r.grantVersion}), nil
}

// follow calls seen with the line's states, until it is cut off. A line that does
// not exist has version 0.
func (l ledger) follow(ctx context.Context, k key, seen func(*pb.Line, uint64)) {
	exists := false
	_ = l.watch(ctx, k.in(objects.LineSpace), func(changed []replication.Object, current bool) error { // the caller begins again
		for _, object := range changed {
			line := &pb.Line{}
			if err := proto.Unmarshal(object.Value, line); err != nil {
				return err
			}
			exists = true
			seen(line, object.Version)
		}
		if current && !exists {
			seen(nil, 0)
		}
		return nil
	})
}
