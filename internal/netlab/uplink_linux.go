package netlab

import "time"

// Uplink is a router's way out: first in, first out, and what finds the queue full
// is dropped. The zero value has no limit.
type Uplink struct {
	BitsPerSecond int64
	// Queue is the longest that a packet waits for its turn.
	Queue time.Duration
}

// Traffic counts at a host's uplink.
type Traffic struct {
	// Bytes have passed it, with their IP headers.
	Bytes int64
	// Dropped are the packets that found its queue full.
	Dropped int64
}

type uplinkQueue struct {
	Uplink
	busyUntil time.Time
	traffic   Traffic
}

// enqueue returns when a packet will have left, unless it is dropped.
func (q *uplinkQueue) enqueue(now time.Time, bytes int) (leaves time.Time, ok bool) {
	leaves = now
	if q.BitsPerSecond > 0 {
		wait := max(q.busyUntil.Sub(now), 0)
		if wait > q.Queue {
			q.traffic.Dropped++
			return time.Time{}, false
		}
		leaves = now.Add(wait + time.Duration(int64(bytes)*8*int64(time.Second)/q.BitsPerSecond))
		q.busyUntil = leaves
	}
	q.traffic.Bytes += int64(bytes)
	return leaves, true
}
