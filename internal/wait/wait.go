// Package wait lets the goroutines that drive protocols pause, and wake each other.
package wait

import (
	"context"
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
