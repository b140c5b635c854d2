package monitor

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/platform"
)

const (
	// readingLife is how long another peer's clock counts after it was last heard.
	readingLife = 10 * time.Minute
	maxReadings = 32
	// clockSlack is the difference that is put down to the time that messages take.
	clockSlack = time.Second
)

// WallClock is the time of day by the majority of the clocks of this peer and
// of those that it has lately heard, so that one wrong clock decides nothing.
// Where there is no majority, as between two peers, Earliest and Latest differ.
// The zero value is this machine's clock.
type WallClock struct {
	// Local is this machine's own clock.
	Local platform.Clock

	mu       sync.Mutex
	readings map[peer.ID]reading
	// The skews are worked out again when a reading comes or time moves on.
	computed    time.Time
	early, late time.Duration
}

// reading is what another's clock said at a moment of this one's.
type reading struct{ theirs, at time.Time }

// Earliest is the time by which to find that something has expired.
func (w *WallClock) Earliest() time.Time {
	now := w.Local.Now()
	early, _ := w.skews(now)
	return now.Round(0).Add(early)
}

// Latest is the time from which to count a time to live.
func (w *WallClock) Latest() time.Time {
	now := w.Local.Now()
	_, late := w.skews(now)
	return now.Round(0).Add(late)
}

// Now is the time at which to do what is neither to be early nor late: that of this
// machine's clock, unless the majority is against it.
func (w *WallClock) Now() time.Time {
	now := w.Local.Now()
	early, late := w.skews(now)
	return now.Round(0).Add(min(max(early, 0), late))
}

func (w *WallClock) note(from peer.ID, theirs, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.readings == nil {
		w.readings = map[peer.ID]reading{}
	}
	if _, known := w.readings[from]; known || len(w.readings) < maxReadings {
		w.readings[from], w.computed = reading{theirs, now}, time.Time{}
	}
}

// skews returns what to add to this machine's clock.
func (w *WallClock) skews(now time.Time) (early, late time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Round(0).Sub(w.computed).Abs() < clockSlack/10 {
		return w.early, w.late
	}
	maps.DeleteFunc(w.readings, func(_ peer.ID, r reading) bool { return now.Sub(r.at) > readingLife })
	lows, highs := []time.Duration{0}, []time.Duration{0}
	for _, r := range w.readings {
		// These differ if this machine has slept or its clock was set, and nothing tells which.
		ifSlept, ifSet := r.theirs.Sub(r.at.Round(0)), r.theirs.Add(now.Sub(r.at)).Sub(now.Round(0))
		lows, highs = append(lows, min(ifSlept, ifSet)), append(highs, max(ifSlept, ifSet))
	}
	slices.Sort(lows)
	slices.Sort(highs)
	w.computed, w.early, w.late = now.Round(0), beyondSlack(lows[(len(lows)-1)/2]), beyondSlack(highs[len(highs)/2])
	return w.early, w.late
}

func beyondSlack(skew time.Duration) time.Duration {
	if skew.Abs() <= clockSlack {
		return 0
	}
	return skew
}
