package commitsim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/ordered"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// The layout of a log, as far as the checks need it.
const (
	rowPrefix   = objects.LogPrefix + "r/"
	leasePrefix = objects.LogPrefix + "l/"
)

// logObserver reads each commit of an ordered group as it is decided. It requires dense
// revisions and that no lease ends early, and knows what every watch must show. It shares
// no logic with package ordered.
type logObserver struct {
	o                   *orderedGroup
	seq                 uint64
	revision, compacted int64
	// revised says that the open transaction has taken its revision.
	revised bool
	keys    map[string]*pb.Event
	events  []*pb.Event
	// stored has the revision of each row that has not been pruned.
	stored map[uint64]int64
	// leases has when each was last renewed, and released those that a client has tried to end.
	leases   map[int64]time.Time
	released map[int64]bool
	// revocations has the lease that ended at a revision.
	revocations map[int64]int64
}

func newLogObserver(o *orderedGroup) *logObserver {
	return &logObserver{
		o: o, revision: 1, keys: map[string]*pb.Event{}, stored: map[uint64]int64{},
		leases: map[int64]time.Time{}, released: map[int64]bool{}, revocations: map[int64]int64{},
	}
}

func (o *orderedGroup) committed(writes []*commitpb.Object) {
	if o == nil {
		return
	}
	l := o.observer
	for _, w := range slices.SortedFunc(slices.Values(writes), func(a, b *commitpb.Object) int { return cmp.Compare(string(a.Key), string(b.Key)) }) {
		if digits, is := strings.CutPrefix(string(w.Key), leasePrefix); is {
			id, _ := strconv.ParseInt(digits, 16, 64)
			l.seeLease(id, w.Deleted)
		} else if digits, is := strings.CutPrefix(string(w.Key), rowPrefix); is {
			seq, _ := strconv.ParseUint(digits, 16, 64)
			l.seeRow(seq, w)
		}
	}
	if l.revised {
		o.w.failf("a commit ends within the transaction of revision %d", l.revision)
	}
	for key, e := range l.keys {
		if _, granted := l.leases[e.Lease]; e.Lease != 0 && !granted {
			o.w.failf("%s outlives its lease", key)
		}
	}
}

func (l *logObserver) seeLease(id int64, deleted bool) {
	w := l.o.w
	if !deleted {
		l.leases[id] = w.now
		return
	}
	if !l.released[id] {
		l.o.stats.Expiries++
		if lived := w.now.Sub(l.leases[id]); lived < leaseTTL {
			w.failf("lease %d expired %v after its renewal", id, lived)
		}
	}
	delete(l.leases, id)
}

func (l *logObserver) seeRow(seq uint64, stored *commitpb.Object) {
	w := l.o.w
	if stored.Deleted {
		if revision, was := l.stored[seq]; !was || revision >= l.compacted {
			w.failf("row %d is pruned, but was not stored or is not compacted", seq)
		}
		delete(l.stored, seq)
		l.o.stats.Pruned++
		return
	}
	row := decode(decode(stored.Value, &objectpb.Cell{}).Value, &pb.Row{})
	l.seq++
	if row.GetCompact() == 0 && !l.revised {
		l.revision, l.revised = l.revision+1, true
		l.o.stats.Revisions++
	}
	if seq != l.seq || row.Revision != l.revision {
		w.failf("row %d of revision %d comes in the place of row %d of revision %d", seq, row.Revision, l.seq, l.revision)
	}
	l.stored[seq], l.revised, l.compacted = row.Revision, l.revised && row.More, max(l.compacted, row.GetCompact())
	if put := row.GetPut(); put != nil {
		old := l.keys[string(put.Key)]
		l.add(&pb.Event{Key: put.Key, Value: put.Value, Lease: put.Lease, Created: cmp.Or(old.GetCreated(), l.revision), Version: old.GetVersion() + 1})
		return
	}
	before := len(l.events)
	for _, key := range slices.Sorted(maps.Keys(l.keys)) {
		if r := row.GetDelete(); r != nil && string(r.Start) <= key && key < string(r.End) || row.GetRevoke() != 0 && row.GetRevoke() == l.keys[key].Lease {
			l.add(&pb.Event{Key: []byte(key)})
		}
	}
	if row.GetCompact() == 0 && len(l.events) == before {
		w.failf("revision %d deletes nothing", l.revision)
	}
	if row.GetRevoke() != 0 {
		l.revocations[l.revision] = row.GetRevoke()
	}
}

