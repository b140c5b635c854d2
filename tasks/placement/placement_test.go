package placement

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestALoadThatHoversAtABoundaryKeepsItsLevel(t *testing.T) {
	var g Gauge
	for i, step := range []struct {
		used int
		host float64
		want Level
	}{
		{0, 0.30, Idle}, {0, 0.40, Idle}, {0, 0.45, Light}, {0, 0.30, Light}, {0, 0.40, Light}, {0, 0.20, Idle},
		{9, 0, Busy}, {10, 0, Full}, {6, 0, Busy}, {5, 0, Light}, {0, 1, Busy}, {0, 0, Idle},
	} {
		if got := g.Update(step.used, 10, step.host); got != step.want {
			t.Errorf("step %d, %+v: the level is %d", i, step, got)
		}
	}
}

func TestPickGoesFromTheIdlestGroupUp(t *testing.T) {
	p := New[string](rand.New(rand.NewPCG(1, 0)))
	candidates := []Candidate[string]{
		{ID: "full", Level: Full, Score: 1}, {ID: "busy", Level: Busy, Score: 1}, {ID: "far", Guessed: true, Score: 1},
		{ID: "idle"}, {ID: "light", Level: Light},
	}
	var order []string
	for id, ok := p.Pick(0, candidates); ok; id, ok = p.Pick(0, candidates) {
		order = append(order, id)
	}
	if !slices.Equal(order, []string{"idle", "far", "light", "busy"}) {
		t.Fatalf("it asked %v", order)
	}
	p.Answered(0, "far", Full)
	p.Silent(0, "idle")
	if id, ok := p.Pick(trustFor-1, candidates); ok {
		t.Errorf("it asked %s again at once", id)
	}
	first, _ := p.Pick(trustFor, candidates)
	second, _ := p.Pick(shunFor, candidates)
	if first != "far" || second != "idle" {
		t.Errorf("later it asked %q and %q", first, second)
	}
}

func TestPickDrawsByScore(t *testing.T) {
	p := New[int](rand.New(rand.NewPCG(1, 0)))
	var drawn [2]int
	for range 4000 {
		id, _ := p.Pick(0, []Candidate[int]{{ID: 0, Score: 0.25}, {ID: 1, Score: 0.75}})
		p.Answered(0, id, Idle)
		drawn[id]++
	}
	if drawn[0] < 900 || drawn[0] > 1100 {
		t.Errorf("scores of 1 to 3 were drawn %v times", drawn)
	}
}
