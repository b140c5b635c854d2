package ordered

import (
	"github.com/google/btree"

	pb "example.com/kith/replication/ordered/orderedpb"
)

// rowOverhead is about what a row takes beside its value.
const rowOverhead = 256

// history is the committed rows that a replica has taken in.
type history struct {
	*index
	// log has the items in the order of their rows. A row that made none has one with
	// no key. Only its ends change, so a copy of the slice stays valid.
	log []*Item
	// replaced is the size of the rows that compacting the whole log would free.
	replaced int64
	// recent are the items that still have their rows.
	recent                  []*Item
	recentSize, recentBytes int
	// garbage are the rows that no revision needs. They must be deleted in this
	// order: a put that outlived its deletion would come back when the index is rebuilt.
	garbage []garbageRow
	// expiring has the items with a time to live, the first that is due first.
	expiring *btree.BTreeG[*Item]
}

type garbageRow struct {
	seq  uint64
	size int
}

func newHistory(recentBytes int) *history {
	return &history{index: newIndex(), recentBytes: recentBytes, expiring: btree.NewG(treeDegree, func(a, b *Item) bool {
		return a.expires < b.expires || a.expires == b.expires && a.Key < b.Key
	})}
}

func (h *history) add(seq uint64, row *pb.Row) {
	made := h.apply(seq, row)
	if len(made) == 0 {
		h.log = append(h.log, &Item{seq: seq, Revision: row.Revision})
	}
	for _, it := range made {
		h.replaced += it.frees()
		if old := it.previous.Load(); old.exists() && old.expires != 0 {
			h.expiring.Delete(old)
		}
		if it.expires != 0 {
			h.expiring.ReplaceOrInsert(it)
		}
		h.log, h.recent, h.recentSize = append(h.log, it), append(h.recent, it), h.recentSize+it.stored+rowOverhead
	}
	for h.recentSize > h.recentBytes {
		h.recent[0].row.Store(nil)
		h.recentSize -= h.recent[0].stored + rowOverhead
		h.recent[0], h.recent = nil, h.recent[1:]
	}
}

// untrimmed reports whether the log begins with an item that has been compacted.
func (h *history) untrimmed() bool { return len(h.log) > 0 && h.log[0].Revision < h.compacted }

// trim forgets up to limit items that have been compacted, and notes the rows that this frees.
func (h *history) trim(limit int) {
	for ; limit > 0 && h.untrimmed(); limit-- {
		it := h.log[0]
		h.log, h.replaced = h.log[1:], h.replaced-it.frees()
		if old := it.previous.Swap(nil); old.exists() {
			h.garbage = append(h.garbage, garbageRow{old.seq, old.stored})
		}
		if it.exists() {
			continue
		}
		if h.latest(it.Key) == it {
			h.keys.Delete(it)
		}
		if len(h.log) == 0 || h.log[0].seq != it.seq {
			h.garbage = append(h.garbage, garbageRow{it.seq, it.stored})
		}
	}
}

// nextGarbage returns the rows for one commit to prune.
func (h *history) nextGarbage() (seqs []uint64) {
	size := 0
	for _, row := range h.garbage {
		size += row.size
		if len(seqs) == prunedRows || len(seqs) > 0 && size > prunedBytes {
			break
		}
		seqs = append(seqs, row.seq)
	}
	return seqs
}

// overdue returns the revision to compact up to, or 0 while the history is within its bound.
func (h *history) overdue(keptChanges int, keptBytes int64) int64 {
	changes, bytes := len(h.log), h.replaced
	if h.untrimmed() || changes <= keptChanges*5/4 && bytes <= keptBytes*5/4 {
		return 0
	}
	revision := h.revision
	for _, it := range h.log {
		if changes <= keptChanges && bytes <= keptBytes {
			revision = it.Revision
			break
		}
		changes, bytes = changes-1, bytes-it.frees()
	}
	if revision <= h.compacted { // the log begins with that one, or holds no other
		return 0
	}
	return revision
}
