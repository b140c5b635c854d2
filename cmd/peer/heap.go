package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// As much garbage may gather as the peer makes in collectEvery, within these bounds.
// So a busy peer collects seldom, and an idle one stays small.
const (
	leastHeadroom, mostHeadroom = 6 << 20, 48 << 20
	collectEvery                = 4 * time.Second
)

// paceCollector keeps the heap from doubling between collections. Most of it
// is Badger's buffers, which have no pointers and so cost a collection nothing.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		repace(pace{percent: 100})
		collectAfterStart()
	}
}

// pace is how things stood after a collection.
type pace struct {
	at        time.Time
	allocated uint64
	percent   int
}

// repace runs again after every collection.
func repace(last pace) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	now := pace{at: time.Now(), allocated: samples[1].Value.Uint64()}
	perSecond := float64(now.allocated-last.allocated) / max(now.at.Sub(last.at), time.Millisecond).Seconds()
	now.percent = gcPercent(samples[0].Value.Uint64(), perSecond)
	if now.percent != last.percent { // setting it stops the world
		debug.SetGCPercent(now.percent)
	}
	runtime.AddCleanup(new([64]byte), repace, now)
}

// gcPercent goes in steps of five, so that it seldom changes. A large heap may
// grow by a tenth, or by a quarter if the peer is busy.
func gcPercent(live uint64, bytesPerSecond float64) int {
	headroom, least := max(bytesPerSecond*collectEvery.Seconds(), leastHeadroom), uint64(10)
	if headroom >= mostHeadroom {
		headroom, least = mostHeadroom, 25
	}
	return int(min(max(20*uint64(headroom)/max(live, 1)*5, least), 100))
}

// collectAfterStart ends the pace that Badger's buffers set, which looked like a busy peer's
// garbage. An idle one would not collect again for minutes.
func collectAfterStart() { time.AfterFunc(2*collectEvery, debug.FreeOSMemory) }
