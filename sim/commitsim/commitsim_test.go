package commitsim

import (
	"flag"
	"os"
	"runtime/debug"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed to simulate")
	seeds     = flag.Uint64("seeds", 300, "how many seeds TestFaults simulates; the other tests take a share")
	trace     = flag.Bool("messages", false, "print every message")
)

// A run makes much garbage and keeps little.
func TestMain(m *testing.M) {
	debug.SetGCPercent(2000)
	m.Run()
}

func seedCount() uint64 {
	if testing.Short() {
		return min(*seeds, 20)
	}
	return *seeds
}

// runSeeds simulates the seeds, and says how to replay any that fails.
func runSeeds(t *testing.T, count uint64, opts Options) (total Stats) {
	t.Helper()
	if *trace {
		opts.Trace = os.Stdout
	}
	failures := 0
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		stats, err := Run(seed, opts)
		total.Add(stats)
		if err != nil {
			t.Errorf("%v\nreplay it: go test ./sim/commitsim -run '^%s$' -seed %d -seeds 1 -messages", err, t.Name(), seed)
			failures++
			if failures == 10 {
				t.FailNow()
			}
		}
	}
	t.Logf("%d seeds: %+v", count, total)
	return total
}

func TestFaults(t *testing.T) {
	total := runSeeds(t, seedCount(), Options{})
	if seedCount() >= 100 && min(total.Unknown, total.Unavailable, total.Aborts, total.Crashes, total.Copies, total.Backups,
		total.Vouched, total.Orphaned, total.Downgrades, total.Reconfigurations-2*int(seedCount())) <= 0 {
		t.Errorf("the faults no longer reach every path: %+v", total)
	}
}

func TestASeedReplays(t *testing.T) {
	for seed := range uint64(5) {
		first, _ := Run(seed, Options{})
		if second, _ := Run(seed, Options{}); first != second {
			t.Errorf("seed %d gave %+v, and then %+v", seed, first, second)
		}
	}
}
