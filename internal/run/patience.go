package run

import (
	"context"
	"sync"
	"time"
)

// WithPatience is context.WithTimeout for work whose size is not known. The context
// ends once d has passed both since now and since the time that progressed returns.
func WithPatience(ctx context.Context, d time.Duration, progressed func() time.Time) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var (
		mu    sync.Mutex
		timer *time.Timer
	)
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(d, func() {
		mu.Lock()
		defer mu.Unlock()
		if left := time.Until(progressed().Add(d)); left > 0 && ctx.Err() == nil {
			timer.Reset(left)
		} else {
			cancel(context.DeadlineExceeded)
		}
	})
	return ctx, func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		cancel(nil)
	}
}
