package replica

import (
	"context"
	"sync"
	"time"

	"example.com/kith/internal/run"
)

// SealFor is the longest that a deletion or a restore holds up a group's writes,
// should its peer die halfway.
const SealFor = 30 * time.Second

// seal keeps a replica from coordinating users' writes between the check that its
// group is empty and the group's end.
type seal struct {
	mu      sync.Mutex
	until   time.Time
	writing int
}

// enter reports whether a write may begin. If so, leave must follow.
func (s *seal) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.until.IsZero() && time.Now().Before(s.until) {
		return false
	}
	s.writing++
	return true
}

func (s *seal) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing--
}

// Seal refuses users' writes for a time, and waits for those that have begun. 0 lifts it.
func (r *Replica) Seal(ctx context.Context, d time.Duration) error {
	s := &r.seal
	s.mu.Lock()
	defer s.mu.Unlock()
	s.until = time.Now().Add(min(d, SealFor))
	for d > 0 && s.writing > 0 {
		s.mu.Unlock()
		inTime := run.Sleep(ctx, time.Millisecond)
		s.mu.Lock()
		if !inTime {
			return ErrBusy
		}
	}
	return nil
}
