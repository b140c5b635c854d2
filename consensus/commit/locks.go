package commit

import (
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// locks indexes the intents by key.
type locks struct {
	writers map[string]writeLock
	readers map[string][]*intent
	// scanners are the intents that read spans.
	scanners     []*intent
	reservations []*reservation
	locksChanged bool
}

type writeLock struct {
	holder  *intent
	version uint64
}

func newLocks() locks {
	return locks{writers: map[string]writeLock{}, readers: map[string][]*intent{}}
}

func (l *locks) lock(in *intent) {
	for _, w := range in.Writes {
		l.writers[string(w.Key)] = writeLock{in, w.Version}
	}
	for _, r := range in.Reads {
		if l.writers[string(r.Key)].holder != in {
			l.readers[string(r.Key)] = append(l.readers[string(r.Key)], in)
		}
	}
	if len(in.Spans) > 0 {
		l.scanners = append(l.scanners, in)
	}
}

func (l *locks) unlock(in *intent) {
	isThis := func(other *intent) bool { return other == in }
	for _, r := range in.Reads {
		if holders := slices.DeleteFunc(l.readers[string(r.Key)], isThis); len(holders) > 0 {
			l.readers[string(r.Key)] = holders
		} else {
			delete(l.readers, string(r.Key))
		}
	}
	for _, w := range in.Writes {
		if l.writers[string(w.Key)].holder == in {
			delete(l.writers, string(w.Key))
		}
	}
	l.scanners = slices.DeleteFunc(l.scanners, isThis)
}

// conflict is a lock in a transaction's way.
type conflict struct {
	holder *intent
	key    []byte
	// overtaken is set if the transaction has read the holder's write or a
	// later one, so that only the holder's outcome is missing here.
	overtaken bool
}

// conflictWith returns the first conflict, if any. Written keys are also read.
func (l *locks) conflictWith(p *pb.Prepare) (conflict, bool) {
	for _, r := range p.Reads {
		if w, held := l.writers[string(r.Key)]; held {
			return conflict{w.holder, r.Key, r.Version >= w.version}, true
		}
	}
	for _, w := range p.Writes {
		if holders := l.readers[string(w.Key)]; len(holders) > 0 {
			return conflict{holder: holders[0], key: w.Key}, true
		}
		for _, scanner := range l.scanners {
			if anySpanHas(scanner.Spans, string(w.Key)) {
				return conflict{holder: scanner, key: w.Key}, true
			}
		}
	}
	for _, key := range l.writtenIn(p.Spans) {
		return conflict{holder: l.writers[key].holder, key: []byte(key)}, true
	}
	return conflict{}, false
}

// writtenIn returns the write-locked keys within the spans, in order.
func (l *locks) writtenIn(spans []*pb.Span) []string {
	if len(spans) == 0 {
		return nil
	}
	return slices.DeleteFunc(sortedKeys(l.writers), func(key string) bool { return !anySpanHas(spans, key) })
}

func anySpanHas(spans []*pb.Span, key string) bool {
	return slices.ContainsFunc(spans, func(span *pb.Span) bool { return inSpan(span, key) })
}

// reservation keeps younger transactions off the keys of one that keeps losing,
// until its next attempt. Without it, a busy key would starve everyone but its
// fastest writer, since each attempt is stale by the time it is voted on.
type reservation struct {
	coordinator uint64
	started     int64
	keys        map[string]*pb.Stamp
	spans       []*pb.Span
	expiry      *timer
}

const maxReservations = 64

func (n *Node) reserve(coordinator uint64, p *pb.Prepare, hold time.Duration) {
	n.dropReservations(func(r *reservation) bool { return r.coordinator == coordinator && r.started == p.Started })
	if len(n.reservations) < maxReservations {
		r := &reservation{coordinator: coordinator, started: p.Started, keys: stampsByKey(p.Reads), spans: p.Spans}
		r.expiry = n.after(min(hold, maxRoundTimeout), func() {
			n.dropReservations(func(other *reservation) bool { return other == r })
		})
		n.reservations = append(n.reservations, r)
	}
}

func (n *Node) dropReservations(which func(*reservation) bool) {
	n.reservations = slices.DeleteFunc(n.reservations, func(r *reservation) bool {
		drop := which(r)
		if drop {
			r.expiry.stop()
		}
		return drop
	})
}

func (n *Node) dropReservationsFor(committed *intent) {
	n.dropReservations(func(r *reservation) bool {
		return r.coordinator == committed.id.coordinator() && r.started >= committed.Started && r.overlaps(committed.Reads)
	})
}

func (r *reservation) covers(key []byte) bool {
	return r.keys[string(key)] != nil || anySpanHas(r.spans, string(key))
}

func (r *reservation) overlaps(reads []*pb.Stamp) bool {
	return len(r.spans) > 0 || slices.ContainsFunc(reads, func(read *pb.Stamp) bool { return r.covers(read.Key) })
}

// reservedAgainst returns a key that p writes and an older transaction has reserved.
func (l *locks) reservedAgainst(p *pb.Prepare) ([]byte, bool) {
	for _, r := range l.reservations {
		for _, w := range p.Writes {
			if r.started < p.Started && r.covers(w.Key) {
				return w.Key, true
			}
		}
	}
	return nil, false
}
