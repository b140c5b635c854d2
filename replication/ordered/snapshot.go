package ordered

import (
	"sort"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// pageBytes ends a page.
const pageBytes = 4 << 20

// Snapshot is a replica's index after some transaction. Any goroutine may use it.
type Snapshot struct {
	index   *index
	log     []*Item
	head    *objectpb.LogHead
	arrived bool
	machine *Machine
}

// Fetch returns a committed object of the replica.
type Fetch func(key string) (commit.Object, bool)

// Revision returns the snapshot's.
func (s *Snapshot) Revision() int64 { return s.index.revision }

// Read begins a run that changes nothing.
func (s *Snapshot) Read(fetch Fetch) *Tx {
	return &Tx{machine: s.machine, index: s.index, readOnly: true, fetch: func(seq uint64) (commit.Object, bool) { return fetch(rowKey(seq)) }}
}

// Changes returns a page of events, without waiting for any.
func (s *Snapshot) Changes(req *pb.ChangesRequest, fetch Fetch) (*pb.Changes, error) {
	tx, wanted := s.Read(fetch), rangeOf(req.Range)
	page := &pb.Changes{Through: req.After, Skip: req.Skip, Revision: s.Revision()}
	log := s.log[sort.Search(len(s.log), func(i int) bool { return s.log[i].Revision > req.After }):]
	var err error
	size, seen := 0, int64(0) // seen counts the wanted events of the revision after page.Through
	for ; len(log) > 0 && err == nil; log = log[1:] {
		it := log[0]
		if it.Revision-1 > page.Through {
			page.Through, page.Skip, seen = it.Revision-1, 0, 0
		}
		if it.Key == "" || !wanted.Has(it.Key) {
			continue
		}
		// A revision is cut only if it is more than a whole transaction could write.
		if limit := s.machine.tuning.PageBytes; size >= limit && seen == 0 || size >= 5*limit {
			break
		}
		seen++
		if seen > page.Skip {
			if req.MaxBytes > 0 && size+it.Size > int(req.MaxBytes) {
				return &pb.Changes{Through: req.After, Skip: req.Skip, Revision: s.Revision(), TooLarge: true}, nil
			}
			var event *pb.Event
			event, err = tx.event(it, req.Previous)
			page.Events, page.Skip = append(page.Events, event), seen
			size += len(it.Key) + it.Size + len(event.GetPrevious().GetKey()) + len(event.GetPrevious().GetValue()) + rowOverhead
		}
	}
	if len(log) == 0 && s.Revision() > page.Through {
		page.Through, page.Skip = s.Revision(), 0
	}
	if compacted := tx.Compacted(); req.After+1 < compacted { // perhaps only since the walk began
		return &pb.Changes{Through: req.After, Revision: s.Revision(), Compacted: compacted}, nil
	}
	return page, err
}

func (tx *Tx) event(it *Item, withPrevious bool) (*pb.Event, error) {
	row, err := tx.rowOf(it)
	event := &pb.Event{
		Key: []byte(it.Key), Value: row.GetPut().GetValue(), Revision: it.Revision, Created: it.Created, Version: it.Version, Lease: it.Lease,
		UnixMs: row.GetUnixMs(), Writer: row.GetWriter(),
	}
	// The previous value is that before the transaction, which may have changed the key twice.
	if old := it.previous.Load().at(it.Revision - 1); err == nil && withPrevious && old != nil && it.Created != it.Revision && it.Revision > tx.Compacted() {
		event.Previous, err = tx.event(old, false)
	}
	return event, err
}

// history returns a page of one key's events.
func (tx *Tx) history(req *pb.HistoryRequest) (*pb.History, error) {
	page, size := &pb.History{}, 0
	for it := tx.index.latest(string(req.Key)); it != nil && !page.More; it = it.previous.Load() {
		compacted := it.Revision <= tx.Compacted()
		page.More = size >= tx.machine.tuning.PageBytes
		// Of what is older, only the value that the key had then is kept.
		if !page.More && (req.Before == 0 || it.Revision < req.Before) && (it.exists() || it.Revision >= tx.Compacted()) {
			event, err := tx.event(it, false)
			if err != nil {
				return nil, err
			}
			page.Events, size = append(page.Events, event), size+len(it.Key)+it.Size+rowOverhead
		}
		if compacted {
			break
		}
	}
	page.Compacted = tx.Compacted()
	return page, nil
}
