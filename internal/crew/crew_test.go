package crew

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitCoversAllWorkThatWasAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := New()
		for range 3 { // these leave idle goroutines
			c.Go(func() { time.Sleep(time.Millisecond) })
		}
		time.Sleep(linger / 2)
		var ended atomic.Int32
		for range 10 {
			c.Go(func() {
				<-ctx.Done()
				time.Sleep(time.Hour)
				ended.Add(1)
			})
		}
		c.Dismiss()
		if c.Go(func() { t.Error("work ran after the dismissal") }) || c.Enter() {
			t.Error("a dismissed crew accepted work")
		}
		if c.Wait(); ended.Load() != 10 {
			t.Errorf("Wait returned with %d of 10 ended", ended.Load())
		}
	})
}

func TestIdleGoroutinesEnd(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		c, _ := New()
		c.Go(func() {})
		c.running.Wait() // a deadlock fails the test
	})
}
