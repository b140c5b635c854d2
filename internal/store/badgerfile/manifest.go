package badgerfile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/dgraph-io/badger/v4/pb"
	"google.golang.org/protobuf/proto"
)

const manifestMagic = "Bdgr\x00\x00\x00\x08"

// Levels maps tables to their levels.
type Levels map[uint64]int

// ParseManifest returns the tables that the sound records at the start of a
// manifest list, and whether nothing follows those. It returns nil for what is no manifest.
func ParseManifest(raw []byte) (tables Levels, whole bool) {
	raw, found := bytes.CutPrefix(raw, []byte(manifestMagic))
	if !found {
		return nil, false
	}
	tables = Levels{}
	for len(raw) >= 8 {
		end, set := 8+int64(binary.BigEndian.Uint32(raw)), &pb.ManifestChangeSet{}
		if end > int64(len(raw)) || binary.BigEndian.Uint32(raw[4:]) != crc32.Checksum(raw[8:end], castagnoli) ||
			proto.Unmarshal(raw[8:end], set) != nil {
			break
		}
		for _, change := range set.Changes {
			if change.Op == pb.ManifestChange_CREATE {
				tables[change.Id] = int(change.Level)
			} else {
				delete(tables, change.Id)
			}
		}
		raw = raw[end:]
	}
	return tables, len(raw) == 0
}

// Manifest returns a manifest that lists the tables.
func (l Levels) Manifest() []byte {
	set := &pb.ManifestChangeSet{}
	for id, level := range l {
		set.Changes = append(set.Changes, &pb.ManifestChange{Id: id, Op: pb.ManifestChange_CREATE, Level: uint32(level)})
	}
	record, _ := proto.Marshal(set) // numbers always can be
	raw := binary.BigEndian.AppendUint32([]byte(manifestMagic), uint32(len(record)))
	return append(binary.BigEndian.AppendUint32(raw, crc32.Checksum(record, castagnoli)), record...)
}

// IsKeyRegistry reports whether raw is the key registry of a database without encryption.
func IsKeyRegistry(raw []byte) bool {
	const ivBytes = 16
	return len(raw) > ivBytes && string(raw[ivBytes:]) == "Hello Badger"
}
