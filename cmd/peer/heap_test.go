package main

import "testing"

func TestOnlyALargeHeapIsCollectedSooner(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 100, 48: 100, 96: 50, 100: 45, 192: 25, 4096: 25} {
		if got := gcPercent(liveMiB << 20); got != want {
			t.Errorf("with %d MiB live, the heap may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}
