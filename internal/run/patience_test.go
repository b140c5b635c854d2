package run

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestPatienceRunsFromTheLastProgress(t *testing.T) {
	for _, busy := range []time.Duration{-time.Hour, 0, 1500 * time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx, cancel := WithPatience(t.Context(), time.Second, func() time.Time { return began.Add(min(time.Since(began), busy)) })
			defer cancel()
			<-ctx.Done()
			if took := time.Since(began); took != max(busy, 0)+time.Second || !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
				t.Errorf("with progress for %s it ended after %s: %v", busy, took, context.Cause(ctx))
			}
		})
	}
}
