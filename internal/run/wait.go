package run

import (
	"context"
	"iter"
	"sync"
	"time"
)

// Sleep waits for d or the end of ctx, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 { // in virtual time, timers that are due at once can crash Go's race detector
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// Wake never blocks. Given a channel with room for one, it wakes the receiver now
// or when that next waits.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Tries yields 0, 1, 2 and so on until ctx ends. It pauses between them: for first,
// and then twice as long each time, up to longest. The first try is always made.
func Tries(ctx context.Context, first, longest time.Duration) iter.Seq[int] {
	return func(yield func(int) bool) {
		for try, pause := 0, first; yield(try) && Sleep(ctx, pause); try++ {
			pause = min(2*pause, longest)
		}
	}
}

// Each calls fn for all items at once, and returns when every call has.
func Each[T any](items []T, fn func(i int, item T)) {
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { fn(i, item) })
	}
	running.Wait()
}

// Signal tells any number of goroutines that something has changed. Its zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Notify closes. Take it before looking at
// the state, so that no change falls between the two.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Notify wakes all who wait.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}
