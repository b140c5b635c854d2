package main

import "testing"

func TestOnlyALargeHeapIsCollectedSooner(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 100, 48: 100, 96: 50, 100: 45, 192: 25, 4096: 25} {
		if got := gcPercent(liveMiB<<20, 100<<20); got != want {
			t.Errorf("with %d MiB live, the heap may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}

func TestAnIdlePeerGathersLittleGarbage(t *testing.T) {
	for perSecond, want := range map[float64]int{0: 15, 2 << 20: 20, 8 << 20: 80, 12 << 20: 100} {
		if got := gcPercent(40<<20, perSecond); got != want {
			t.Errorf("at %v bytes a second, the heap may grow by %d%%, want %d%%", perSecond, got, want)
		}
	}
}
