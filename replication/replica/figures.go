package replica

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"example.com/kith/consensus/commit"
)

// SyncBounds are the upper ends of the buckets in Figures.Syncs.
var SyncBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, time.Second,
}

// Figures are what a replica has done since it started.
type Figures struct {
	commit.Stats
	// Syncs counts its writes to the store by how long they took, and SyncTime is their sum.
	Syncs    [len(SyncBounds) + 1]uint64
	SyncTime time.Duration
}

// figures can be read while the loop is busy.
type figures struct {
	mu sync.Mutex
	Figures
}

// Figures returns what the replica has last published.
func (r *Replica) Figures() Figures {
	r.figures.mu.Lock()
	defer r.figures.mu.Unlock()
	return r.figures.Figures
}

func (f *figures) setStats(s commit.Stats) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.Stats = s
}

func (f *figures) noteSync(took time.Duration) {
	bucket, _ := slices.BinarySearch(SyncBounds[:], took)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.Syncs[bucket]++
	f.SyncTime += took
}

const (
	slowWrite    = 500 * time.Millisecond
	logSlowEvery = 10 * time.Second
)

// slowLog logs the slow writes of all replicas, at a bounded rate.
type slowLog struct {
	mu       sync.Mutex
	next     time.Time
	unlogged int
}

func (s *slowLog) note(log *slog.Logger, group string, took time.Duration, t commit.Timing, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Before(s.next) {
		s.unlogged++
		return
	}
	rounded := func(d time.Duration) time.Duration { return max(d, 0).Round(time.Millisecond) }
	attrs := []any{
		"group", group, "took", rounded(took), "queue", rounded(took - t.Syncing - t.Voting - t.Deciding),
		"sync", rounded(t.Syncing), "votes", rounded(t.Voting), "decision", rounded(t.Deciding), "attempts", t.Attempts,
	}
	if t.Aborts > 0 {
		attrs = append(attrs, "last_abort", t.LastAbort.String())
	}
	if err != nil {
		attrs = append(attrs, "error", err)
	}
	if s.unlogged > 0 {
		attrs = append(attrs, "unlogged", s.unlogged)
	}
	log.Warn("a write was slow", attrs...)
	s.next, s.unlogged = now.Add(logSlowEvery), 0
}
