// Package objects is what Kith builds from the commit protocol's transactions:
// named objects, requests that apply at most once, time to live, operations,
// and transactions across groups.
//
// Apply runs a command at a replica. Client is the requester's side, and waits
// only through its Cluster, so that a simulation can run it too.
package objects

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"
)

// The first byte of a key within a group says what it holds.
const (
	UserPrefix    = "u" // + name: a Cell
	SystemPrefix  = "s" // + name: a Cell that users' requests cannot reach
	SpacePrefix   = "k" // + space + "/" + name: a Cell that one of Kith's own features keeps
	UploadPrefix  = "p" // + upload id: an empty Cell, while a large object is being put
	PiecePrefix   = "c" // + name + id: a piece of a user's value
	receiptPrefix = "r" // + request id: a Receipt
	recordPrefix  = "t" // + attempt: a Record
	markPrefix    = "m" // + attempt: a MarkIndex
	expiryPrefix  = "x" // + time + key: finds the objects that are due; if postponed, has the Cell's own time
	agesKey       = "a" // the Ages

	// OrphanPrefix, + attempt, has an empty Cell for a while after marks were dropped as orphans.
	OrphanPrefix = SpacePrefix + "orphan/"
	// CommittedPrefix, + attempt, has one in the place of a record on which marks may still depend.
	CommittedPrefix = SpacePrefix + "committed/"
)

func expiryKey(at int64, key string) string {
	return expiryPrefix + string(binary.BigEndian.AppendUint64(nil, uint64(at))) + key
}

func parseExpiryKey(entry string) (at int64, key string, ok bool) {
	const header = len(expiryPrefix) + 8
	if len(entry) <= header {
		return 0, "", false
	}
	return int64(binary.BigEndian.Uint64([]byte(entry[len(expiryPrefix):header]))), entry[header:], true
}

func isCellKey(key string) bool {
	return len(key) > 1 && (key[:1] == UserPrefix || key[:1] == SystemPrefix || key[:1] == SpacePrefix || key[:1] == UploadPrefix)
}

func encode(m proto.Message) []byte {
	raw, err := proto.Marshal(m)
	if err != nil {
		panic(fmt.Errorf("encoding what was checked to be UTF-8: %w", err))
	}
	return raw
}
