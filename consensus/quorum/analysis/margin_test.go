package analysis_test

import (
	"testing"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/analysis"
	"example.com/kith/consensus/quorum/spec"
)

func TestMarginAgreesWithTryingEveryFailure(t *testing.T) {
	systems := map[quorum.System]int{quorum.Majority(1): 1, quorum.Majority(4): 4, quorum.Majority(5): 5}
	for _, form := range []string{"grid:2x3", spec.Weighted(nil, []int{3, 1, 1, 1, 0}, 3, 4)} {
		named, err := spec.Parse(form)
		if err != nil {
			t.Fatal(err)
		}
		voting, err := quorum.New(named.Plan)
		if err != nil {
			t.Fatal(err)
		}
		systems[voting] = named.Plan.Members()
	}
	for system, members := range systems {
		for up := range quorum.All(members) + 1 {
			want := members
			for failed := range quorum.All(members) + 1 {
				if !system.IsWrite(up &^ failed) {
					want = min(want, failed.Len()-1)
				}
			}
			if got := analysis.Margin(system, up); got != want {
				t.Errorf("%v with %s up: the margin is %d, want %d", system, up.Format(nil), got, want)
			}
		}
	}
}
