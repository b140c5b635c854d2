package ordered

import (
	"time"

	"github.com/google/btree"
)

// leaseTimers knows for how long this replica has seen each lease without a renewal.
// It needs no clock to agree with another's.
type leaseTimers struct {
	byID  map[int64]*leaseTimer
	byEnd *btree.BTreeG[*leaseTimer]
}

type leaseTimer struct {
	id      int64
	version uint64
	ttl     time.Duration
	end     time.Time
}

func newLeaseTimers() *leaseTimers {
	return &leaseTimers{map[int64]*leaseTimer{}, btree.NewG(treeDegree, func(a, b *leaseTimer) bool {
		return a.end.Before(b.end) || a.end.Equal(b.end) && a.id < b.id
	})}
}

// see starts a lease's timer again, if the version is new. Version 0 ends it.
func (l *leaseTimers) see(id int64, version uint64, ttl time.Duration, now time.Time) {
	if old := l.byID[id]; old != nil {
		if old.version == version {
			return
		}
		l.byEnd.Delete(old)
		delete(l.byID, id)
	}
	if version != 0 {
		l.byID[id] = &leaseTimer{id, version, ttl, now.Add(ttl)}
		l.byEnd.ReplaceOrInsert(l.byID[id])
	}
}

// restart gives every lease its whole time again.
func (l *leaseTimers) restart(now time.Time) {
	l.byEnd.Clear(false)
	for _, timer := range l.byID {
		timer.end = now.Add(timer.ttl)
		l.byEnd.ReplaceOrInsert(timer)
	}
}

// left returns how long a version of a lease has yet to run.
func (l *leaseTimers) left(id int64, version uint64, ttl time.Duration, now time.Time) time.Duration {
	if timer := l.byID[id]; timer != nil && timer.version == version {
		return max(timer.end.Sub(now), 0)
	}
	return ttl
}
