package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// Each replica has a key space of its own in the store, named by its id. A record
// under heldPrefix makes it the group's; without one it is garbage.
const (
	replicaPrefix = "g/"
	heldPrefix    = "group/"
)

// This fails to compile unless the store takes the intent of the largest transaction.
const _ = uint(store.MaxValueBytes - commit.MaxEnvelopeBytes)

// NewID returns an id for a new replica.
func NewID() uint64 { return rand.Uint64() | 1 }

// Key returns where in the store a replica keeps one of its keys.
func Key(id uint64, key string) []byte {
	raw := append(make([]byte, 0, len(replicaPrefix)+8+len(key)), replicaPrefix...)
	return append(binary.BigEndian.AppendUint64(raw, id), key...)
}

// StoreOps puts writes into a replica's key space.
func StoreOps(id uint64, writes []commit.Write) []store.Op {
	ops := make([]store.Op, len(writes))
	for i, w := range writes {
		ops[i] = store.Op{Key: Key(id, w.Key), Value: w.Value, Delete: w.Delete}
	}
	return ops
}

// Disk is a replica's key space in the store, or in a snapshot of it.
type Disk struct {
	ID   uint64
	From StoreReader
}

// StoreReader is a store, a snapshot of one, or the remains of a damaged one.
type StoreReader interface {
	Get(key []byte) ([]byte, bool, error)
	Scan(prefix, from []byte, visit func(key, value []byte) bool) error
}

// Get implements commit.Disk.
func (d Disk) Get(key string) ([]byte, bool, error) { return d.From.Get(Key(d.ID, key)) }

// Scan implements commit.Disk.
func (d Disk) Scan(start, end string, visit func(string, []byte) bool) error {
	first, limit := Key(d.ID, start), Key(d.ID, end)
	// The longer the prefix, the fewer tables and deleted keys Badger looks at.
	shared := 0
	for shared < min(len(first), len(limit)) && first[shared] == limit[shared] {
		shared++
	}
	if start != "" && end == commit.PrefixEnd(start[:min(len(start), len(end))]) {
		shared = len(first) - len(start) + min(len(start), len(end))
	}
	skip := len(first) - len(start)
	return d.From.Scan(first[:shared], first, func(key, value []byte) bool {
		return bytes.Compare(key, limit) < 0 && visit(string(key[skip:]), value)
	})
}

// writeWhenRoom is WriteAll that outwaits a full disk.
func writeWhenRoom(ctx context.Context, st *store.Store, batches [][]store.Op) error {
	for {
		err := st.WriteAll(batches)
		if !errors.Is(err, store.ErrFull) || !run.Sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Wipe deletes a key space that is no group's. The next start finishes it
// if it is cut short.
func (s *Set) Wipe(id uint64) {
	const page = 500
	s.Workers.Start(func(ctx context.Context) {
		for from := Key(id, ""); ctx.Err() == nil; {
			var ops []store.Op
			err := s.Store.Scan(Key(id, ""), from, func(key, _ []byte) bool {
				ops, from = append(ops, store.Op{Key: key, Delete: true}), key
				return len(ops) < page
			})
			if err != nil || len(ops) == 0 || writeWhenRoom(ctx, s.Store, [][]store.Op{ops}) != nil {
				return
			}
		}
	})
}

// StoredIDs returns the ids of all key spaces in the store.
func StoredIDs(st StoreReader) (ids []uint64, err error) {
	for from, more := []byte(replicaPrefix), true; more && err == nil; {
		more = false
		err = st.Scan([]byte(replicaPrefix), from, func(key, _ []byte) bool {
			id := binary.BigEndian.Uint64(key[len(replicaPrefix):])
			ids, from, more = append(ids, id), Key(id, "\xff"), true
			return false
		})
	}
	return ids, err
}

// StoredGroups returns the groups of which a store holds a replica, by the replica's
// id. It passes over records that cannot be decoded, and says so in unreadable.
func StoredGroups(from StoreReader) (groups map[uint64]string, unreadable, err error) {
	groups = map[uint64]string{}
	err = from.Scan([]byte(heldPrefix), nil, func(key, value []byte) bool {
		held := &pb.HeldReplica{}
		if err := proto.Unmarshal(value, held); err != nil {
			unreadable = err
		} else {
			groups[held.Replica] = string(key[len(heldPrefix):])
		}
		return true
	})
	return groups, unreadable, err
}

// GroupsLost reports whether a gap in a damaged store may hide records from StoredGroups.
func GroupsLost(gap store.Gap) bool {
	return gap.Overlaps([]byte(heldPrefix), []byte(commit.PrefixEnd(heldPrefix)))
}

// WithSnapshot calls use on a snapshot of a key space, and then checks that what it read was sound.
func WithSnapshot(st *store.Store, id uint64, use func(Disk) error) error {
	snapshot, err := st.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if err := use(Disk{ID: id, From: snapshot}); err != nil {
		return err
	}
	return snapshot.Verify()
}

func heldOp(group string, id uint64) store.Op {
	return store.Op{Key: []byte(heldPrefix + group), Value: wire.Encode(&pb.HeldReplica{Replica: id})}
}

// Disk returns the replica's key space in the store, as it is at each read.
func (r *Replica) Disk() Disk { return Disk{ID: r.ID, From: r.env.Store} }
