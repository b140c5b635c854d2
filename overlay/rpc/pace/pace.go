// Package pace decides how much bulk traffic a peer may have under way, so that
// the link stays busy and the queues before it stay short. It is pure logic.
//
// Between its bytes the sender puts marks, which the receiver echoes with the time
// of their arrival. As in LEDBAT (Shalunov and others, "Low Extra Delay Background
// Transport"), what a mark's one-way delay has above the least is time in a queue,
// be that a socket's, a relay's or a router's. As in FAST TCP (Wei and others), the
// window is then computed from the delivery rate instead of being searched for.
package pace

import (
	"math"
	"time"
)

const (
	// Target is how long bulk traffic may make other traffic wait.
	Target = 12 * time.Millisecond
	// TickEvery is how often Tick is called.
	TickEvery = 10 * time.Millisecond
	// A queue shorter than emptyQueue may be no more than the last chunk.
	emptyQueue = 5 * time.Millisecond

	minWindow, firstWindow, maxWindow = 8 << 10, 64 << 10, 64 << 20
	// fairBytes is what each path adds to its window, so that a small one gains on a large one.
	fairBytes = 3 << 9

	// A chunk is what the link carries in chunkTime, within bounds.
	chunkTime          = 4 * time.Millisecond
	minChunk, maxChunk = 4 << 10, 256 << 10

	// The least delay is forgotten after one or two baseLife, since routes change and
	// clocks drift. The queue is drained more often, so that it can be measured again.
	baseLife   = 15 * time.Second
	drainEvery = 10 * time.Second
	// After a path has opened, drains come at pauses that grow from firstPause, or
	// from busyPause if paths open all the time.
	firstPause, busyPause = 200 * time.Millisecond, 2 * time.Second
	// A drain lasts for drainMargin more than the queue needs, and at most maxDrain.
	drainMargin, maxDrain = 2 * TickEvery, 250 * time.Millisecond
)

// Uplink is all paths that leave a peer. Each has a window of its own, since a slow
// one must not hold up a fast one. They drain their queues together: a path that
// began behind another's queue would take that for distance, and add its own to it.
// The zero value is ready. Times are durations since any fixed moment.
type Uplink struct {
	paths  map[*Path]struct{}
	opened time.Duration // when the pauses last began anew
	// drained is when the last drain ended, or will end.
	drained, pause time.Duration
}

// Open adds a path. Its first mark should go before its first byte.
func (u *Uplink) Open(now time.Duration) *Path {
	if u.paths == nil {
		u.paths = map[*Path]struct{}{}
	}
	p := &Path{uplink: u, window: firstWindow}
	switch {
	case len(u.paths) == 0:
		u.opened, u.drained, u.pause = now-drainEvery, now, drainEvery
	case now-u.opened >= drainEvery:
		u.opened, u.drained, u.pause = now, max(u.drained, now), firstPause
	default:
		u.pause = min(u.pause, busyPause)
	}
	u.paths[p] = struct{}{}
	return p
}

// drainIfDue stops all paths until the longest queue should be gone. Marks go on meanwhile.
func (u *Uplink) drainIfDue(now time.Duration) {
	if now-u.drained < u.pause {
		return
	}
	var longest time.Duration
	for p := range u.paths {
		if p.taken > p.echoed {
			longest = max(longest, p.queue.value())
		}
	}
	u.drained, u.pause = now, min(3*u.pause, drainEvery)
	if longest > emptyQueue {
		u.drained += min(longest*3/2+drainMargin, maxDrain)
	}
}

// Path is the bulk traffic on one connection.
type Path struct {
	uplink *Uplink
	window float64

	// Counts of bytes since the start. Each is at most the one before.
	taken, written, marked, echoed int64
	takenAtTick                    int64
	marks                          []mark // those under way, the oldest first

	base  recentMin     // one-way delay, plus the difference of the clocks
	queue recentMin     // the queue that has stood for a round trip
	rtt   time.Duration // without that queue

	// foreign is a queue that a drain has not removed, and so another program's. It is
	// added to the target: yielding to it would stop the transfer and shorten nobody's wait.
	foreign time.Duration
}

type mark struct {
	sent    time.Duration
	through int64 // the bytes before it
	flight  int64 // those of them that were under way
	drain   bool  // it was sent during a drain
}

// Close removes the path.
func (p *Path) Close() { delete(p.uplink.paths, p) }

