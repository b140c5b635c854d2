// Package ordered gives every change of a group a revision, and keeps their history.
//
// The group stores a log of rows and a head, as ordinary objects. A write reads the
// head, appends rows and rewrites the head in one commit, so revisions are dense, and
// validating the head validates all that the write has read. Each replica builds an
// index in memory from the rows alone. Compaction deletes the rows that no revision
// needs any more.
//
// A Machine is that logic for one replica, and has no clock or goroutine. The driver
// ties it to a replica, and Service is the requester's side.
package ordered

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

const (
	headKey     = objects.LogHeadKey
	rowPrefix   = objects.LogPrefix + "r/" // + sequence number: a Row
	leasePrefix = objects.LogPrefix + "l/" // + id: a Lease
)

func rowKey(seq uint64) string { return keyOf(rowPrefix, seq) }

func leaseKey(id int64) string { return keyOf(leasePrefix, uint64(id)) }

func keyOf(prefix string, n uint64) string {
	return prefix + hex.EncodeToString(binary.BigEndian.AppendUint64(nil, n))
}

// numberOf returns the number in a key, if it has the prefix.
func numberOf(key, prefix string) (uint64, bool) {
	digits, has := strings.CutPrefix(key, prefix)
	if !has {
		return 0, false
	}
	n, err := strconv.ParseUint(digits, 16, 64)
	return n, err == nil
}

// The log's objects are cells, so that backups and recovery carry them as they do any other.
func encode(m proto.Message) []byte { return objects.NewCell(wire.Encode(m)) }

func decode(key string, o commit.Object, into proto.Message) error {
	cell := &objectpb.Cell{}
	if err := cmp.Or(proto.Unmarshal(o.Value, cell), proto.Unmarshal(cell.Value, into)); err != nil {
		return fmt.Errorf("the stored record %q is unreadable: %w", key, err)
	}
	return nil
}

// fingerprint scatters a sequence number. The head has the sum of those of the stored
// rows, by which a replica knows that it has them all, however many were pruned.
func fingerprint(seq uint64) uint64 {
	for range 2 {
		seq *= 0x9e3779b97f4a7c15
		seq ^= seq >> 29
	}
	return seq
}
