package commit

import (
	"testing"
	"time"
)

func TestALargeBatchIsForgottenThoughRoundsOverlap(t *testing.T) {
	n := newStage(t).node
	var g gatherer
	g.endRound(n, g.beginRound(n), 64, false)
	if g.limit() != maxGathering {
		t.Fatalf("a large batch may gather for %v", g.limit())
	}
	earlier := g.beginRound(n)
	g.beginRound(n)
	g.endRound(n, earlier, 1, false)
	g.beginRound(n)
	n.Advance(n.now.Add(minGathering + time.Microsecond))
	if !g.ready(1) {
		t.Error("a lone job still waits as long as a large batch would")
	}
}