// Take returns how many of want bytes may be written now. After 0, ask again after an Echo or a Tick.
func (p *Path) Take(now time.Duration, want int) int {
	if p.full() || now < p.uplink.drained {
		return 0
	}
	n := min(want, p.chunk())
	p.taken += int64(n)
	return n
}

func (p *Path) full() bool { return float64(p.taken-p.echoed) >= p.window }

func (p *Path) chunk() int {
	if p.rtt == 0 {
		return minChunk
	}
	return min(max(int(p.window*ratio(chunkTime, p.rtt+Target)), minChunk), maxChunk)
}

// Wrote follows Take, once the bytes are with the transport. It reports whether a Mark is due.
func (p *Path) Wrote(n int) (markDue bool) {
	p.written = min(p.written+int64(n), p.taken)
	unmarked := p.written - p.marked
	return unmarked >= int64(p.chunk())*3/4 || unmarked > 0 && p.full()
}

// Tick is called while the path is not Idle or a writer waits, and reports whether a
// Mark is due. What was taken before the last tick counts as written, so that a stream
// whose reader has paused keeps no part of the window.
func (p *Path) Tick(now time.Duration) (markDue bool) {
	p.written, p.takenAtTick = max(p.written, p.takenAtTick), p.taken
	return p.written > p.marked || now < p.uplink.drained
}

// Idle reports whether there is a mark behind all that was taken.
func (p *Path) Idle() bool { return p.marked == p.taken }

// Mark notes that a mark is being sent.
func (p *Path) Mark(now time.Duration) {
	p.marked = p.written
	p.marks = append(p.marks, mark{now, p.marked, p.marked - p.echoed, now < p.uplink.drained})
}

// Unanswered returns for how long the oldest mark has been under way, or 0.
func (p *Path) Unanswered(now time.Duration) time.Duration {
	if len(p.marks) == 0 {
		return 0
	}
	return now - p.marks[0].sent
}

// Echo takes the answer to the oldest mark. arrived is by the receiver's clock.
func (p *Path) Echo(now, arrived time.Duration) {
	if len(p.marks) == 0 {
		return
	}
	m := p.marks[0]
	delivered := m.through - p.echoed
	p.marks, p.echoed = p.marks[1:], m.through

	rtt := max(now-m.sent, time.Microsecond)
	p.base.add(now, arrived-m.sent, baseLife)
	queued := min(max(arrived-m.sent-p.base.value(), 0), rtt-1)
	p.rtt = rtt - queued
	if m.drain {
		p.noteDrained(queued)
		return
	}
	p.queue.add(now, queued, max(p.rtt, Target))
	p.adjust(float64(m.flight), float64(delivered), rtt)
	if p.starved() || p.foreign > 0 {
		p.uplink.pause = min(p.uplink.pause, busyPause)
	}
	p.uplink.drainIfDue(now)
}

func (p *Path) starved() bool { return p.window <= 2*minWindow && p.queue.value() > 4*Target }

// noteDrained takes the queue that a mark met during a drain. The last such mark counts.
func (p *Path) noteDrained(left time.Duration) {
	if left <= 2*Target {
		p.foreign = 0
	} else if p.starved() || p.foreign > 0 {
		p.foreign = left
	}
}

// adjust moves the window toward what the link carries in a round trip and the target.
// One late mark may be jitter or a lost packet, so only a standing queue shrinks it.
func (p *Path) adjust(flight, delivered float64, rtt time.Duration) {
	standing, target := p.queue.value(), Target+p.foreign*5/4
	wanted := flight*ratio(p.rtt+target, rtt) + fairBytes
	if standing < emptyQueue {
		wanted = max(wanted, 2*flight*ratio(p.rtt, rtt))
	}
	if wanted > p.window {
		p.window = min(wanted, 2*p.window, maxWindow)
	} else if standing > target {
		wanted = min(flight*ratio(p.rtt+target, p.rtt+standing)+fairBytes, p.window)
		p.window = max(p.window+(wanted-p.window)*min(delivered/p.window, 1), minWindow)
	}
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// recentMin is the least sample of the last one or two periods.
type recentMin struct {
	current, previous time.Duration
	since             time.Duration
	started           bool
}

func (r *recentMin) add(now, sample, period time.Duration) {
	switch {
	case !r.started:
		*r = recentMin{current: sample, previous: math.MaxInt64, since: now, started: true}
	case now-r.since >= period:
		r.previous, r.current, r.since = r.current, sample, now
	default:
		r.current = min(r.current, sample)
	}
}

func (r *recentMin) value() time.Duration { return min(r.current, r.previous) }
