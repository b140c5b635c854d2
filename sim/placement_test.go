package sim

import (
	"math"
	"testing"
	"time"
)

func placeTasks(t *testing.T, peers, slots, tasks int, seed uint64) []PlacementResult {
	results, err := Placement(t.Context(), PlacementOptions{
		Network: Network{Peers: peers, Seed: seed, Topology: "random", RTT: 50 * time.Millisecond},
		Slots:   slots, Utilisation: 0.8, TaskTime: 5 * time.Second, Tasks: tasks,
	})
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func TestLoadGroupsComeCloseToKnowingEveryLoad(t *testing.T) {
	for seed, size := range []struct{ peers, slots int }{{5, 1}, {20, 4}, {100, 1}} {
		r := placeTasks(t, size.peers, size.slots, 3000, uint64(seed))
		groups, twoChoice, random := r[1], r[2], r[3]
		if groups.Ratio > 1.15 || groups.Ratio >= twoChoice.Ratio || twoChoice.Ratio >= random.Ratio || groups.Requests >= twoChoice.Requests {
			t.Errorf("%+v: %+v", size, r)
		}
	}
}

// The yardsticks have closed forms: M/M/2 and M/M/1.
func TestReferenceSchedulersAgreeWithQueueingTheory(t *testing.T) {
	r := placeTasks(t, 2, 1, 20000, 1)
	for i, want := range map[int]float64{0: 5 / (1 - 0.8*0.8), 3: 5 / (1 - 0.8)} {
		if got := r[i].MeanResponseSeconds; math.Abs(got/want-1) > 0.15 {
			t.Errorf("%s responds in %.1f s, and in theory in %.1f s", r[i].Scheduler, got, want)
		}
	}
}
