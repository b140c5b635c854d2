package commit

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Disk is a replica's own ordered key space. It may or may not show the writes
// that are not yet synced.
type Disk interface {
	Get(key string) (value []byte, found bool, err error)
	// Scan visits the keys in [start, end) in order, until visit returns false.
	Scan(start, end string, visit func(key string, value []byte) bool) error
}

// Write sets or deletes a key of the Disk.
type Write struct {
	Key    string
	Value  []byte
	Delete bool
}

// journal is the Disk plus the writes that have not reached it. They reach it
// in order, so a crash loses only a suffix of them.
type journal struct {
	disk Disk
	err  error // the first failure of the disk

	unsynced map[string]*Write
	bytes    int
	queued   generation // not yet handed to the driver
	inFlight generation
	atomic   bool
}

type generation struct {
	writes  []*Write
	cuts    []int // where each atomic batch ends
	waiters []func()
}

func newJournal(disk Disk) journal { return journal{disk: disk, unsynced: map[string]*Write{}} }

func (j *journal) fail(err error) {
	if j.err == nil {
		j.err = err
	}
}

func (j *journal) get(key string) ([]byte, bool) {
	if w, ok := j.unsynced[key]; ok {
		return w.Value, !w.Delete
	}
	value, found, err := j.disk.Get(key)
	j.fail(err)
	return value, found
}

func (j *journal) scan(start, end string, visit func(key string, value []byte) bool) {
	var recent []string
	for key := range j.unsynced {
		if start <= key && key < end {
			recent = append(recent, key)
		}
	}
	slices.Sort(recent)
	more := true
	visitRecentBefore := func(limit string) {
		for ; more && len(recent) > 0 && recent[0] < limit; recent = recent[1:] {
			if w := j.unsynced[recent[0]]; !w.Delete {
				more = visit(w.Key, w.Value)
			}
		}
	}
	j.fail(j.disk.Scan(start, end, func(key string, value []byte) bool {
		visitRecentBefore(key)
		if more && (len(recent) == 0 || recent[0] != key) {
			more = visit(key, value)
		}
		return more
	}))
	visitRecentBefore(end)
}

func (j *journal) decode(raw []byte, into proto.Message) {
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(raw, into); err != nil {
		j.fail(fmt.Errorf("a stored %s is unreadable: %w", proto.MessageName(into), err))
	}
}

func (j *journal) put(key string, m proto.Message) { j.add(&Write{Key: key, Value: encode(m)}) }

func (j *journal) delete(key string) { j.add(&Write{Key: key, Delete: true}) }

func (j *journal) add(w *Write) {
	j.unsynced[w.Key] = w
	j.bytes += len(w.Key) + len(w.Value)
	j.queued.writes = append(j.queued.writes, w)
	if !j.atomic {
		j.queued.cuts = append(j.queued.cuts, len(j.queued.writes))
	}
}

// atomically makes one batch of what fn writes.
func (j *journal) atomically(fn func()) {
	j.atomic = true
	fn()
	j.atomic = false
	j.queued.cuts = append(j.queued.cuts, len(j.queued.writes))
}

// afterSync runs fn once everything written so far is durable.
func (j *journal) afterSync(fn func()) {
	switch {
	case len(j.queued.writes) > 0:
		j.queued.waiters = append(j.queued.waiters, fn)
	case len(j.inFlight.writes) > 0:
		j.inFlight.waiters = append(j.inFlight.waiters, fn)
	default:
		fn()
	}
}

// lingering reports whether there are writes that nobody waits for.
func (j *journal) lingering() bool {
	return len(j.queued.writes) > 0 && len(j.queued.waiters) == 0
}

// due reports whether somebody waits for writes that the driver can take now.
func (j *journal) due() bool { return len(j.inFlight.writes) == 0 && len(j.queued.waiters) > 0 }

func (j *journal) take() [][]Write {
	j.inFlight, j.queued = j.queued, generation{}
	flat := make([]Write, len(j.inFlight.writes))
	for i, w := range j.inFlight.writes {
		flat[i] = *w
	}
	batches, start := make([][]Write, len(j.inFlight.cuts)), 0
	for i, end := range j.inFlight.cuts {
		batches[i], start = flat[start:end], end
	}
	return batches
}

func (j *journal) synced() {
	done := j.inFlight
	j.inFlight = generation{}
	for _, w := range done.writes {
		j.bytes -= len(w.Key) + len(w.Value)
		if j.unsynced[w.Key] == w {
			delete(j.unsynced, w.Key)
		}
	}
	for _, fn := range done.waiters {
		fn()
	}
}

func encode(m proto.Message) []byte {
	raw, err := proto.Marshal(m)
	if err != nil {
		panic(err) // only invalid strings fail, and these messages have none
	}
	return raw
}
