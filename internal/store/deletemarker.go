package store

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

// deleteMarker returns the value that stands for a deleted key while the value log may
// hold a version of it. Badger's collector copies such versions to the memtable,
// and they come back to life if a compaction then drops a tombstone below.
func deleteMarker(key []byte) []byte { return binary.BigEndian.AppendUint32(nil, ^checksum(key, nil)) }

func isDeleteMarker(item *badger.Item) (is bool) {
	if item.ValueSize() == crc32.Size {
		_ = item.Value(func(value []byte) error { // unseal reports what is unreadable
			is = bytes.Equal(value, deleteMarker(item.Key()))
			return nil
		})
	}
	return is
}

// staleMarker is a delete marker under which no version is left.
type staleMarker struct {
	key   []byte
	entry entry
}

// removeMarkers deletes those that have not been written over. The value log
// must not have been collected since they were found.
func (db *database) removeMarkers(markers []staleMarker) error {
	for page := range slices.Chunk(markers, 500) {
		var ops []Op
		db.committing.Lock()
		for _, g := range page {
			if db.keyIndex.get(g.key)&^logged == g.entry {
				db.keyIndex.set(g.key, g.entry)
				ops = append(ops, Op{Key: g.key, Delete: true})
			}
		}
		err := db.commitLocked(ops)
		db.committing.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}
