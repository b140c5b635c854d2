package ordered

import (
	"sync/atomic"

	"github.com/google/btree"

	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// Item is what a put or a deletion left of a key. It must not be modified.
type Item struct {
	Key string
	// Revision is that of the change, and Created that of the put which began the key's present life.
	Revision, Created int64
	// Version counts the puts since then. It is 0 for a deletion.
	Version int64
	Lease   int64
	// Size is the length of the value.
	Size int

	// stored is about the size of its row. Of the items of one deletion, only the first has it.
	stored  int
	expires int64
	seq     uint64
	// previous is cut, in place, once no revision that is kept can see it.
	previous atomic.Pointer[Item]
	// row is kept while the item is recent.
	row atomic.Pointer[pb.Row]
}

func (it *Item) exists() bool { return it != nil && it.Version > 0 }

// frees returns the size of the rows that can go once the item is compacted.
func (it *Item) frees() (bytes int64) {
	if old := it.previous.Load(); old.exists() {
		bytes = int64(old.stored)
	}
	if !it.exists() {
		bytes += int64(it.stored)
	}
	return bytes
}

// at returns the key's item as of a revision, or nil if it did not exist.
func (it *Item) at(revision int64) *Item {
	for it != nil && it.Revision > revision {
		it = it.previous.Load()
	}
	if !it.exists() {
		return nil
	}
	return it
}

// Range has the keys from Start up to End. An empty End is after all keys.
type Range struct{ Start, End string }

// Only returns the range of one key.
func Only(key string) Range { return Range{key, key + "\x00"} }

// Prefix returns the range of the keys that begin with a prefix.
func Prefix(prefix string) Range {
	for end := []byte(prefix); len(end) > 0; end = end[:len(end)-1] {
		if last := len(end) - 1; end[last] < 0xff {
			end[last]++
			return Range{prefix, string(end)}
		}
	}
	return Range{Start: prefix}
}

// Has reports whether a key is in the range.
func (r Range) Has(key string) bool { return r.Start <= key && (r.End == "" || key < r.End) }

// Message returns the range as it travels.
func (r Range) Message() *pb.Range { return &pb.Range{Start: []byte(r.Start), End: []byte(r.End)} }

func rangeOf(m *pb.Range) Range { return Range{string(m.GetStart()), string(m.GetEnd())} }

// index is the keys as of one row. Its trees are copied on write, so a clone costs
// nothing, and any goroutine may read one that is no longer changed.
type index struct {
	seq                 uint64
	revision, compacted int64
	// keys has each key's latest item, and leased those that exist and have a lease.
	keys, leased *btree.BTreeG[*Item]
	// count is how many keys exist, and bytes the size of their values.
	count, bytes int64
}

const treeDegree = 16

func newIndex() *index {
	return &index{
		revision: 1,
		keys:     btree.NewG(treeDegree, func(a, b *Item) bool { return a.Key < b.Key }),
		leased:   btree.NewG(treeDegree, func(a, b *Item) bool { return a.Lease < b.Lease || a.Lease == b.Lease && a.Key < b.Key }),
	}
}

func (x *index) clone() *index {
	clone := *x
	clone.keys, clone.leased = x.keys.Clone(), x.leased.Clone()
	return &clone
}

// latest returns a key's last item, which may be a deletion, or nil.
func (x *index) latest(key string) *Item {
	it, _ := x.keys.Get(&Item{Key: key})
	return it
}

// each visits the keys of a range that exist at a revision, while visit returns true.
// It returns how many items it has looked at.
func (x *index) each(r Range, revision int64, visit func(*Item) bool) (passed int) {
	x.keys.AscendGreaterOrEqual(&Item{Key: r.Start}, func(it *Item) bool {
		if !r.Has(it.Key) {
			return false
		}
		for passed++; it != nil && it.Revision > revision; passed++ {
			it = it.previous.Load()
		}
		return !it.exists() || visit(it)
	})
	return passed
}

func (x *index) attached(lease int64) (items []*Item) {
	x.leased.AscendGreaterOrEqual(&Item{Lease: lease}, func(it *Item) bool {
		if it.Lease == lease {
			items = append(items, it)
		}
		return it.Lease == lease
	})
	return items
}

// victims returns the items that a row deletes, and how many it has looked at.
func (x *index) victims(row *pb.Row) (items []*Item, passed int) {
	switch step := row.Step.(type) {
	case *pb.Row_Revoke:
		items = x.attached(step.Revoke)
		passed = len(items)
	case *pb.Row_Delete:
		passed = x.each(rangeOf(step.Delete), row.Revision, func(it *Item) bool {
			items = append(items, it)
			return true
		})
	}
	return items, passed
}

// reach takes what a head says beyond its rows, once the index has them all. A group that
// takes the name of a deleted one begins at a high revision, with no row.
func (x *index) reach(head *objectpb.LogHead) {
	if x.seq == head.Seq {
		x.revision, x.compacted = max(x.revision, head.Revision), max(x.compacted, head.Compacted)
	}
}

// apply takes in a row, and returns the items that it made.
func (x *index) apply(seq uint64, row *pb.Row) (made []*Item) {
	x.seq, x.revision, x.compacted = seq, row.Revision, max(x.compacted, row.GetCompact())
	if put := row.GetPut(); put != nil {
		made = append(made, &Item{Key: string(put.Key), Created: put.Created, Version: put.Version, Lease: put.Lease, Size: len(put.Value), expires: put.ExpiresMs})
	}
	victims, _ := x.victims(row)
	for _, victim := range victims {
		made = append(made, &Item{Key: victim.Key})
	}
	if len(made) > 0 {
		made[0].stored = len(row.GetPut().GetKey()) + made[0].Size + len(row.GetDelete().GetStart()) + len(row.GetDelete().GetEnd())
	}
	for _, it := range made {
		it.seq, it.Revision = seq, row.Revision
		it.row.Store(row)
		x.install(it)
	}
	return made
}

func (x *index) install(it *Item) {
	old, _ := x.keys.ReplaceOrInsert(it)
	it.previous.Store(old)
	if old != nil {
		it.Key = old.Key // one copy for all its items
	}
	if old.exists() {
		x.count, x.bytes = x.count-1, x.bytes-int64(old.Size)
		if old.Lease != 0 {
			x.leased.Delete(old)
		}
	}
	if it.exists() {
		x.count, x.bytes = x.count+1, x.bytes+int64(it.Size)
	}
	if it.Lease != 0 {
		x.leased.ReplaceOrInsert(it)
	}
}
