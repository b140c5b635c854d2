package run

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitCoversAllWorkThatWasAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := NewGroup()
		for range 3 { // these leave idle goroutines
			g.Go(func() { time.Sleep(time.Millisecond) })
		}
		time.Sleep(linger / 2)
		var ended atomic.Int32
		for range 10 {
			g.Go(func() {
				<-ctx.Done()
				time.Sleep(time.Hour)
				ended.Add(1)
			})
		}
		g.Stop()
		if g.Go(func() { t.Error("work ran after Stop") }) || g.Enter() {
			t.Error("a stopped group accepted work")
		}
		g.Wait()
		if ended.Load() != 10 {
			t.Errorf("Wait returned with %d of 10 ended", ended.Load())
		}
	})
}

func TestIdleGoroutinesEnd(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		g, _ := NewGroup()
		g.Go(func() {})
		g.running.Wait() // a deadlock fails the test
	})
}
