package run

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTriesBackOffUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		began := time.Now()
		var seconds []float64
		for range Tries(ctx, time.Second, 4*time.Second) {
			seconds = append(seconds, time.Since(began).Seconds())
		}
		if want := []float64{0, 1, 3, 7, 11}; !slices.Equal(seconds, want) {
			t.Errorf("it tried at %v, want %v", seconds, want)
		}
	})
}

func TestASignalWakesOnlyThoseWhoAskedBefore(t *testing.T) {
	var s Signal
	before := s.Next()
	s.Notify()
	select {
	case <-s.Next():
		t.Error("an old change woke a new waiter")
	case <-before:
	default:
		t.Error("the waiter was not woken")
	}
}
