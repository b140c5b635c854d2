package ordered

import (
	"math"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// Errors that a Program may want to tell apart.
var (
	ErrCompacted = api.Errorf(api.ErrNotFound, "the revision has been compacted")
	ErrFuture    = api.Errorf(api.ErrInvalid, "the revision is in the future")
)

// Program evaluates a request at a replica. It may run several times, and only the last
// counts. If it fails, nothing is changed. It must pass on objects.ErrBehind.
type Program func(tx *Tx, request []byte) ([]byte, error)

// Tx is one run's copy of an ordered group. All its changes get one revision, and it
// sees them. What it may do depends on the program's Mode.
type Tx struct {
	machine *Machine
	index   *index
	// fetch returns a committed row.
	fetch func(seq uint64) (commit.Object, bool)

	view   *commit.View
	head   *objectpb.LogHead
	now    time.Time
	writer []byte
	rows   []*pb.Row
	passed int
	// revised says that it has taken a revision, and touched that it writes the head even without a row.
	revised, touched bool
	// overstepped says that it has tried what its mode does not allow.
	readOnly, overstepped bool
}

// require notes a run that oversteps, and returns allowed.
func (tx *Tx) require(allowed bool) bool {
	tx.overstepped = tx.overstepped || !allowed
	return allowed
}

// Revision returns the group's, which rises by one with the run's first change of a key.
func (tx *Tx) Revision() int64 { return tx.index.revision }

// Compacted returns the oldest revision that can be read, or 0 if all can.
func (tx *Tx) Compacted() int64 { return max(tx.index.compacted, tx.machine.compacted.Load()) }

// Size returns how many keys exist, and the bytes of their values.
func (tx *Tx) Size() (keys, bytes int64) { return tx.index.count, tx.index.bytes }

// Get returns a key's item, or nil if it does not exist.
func (tx *Tx) Get(key string) *Item { return tx.index.latest(key).at(math.MaxInt64) }

// Range visits the keys as they were at a revision, in order, while visit returns true.
// Revision 0 is the present. If it fails, what it has visited is void.
func (tx *Tx) Range(r Range, revision int64, visit func(*Item) bool) error {
	switch {
	case revision <= 0:
		tx.passed += tx.index.each(r, tx.Revision(), visit)
		return nil
	case revision > tx.Revision():
		return ErrFuture
	case revision >= tx.Compacted():
		tx.passed += tx.index.each(r, revision, visit)
	}
	if revision < tx.Compacted() { // perhaps only since the walk began
		return ErrCompacted
	}
	return nil
}

// Passed returns how many items the run's ranges and deletions have looked at. Deleted keys and
// later versions count, since they take as long.
func (tx *Tx) Passed() int { return tx.passed }

// Value returns an item's value, which must not be modified.
func (tx *Tx) Value(it *Item) ([]byte, error) {
	row, err := tx.rowOf(it)
	return row.GetPut().GetValue(), err
}

// rowOf fails with objects.ErrBehind if the row was pruned after the run began.
func (tx *Tx) rowOf(it *Item) (*pb.Row, error) {
	if row := it.row.Load(); row != nil {
		return row, nil
	}
	stored, found := tx.fetch(it.seq)
	if !found {
		return nil, objects.ErrBehind
	}
	row := &pb.Row{}
	return row, decode(rowKey(it.seq), stored, row)
}

// Put sets a key, which is not empty. The lease is 0, or one that the run has found.
func (tx *Tx) Put(key string, value []byte, lease int64) {
	tx.put(&pb.Put{Key: []byte(key), Value: value, Lease: lease})
}

func (tx *Tx) put(put *pb.Put) {
	put.Created, put.Version = tx.nextRevision(), 1
	if old := tx.Get(string(put.Key)); old != nil {
		put.Created, put.Version = old.Created, old.Version+1
	}
	tx.change(&pb.Row{Step: &pb.Row_Put{Put: put}})
}

// Delete removes the keys of a range, and returns their items.
func (tx *Tx) Delete(r Range) []*Item {
	return tx.remove(&pb.Row{Step: &pb.Row_Delete{Delete: r.Message()}})
}

// remove takes no revision if there is nothing to delete.
func (tx *Tx) remove(row *pb.Row) []*Item {
	row.Revision = tx.nextRevision()
	victims, passed := tx.index.victims(row)
	tx.passed += passed
	if len(victims) > 0 {
		tx.change(row)
	}
	return victims
}

// Compact gives up the history before a revision.
func (tx *Tx) Compact(revision int64) error {
	switch {
	case revision <= tx.index.compacted:
		return ErrCompacted
	case revision > tx.Revision():
		return ErrFuture
	}
	tx.append(&pb.Row{Revision: tx.Revision(), Step: &pb.Row_Compact{Compact: revision}})
	return nil
}

// Advance raises the revision, unless it is that high already, and compacts all before it.
// It must be the run's only change.
func (tx *Tx) Advance(revision int64) {
	if revision > tx.Revision() {
		tx.append(&pb.Row{Revision: revision, Step: &pb.Row_Compact{Compact: revision}})
	}
}

func (tx *Tx) nextRevision() int64 {
	if tx.revised {
		return tx.Revision()
	}
	return tx.Revision() + 1
}

func (tx *Tx) change(row *pb.Row) {
	row.Revision, tx.revised = tx.nextRevision(), true
	tx.append(row)
}

func (tx *Tx) append(row *pb.Row) {
	if allowed := tx.require(!tx.readOnly); !allowed {
		return
	}
	if len(tx.rows) == 0 {
		tx.index = tx.index.clone()
	}
	row.UnixMs, row.Writer = tx.now.UnixMilli(), tx.writer
	tx.rows = append(tx.rows, row)
	tx.index.apply(tx.index.seq+1, row)
}

// prune deletes rows that no revision needs.
func (tx *Tx) prune(seqs []uint64) {
	for _, seq := range seqs {
		if _, stored := tx.view.Get(rowKey(seq)); stored {
			tx.view.Delete(rowKey(seq))
			tx.head.Rows -= fingerprint(seq)
			tx.head.PrunedSeq, tx.touched = max(tx.head.PrunedSeq, seq), true
		}
	}
}

// Finish writes the run's rows and the head into its view, and returns the number of its last row, or 0.
func (tx *Tx) Finish() (lastRow uint64) {
	if len(tx.rows) == 0 && !tx.touched {
		return 0
	}
	head, m := tx.head, tx.machine
	for i, row := range tx.rows {
		head.Seq++
		head.Rows += fingerprint(head.Seq)
		row.More = i < len(tx.rows)-1
		tx.view.Put(rowKey(head.Seq), encode(row))
	}
	head.Revision, head.Compacted, head.Keys = tx.index.revision, tx.index.compacted, uint64(tx.index.count)
	if len(tx.rows) > 0 {
		head.Token = m.random()
		m.draft, m.draftToken, lastRow = tx.index, head.Token, head.Seq
	}
	tx.view.Put(headKey, encode(head))
	return lastRow
}
