package commit

import (
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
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

func TestRoundsOverlapOnlyOnSlowLinks(t *testing.T) {
	for rtt, want := range map[time.Duration]bool{time.Millisecond / 2: false, 50 * time.Millisecond: true} {
		s := newStage(t)
		s.answerPingAfter("A", rtt)
		s.answerPingAfter("C", rtt)
		s.coordinate()
		s.submit(false, func(v *View) { v.Put("y", []byte("new")) })
		s.wait(time.Millisecond)
		if _, overlaps := take[*pb.Prepare](s, "A"); overlaps != want {
			t.Errorf("with round trips of %v, the second round has begun: %v", rtt, overlaps)
		}
	}
}