func (l *logObserver) add(e *pb.Event) {
	e.Revision, e.Previous = l.revision, l.keys[string(e.Key)]
	l.events, l.keys[string(e.Key)] = append(l.events, e), e
	if e.Version == 0 {
		delete(l.keys, string(e.Key))
	}
}

// at returns the keys as they were at a revision.
func (l *logObserver) at(revision int64) (values logValues) {
	for _, e := range l.events {
		if e.Revision <= revision {
			values[keyNumber(e.Key)] = string(e.Value)
		}
	}
	return values
}

// withinBounds reports whether the history is no longer than the tuning allows, and
// no row is stored that only compacted revisions need.
func (l *logObserver) withinBounds(tuning ordered.Tuning) bool {
	old, later := 0, 0
	for _, revision := range l.stored {
		if revision < l.compacted {
			old++
		} else if revision > l.compacted {
			later++
		}
	}
	for _, value := range l.at(l.compacted - 1) {
		if value != "" {
			old--
		}
	}
	return old == 0 && later <= tuning.KeptChanges*5/4
}

// watcher is a watch of a range, which may go on at any replica.
type watcher struct {
	keys        ordered.Range
	after, skip int64
}

// poll asks a replica for a page, requires it to be exactly what comes next, and reports
// whether the watcher has moved.
func (o *orderedGroup) poll(at *watcher, d *logDriver) (moved bool) {
	l, snapshot := o.observer, d.machine.Snapshot()
	if snapshot == nil {
		return false
	}
	page, err := snapshot.Changes(&pb.ChangesRequest{Range: at.keys.Message(), After: at.after, Skip: at.skip, Previous: true}, d.fetch)
	switch {
	case err != nil: // the replica has pruned a row that its index has yet to give up
		return false
	case page.Compacted != 0:
		if page.Compacted > l.compacted || at.after+1 >= page.Compacted {
			o.w.failf("a watch after revision %d is told of a compaction up to %d", at.after, page.Compacted)
		}
		at.after, at.skip = page.Compacted-1, 0
		o.stats.Overtaken++
		return true
	}
	due := slices.DeleteFunc(slices.Clone(l.events), func(e *pb.Event) bool { return e.Revision <= at.after || !at.keys.Has(string(e.Key)) })
	end := slices.IndexFunc(append(due, &pb.Event{Revision: l.revision + 1}), func(e *pb.Event) bool { return e.Revision > page.Through }) + int(page.Skip)
	if end < int(at.skip) || end > len(due) || page.Through < at.after || !slices.EqualFunc(page.Events, due[at.skip:end], l.shows) {
		o.w.failf("a watch %+v at %s gets %v, but next come %v", *at, d.r.host.name, page, due)
		return false
	}
	moved = at.after != page.Through || at.skip != page.Skip
	at.after, at.skip = page.Through, page.Skip
	o.stats.Events += len(page.Events)
	return moved
}

func (l *logObserver) shows(got, want *pb.Event) bool {
	bare := func(e *pb.Event) *pb.Event {
		return &pb.Event{Key: e.GetKey(), Value: e.GetValue(), Revision: e.GetRevision(), Created: e.GetCreated(), Version: e.GetVersion(), Lease: e.GetLease()}
	}
	previousGone := got.Previous == nil && got.Revision <= l.compacted
	return proto.Equal(bare(got), bare(want)) && (previousGone || proto.Equal(bare(got.Previous), bare(want.Previous)))
}

// readPast requires a replica's index to show a revision as it was, if it has it.
func (o *orderedGroup) readPast(d *logDriver, revision int64) {
	snapshot := d.machine.Snapshot()
	if snapshot == nil {
		return
	}
	got, err := readValues(snapshot.Read(d.fetch), revision)
	if want := o.observer.at(revision); err == nil && got != want {
		o.w.failf("%s has %q at revision %d, and not %q", d.r.host.name, got, revision, want)
	}
	if err == nil {
		o.stats.PastReads++
	} else if !o.w.faulty {
		o.w.failf("%s cannot read revision %d: %v", d.r.host.name, revision, err)
	}
}
