package commit

import (
	"container/heap"
	"time"
)

// timers runs functions at times that are passed in, in a repeatable order.
type timers struct {
	queue  timerQueue
	serial uint64
}

type timer struct {
	at     time.Time
	serial uint64
	fn     func()
	queue  *timerQueue // nil once it has run or was stopped
	index  int
}

func (ts *timers) add(at time.Time, fn func()) *timer {
	ts.serial++
	t := &timer{at: at, serial: ts.serial, fn: fn, queue: &ts.queue}
	heap.Push(&ts.queue, t)
	return t
}

func (ts *timers) next() (time.Time, bool) {
	if len(ts.queue) == 0 {
		return time.Time{}, false
	}
	return ts.queue[0].at, true
}

func (ts *timers) fire(now time.Time) {
	for len(ts.queue) > 0 && !ts.queue[0].at.After(now) {
		heap.Pop(&ts.queue).(*timer).fn()
	}
}

func (t *timer) active() bool { return t != nil && t.queue != nil }

func (t *timer) stop() {
	if t.active() {
		heap.Remove(t.queue, t.index)
	}
}

type timerQueue []*timer

func (q timerQueue) Len() int { return len(q) }

func (q timerQueue) Less(i, j int) bool {
	if order := q[i].at.Compare(q[j].at); order != 0 {
		return order < 0
	}
	return q[i].serial < q[j].serial
}

func (q timerQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *timerQueue) Push(x any) {
	t := x.(*timer)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	t.queue = nil
	return t
}
