package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// heapHeadroom is how much garbage may gather, unless a quarter of the live heap is more.
const heapHeadroom = 48 << 20

// paceCollector keeps a large heap from doubling between collections. Most of it
// is Badger's buffers, which have no pointers and so cost a collection nothing.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		repace(100)
	}
}

// repace runs again after every collection.
func repace(last int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := gcPercent(live[0].Value.Uint64())
	if percent != last { // setting it stops the world
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new([64]byte), repace, percent)
}

// gcPercent goes in steps of five, so that it seldom changes.
func gcPercent(live uint64) int {
	return int(min(max(20*heapHeadroom/max(live, 1)*5, 25), 100))
}
