package backup

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/store"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// Salvageable is a group's data in a damaged store.
type Salvageable struct {
	Group string
	Epoch uint32
	// Space begins all its keys in the store, and ObjectPrefixes those that go on with an object's name.
	Space          string
	ObjectPrefixes []string
	// piecePrefix begins the keys of the pieces of objects, whose loss Export reports.
	piecePrefix string
	ordered     bool
	// Export visits the items for a backup. It calls lost for an object of which it finds only a part.
	Export func(visit func(key string, value []byte) error, lost func(name string)) error
	// Partial names the objects at which only a part of a transaction may be known.
	Partial func() ([]string, error)
}

// Salvage returns the replicas in a damaged store. One whose group's name is lost gets another.
func Salvage(from *store.Remains) (replicas []Salvageable, err error) {
	names, _, err := replica.StoredGroups(from)
	namesLost := slices.ContainsFunc(from.Gaps, replica.GroupsLost)
	ids, scanErr := replica.StoredIDs(from)
	for _, id := range ids {
		if names[id] == "" && namesLost {
			names[id] = fmt.Sprintf("unnamed-%x", binary.BigEndian.AppendUint64(nil, id)[:4])
		}
		config, configErr := commit.StoredConfig(replica.Disk{ID: id, From: from})
		err = cmp.Or(err, configErr)
		if names[id] != "" && !replica.ConsistencyOf(config).Weak() {
			replicas = append(replicas, salvageableReplica(names[id], config, replica.Disk{ID: id, From: from}))
		}
	}
	return replicas, cmp.Or(err, scanErr)
}

func salvageableReplica(group string, config *commitpb.Config, from replica.Disk) Salvageable {
	var torn []string
	epoch := config.GetEpoch()
	return Salvageable{
		Group: group, Epoch: epoch, Space: string(replica.Key(from.ID, "")), ordered: replica.ConsistencyOf(config) == api.Ordered,
		ObjectPrefixes: []string{string(replica.Key(from.ID, commit.DiskKey(objects.UserPrefix)))},
		piecePrefix:    string(replica.Key(from.ID, commit.DiskKey(objects.PiecePrefix))),
		Export: func(visit func(string, []byte) error, lost func(string)) error {
			return objects.Salvage(from, func(key string, o commit.Object) error { return visit(key, o.Value) }, func(key string, kept bool) {
				if kept {
					torn = append(torn, key)
				} else {
					lost(objects.NameOfKey([]byte(key)))
				}
			})
		},
		Partial: func() (names []string, err error) {
			var keys []string
			if epoch != 0 { // without the replica's state, every object would seem so
				keys, err = commit.Partial(from)
			}
			for _, key := range append(keys, torn...) {
				if name, isObject := strings.CutPrefix(objects.OwnerOf(key), objects.UserPrefix); isObject {
					names = append(names, name)
				}
			}
			slices.Sort(names)
			return slices.Compact(names), err
		},
	}
}

// Salvaged says what a salvage has saved of a group, and what it has not.
type Salvaged struct {
	Objects uint64
	// Lost names the objects that are known to be left out.
	Lost []string
	// Doubts say in words what else may be missing or out of date.
	Doubts []string
}

// Write writes a backup of the group. The values of large objects come from fragmentDir.
func (g Salvageable) Write(out io.Writer, from *store.Remains, network, fragmentDir string) (Salvaged, error) {
	var result Salvaged
	lost := func(name string) { result.Lost = append(result.Lost, name) }
	file := newBackupWriter(out, &pb.BackupHeader{Network: network, Group: g.Group, Epoch: g.Epoch, Made: time.Now().Unix()}, g.ordered)
	unreadable, otherRecords := g.unreadable(from)
	err := g.Export(func(key string, value []byte) error {
		if eachFragment(fragmentDir, key, value, func([]byte) error { return nil }) != nil {
			lost(objects.NameOfKey([]byte(key)))
			return nil
		}
		result.Objects += objects.Count(key, value)
		if name, isObject := strings.CutPrefix(key, objects.UserPrefix); isObject {
			delete(unreadable, name) // an intent had it
		}
		return cmp.Or(file.add(key, value), eachFragment(fragmentDir, key, value, func(data []byte) error { return file.add(fragmentKey, data) }))
	}, lost)
	if err != nil {
		return result, err
	}
	for name := range unreadable {
		lost(name)
	}
	slices.Sort(result.Lost)
	result.Lost = slices.Compact(result.Lost)
	if result.Doubts, err = g.doubts(from.Gaps, otherRecords); err != nil {
		return result, err
	}
	return result, file.finish()
}

func eachFragment(dir, key string, value []byte, visit func([]byte) error) error {
	manifest := manifestIn(key, value).GetManifest()
	for _, hash := range manifest.GetHashes() {
		data, err := fragments.ReadLocal(dir, manifest.GetUpload(), hash)
		if err == nil {
			err = visit(data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unreadable returns the objects whose values are, and how many of the group's other records.
func (g Salvageable) unreadable(from *store.Remains) (names map[string]bool, others int) {
	names = map[string]bool{}
	for _, key := range from.Unreadable {
		if i := slices.IndexFunc(g.ObjectPrefixes, func(prefix string) bool { return bytes.HasPrefix(key, []byte(prefix)) }); i >= 0 {
			names[string(key[len(g.ObjectPrefixes[i]):])] = true
		} else if isPiece := g.piecePrefix != "" && bytes.HasPrefix(key, []byte(g.piecePrefix)); !isPiece && bytes.HasPrefix(key, []byte(g.Space)) {
			others++
		}
	}
	return names, others
}

func (g Salvageable) doubts(gaps []store.Gap, otherRecords int) (doubts []string, err error) {
	others := "other records (of topics, tasks, request ids or unfinished writes)"
	if g.ordered {
		others = "records (which in an ordered group include the changes of its objects)"
	}
	for _, gap := range gaps {
		if !overlaps(gap, g.Space) {
			continue
		}
		onlyObjects := false
		for _, prefix := range g.ObjectPrefixes {
			if overlaps(gap, prefix) {
				doubts = append(doubts, fmt.Sprintf("%s: %s may be missing or out of date", gap.Cause, describeRange(gap, prefix)))
			}
			onlyObjects = onlyObjects || bytes.HasPrefix(gap.From, []byte(prefix)) && bytes.HasPrefix(gap.To, []byte(prefix))
		}
		if !onlyObjects {
			doubts = append(doubts, fmt.Sprintf("%s: %s may be missing or out of date", gap.Cause, others))
		}
	}
	if otherRecords > 0 {
		doubts = append(doubts, fmt.Sprintf("%d %s are unreadable", otherRecords, others))
	}
	if g.Partial == nil {
		return slices.Compact(doubts), nil
	}
	partial, err := g.Partial()
	if len(partial) > 0 {
		doubts = append(doubts, fmt.Sprintf("only a part may be saved of the transactions that wrote %q", partial))
	}
	return slices.Compact(doubts), err
}

func overlaps(gap store.Gap, prefix string) bool {
	return gap.Overlaps([]byte(prefix), []byte(commit.PrefixEnd(prefix)))
}

func describeRange(gap store.Gap, prefix string) string {
	from, hasStart := bytes.CutPrefix(gap.From, []byte(prefix))
	to, hasEnd := bytes.CutPrefix(gap.To, []byte(prefix))
	switch {
	case hasStart && hasEnd:
		return fmt.Sprintf("objects from %q to %q", from, to)
	case hasStart:
		return fmt.Sprintf("objects from %q on", from)
	case hasEnd:
		return fmt.Sprintf("objects up to %q", to)
	}
	return "any object"
}
