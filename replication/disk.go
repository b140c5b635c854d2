package replication

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
)

// Each replica has a key space of its own in the store, named by its id. A
// Holding makes it the group's; without one it is garbage.
const (
	replicaPrefix = "g/"
	holdingPrefix = "group/"
)

// This fails to compile unless the store takes the intent of the largest transaction.
const _ = uint(store.MaxValueBytes - commit.MaxEnvelopeBytes)

func newReplicaID() uint64 { return rand.Uint64() | 1 }

func replicaKey(id uint64, key string) []byte {
	raw := append(make([]byte, 0, len(replicaPrefix)+8+len(key)), replicaPrefix...)
	return append(binary.BigEndian.AppendUint64(raw, id), key...)
}

func storeOps(id uint64, writes []commit.Write) []store.Op {
	ops := make([]store.Op, len(writes))
	for i, w := range writes {
		ops[i] = store.Op{Key: replicaKey(id, w.Key), Value: w.Value, Delete: w.Delete}
	}
	return ops
}

// disk is a replica's key space in the store, or in a snapshot of it.
type disk struct {
	id   uint64
	from storeReader
}

// storeReader is a store, a snapshot of one, or the remains of a damaged one.
type storeReader interface {
	Get(key []byte) ([]byte, bool, error)
	Scan(prefix, from []byte, visit func(key, value []byte) bool) error
}

func (d disk) Get(key string) ([]byte, bool, error) { return d.from.Get(replicaKey(d.id, key)) }

func (d disk) Scan(start, end string, visit func(string, []byte) bool) error {
	first, limit := replicaKey(d.id, start), replicaKey(d.id, end)
	// The longer the prefix, the fewer tables and deleted keys Badger looks at.
	shared := 0
	for shared < min(len(first), len(limit)) && first[shared] == limit[shared] {
		shared++
	}
	if start != "" && end == commit.PrefixEnd(start[:min(len(start), len(end))]) {
		shared = len(first) - len(start) + min(len(start), len(end))
	}
	skip := len(first) - len(start)
	return d.from.Scan(first[:shared], first, func(key, value []byte) bool {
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

// wipe deletes a key space that no Holding names. The next start finishes it
// if it is cut short.
func (s *Service) wipe(id uint64) {
	const page = 500
	s.start(func(ctx context.Context) {
		for from := replicaKey(id, ""); ctx.Err() == nil; {
			var ops []store.Op
			err := s.Store.Scan(replicaKey(id, ""), from, func(key, _ []byte) bool {
				ops, from = append(ops, store.Op{Key: key, Delete: true}), key
				return len(ops) < page
			})
			if err != nil || len(ops) == 0 || writeWhenRoom(ctx, s.Store, [][]store.Op{ops}) != nil {
				return
			}
		}
	})
}

// storedReplicaIDs returns the ids of all key spaces in the store.
func storedReplicaIDs(st storeReader) (ids []uint64, err error) {
	for from, more := []byte(replicaPrefix), true; more && err == nil; {
		more = false
		err = st.Scan([]byte(replicaPrefix), from, func(key, _ []byte) bool {
			id := binary.BigEndian.Uint64(key[len(replicaPrefix):])
			ids, from, more = append(ids, id), replicaKey(id, "\xff"), true
			return false
		})
	}
	return ids, err
}
