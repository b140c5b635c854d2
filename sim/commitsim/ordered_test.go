package commitsim

import (
	"os"
	"testing"
)

func TestOrdered(t *testing.T) {
	var opts Options
	if *trace {
		opts.Trace = os.Stdout
	}
	var total OrderedStats
	count, failures := (seedCount()+9)/10, 0
	for seed := *firstSeed; seed < *firstSeed+count && failures < 10; seed++ {
		stats, err := RunOrdered(seed, opts)
		total.Add(stats)
		if err != nil {
			t.Errorf("%v\nreplay it: go test ./sim/commitsim -run '^%s$' -seed %d -seeds 1 -messages", err, t.Name(), seed)
			failures++
		}
	}
	t.Logf("%d seeds: %+v", count, total)
	if count >= 30 && min(total.Unknown, total.Aborts, total.Crashes, total.Events, total.Expiries, total.Pruned, total.Rebuilds, total.Overtaken, total.PastReads) <= 0 {
		t.Errorf("the faults no longer reach every path: %+v", total)
	}
}

func TestAnOrderedSeedReplays(t *testing.T) {
	first, _ := RunOrdered(1, Options{})
	if second, _ := RunOrdered(1, Options{}); first != second {
		t.Errorf("it gave %+v, and then %+v", first, second)
	}
}
