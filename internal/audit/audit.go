// Package audit keeps the trail of administrative acts among a group's system
// records, where each commits with its act and is part of every backup.
package audit

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
)

const (
	// Prefix begins the names of the records, each a kithv1.AuditRecord.
	Prefix = "audit/record/"
	// countPrefix, + a ring's name, has the number of records ever put into it.
	countPrefix = "audit/count/"

	maxDetailBytes = 2 << 10
)

// ring is a fixed set of names that are used in turn. So the trail keeps its bound
// even when a restore merges an old copy of it with the present one.
type ring struct {
	name string
	size uint64
}

var acts, routineActs = ring{"acts", 10_000}, ring{"routine", 1_000}

// Records is the part of a transaction on system records that Append needs.
type Records interface {
	Get(name string) (value []byte, found bool, err error)
	Put(name string, value []byte) error
}

// Append adds a record, in place of the oldest if the trail is full. A routine one
// displaces only its like.
func Append(tx Records, record *kithv1.AuditRecord, routine bool) error {
	r := acts
	if routine {
		r = routineActs
	}
	if len(record.Detail) > maxDetailBytes {
		record.Detail = strings.ToValidUTF8(record.Detail[:maxDetailBytes], "") + "…"
	}
	value, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	raw, _, err := tx.Get(countPrefix + r.name)
	if err != nil {
		return err
	}
	count, _ := binary.Uvarint(raw)
	return cmp.Or(
		tx.Put(fmt.Sprintf("%s%s/%05d", Prefix, r.name, count%r.size), value),
		tx.Put(countPrefix+r.name, binary.AppendUvarint(nil, count+1)))
}
