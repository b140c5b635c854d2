package commit

import (
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

// object returns the local copy of a key. An absent key, and a tombstone that
// the floor has passed, come as a tombstone at the absent version.
func (n *Node) object(key string) *pb.Object {
	raw, stored := n.journal.get(objectPrefix + key)
	if !stored {
		return absence([]byte(key), n.state.Floor)
	}
	return n.decodeObject(key, raw)
}

// head is what most callers need of an object.
type head struct {
	version         uint64
	deleted, stored bool
}

func (n *Node) head(key string) head {
	raw, stored := n.journal.get(objectPrefix + key)
	if !stored {
		return head{version: absentVersion(n.state.Floor), deleted: true}
	}
	n.journal.decode(raw, &n.scratch) // a Stamp has the first fields of an Object
	return head{n.shownVersion(n.scratch.Version, n.scratch.Missing), n.scratch.Missing, true}
}

func (n *Node) version(key string) uint64 { return n.head(key).version }

func (n *Node) decodeObject(key string, raw []byte) *pb.Object {
	o := &pb.Object{}
	n.journal.decode(raw, o)
	o.Key, o.Version = []byte(key), n.shownVersion(o.Version, o.Deleted)
	return o
}

// shownVersion makes a tombstone that the floor has passed the same as absence.
func (n *Node) shownVersion(stored uint64, deleted bool) uint64 {
	if deleted {
		return max(stored, absentVersion(n.state.Floor))
	}
	return stored
}

func absence(key []byte, floor uint32) *pb.Object {
	return &pb.Object{Key: key, Version: absentVersion(floor), Deleted: true}
}

func (n *Node) isAbsent(o *pb.Object) bool {
	return o.Deleted && versionEpoch(o.Version) <= n.state.Floor
}

// scanObjects visits the stored keys in [start, end), tombstones included.
func (n *Node) scanObjects(start, end string, visit func(*pb.Object) bool) {
	n.journal.scan(objectPrefix+start, objectPrefix+end, func(key string, raw []byte) bool {
		return visit(n.decodeObject(key[len(objectPrefix):], raw))
	})
}

// merge keeps a committed version if it is higher than the local one.
func (n *Node) merge(o *pb.Object) {
	key := string(o.Key)
	local := n.head(key)
	// This replica reflects every deletion below its floor, so one that would
	// change anything there comes from a damaged copy.
	if o.Version <= local.version || n.isAbsent(o) {
		return
	}
	if !local.stored {
		n.state.Objects++
	}
	if local.deleted && !o.Deleted {
		n.noteNewKey(o)
	}
	if o.Deleted {
		n.journal.add(&Write{Key: tombstonePrefix + epochKey(versionEpoch(o.Version)) + key})
	}
	n.journal.put(objectPrefix+key, &pb.Object{Version: o.Version, Deleted: o.Deleted, Value: o.Value})
	if key == configKey {
		if config := (&pb.Config{}); proto.Unmarshal(o.Value, config) == nil {
			n.Learn(config)
		}
	} else if n.opts.Changed != nil && !internalKey(key) {
		n.opts.Changed(key)
	}
}

func (n *Node) mergeAll(objects []*pb.Object) {
	for _, o := range objects {
		n.merge(o)
	}
}

func stampOf(o *pb.Object) *pb.Stamp {
	return &pb.Stamp{Key: o.Key, Version: o.Version, Missing: o.Deleted}
}

// supersedes reports whether the local object invalidates what was read.
// Absence at a higher floor does not invalidate a read that found nothing.
func (n *Node) supersedes(local *pb.Object, read *pb.Stamp, exact bool) bool {
	return local.Version > read.Version && (exact || !read.Missing || !n.isAbsent(local))
}

// newerThan returns the local objects that invalidate the reads, as many as
// fit in a reply.
func (n *Node) newerThan(reads []*pb.Stamp, spans []*pb.Span, exact bool) (newer []*pb.Object, partial bool) {
	bytes := 0
	consider := func(local *pb.Object, read *pb.Stamp) bool {
		if !n.supersedes(local, read, exact) {
			return true
		}
		partial = n.pageFull(len(newer), bytes)
		if !partial {
			newer, bytes = append(newer, local), bytes+len(local.Value)
		}
		return !partial
	}
	for _, read := range reads {
		if key := string(read.Key); n.version(key) > read.Version && !consider(n.object(key), read) {
			return newer, true
		}
	}
	if len(spans) == 0 {
		return newer, false
	}
	stamped := stampsByKey(reads)
	for _, span := range spans {
		unseen := &pb.Stamp{Version: absentVersion(span.GetFloor()), Missing: true}
		n.scanObjects(string(span.GetStart()), string(span.GetEnd()), func(local *pb.Object) bool {
			return stamped[string(local.Key)] != nil || consider(local, unseen)
		})
	}
	return newer, partial
}

func (n *Node) pageFull(entries, bytes int) bool {
	return entries >= n.opts.Tuning.PageEntries || bytes >= n.opts.Tuning.PageBytes
}

func stampsByKey(stamps []*pb.Stamp) map[string]*pb.Stamp {
	byKey := make(map[string]*pb.Stamp, len(stamps))
	for _, s := range stamps {
		byKey[string(s.Key)] = s
	}
	return byKey
}

func inSpan(span *pb.Span, key string) bool {
	return string(span.GetStart()) <= key && key < string(span.GetEnd())
}
