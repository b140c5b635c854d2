package causal

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/store"
	"example.com/kith/replication/backup"
	pb "example.com/kith/replication/causal/causalpb"
	"example.com/kith/replication/objects"
)

// Salvage returns the copies in a damaged store.
func Salvage(from *store.Remains) (copies []backup.Salvageable, err error) {
	err = from.Scan([]byte(groupPrefix), nil, func(key, raw []byte) bool {
		group := &pb.Group{}
		if proto.Unmarshal(raw, group) != nil || group.Dropped {
			return true
		}
		space := spacePrefix + string(key[len(groupPrefix):])
		copies = append(copies, backup.Salvageable{
			Group: group.Name, Space: space,
			ObjectPrefixes: []string{space + headPrefix + objectPrefix, space + valuePrefix + objectPrefix},
			Export: func(visit func(key string, value []byte) error, lost func(name string)) error {
				return exportRemains(from, space, visit, lost)
			},
		})
		return true
	})
	return copies, err
}

func exportRemains(from *store.Remains, space string, visit func(key string, value []byte) error, lost func(name string)) error {
	var failed error
	heads := []byte(space + headPrefix + objectPrefix)
	err := from.Scan(heads, nil, func(key, raw []byte) bool {
		name, w := string(key[len(heads):]), &pb.Write{}
		failed = proto.Unmarshal(raw, w)
		if failed != nil || !exists(w) {
			return failed == nil
		}
		value, _, err := from.Get(slices.Concat([]byte(space+valuePrefix), w.Key))
		if err != nil || uint64(len(value)) < w.Size {
			lost(name)
			return true
		}
		failed = visit(objects.UserPrefix+name, objects.NewCell(value[:w.Size]))
		return failed == nil
	})
	return cmp.Or(err, failed)
}
