package spread

import (
	"math/rand/v2"
	"testing"
	"time"

	pb "example.com/kith/monitor/spread/spreadpb"
)

func TestAPeerWhoseCountOfStartsWentBackIsHeard(t *testing.T) {
	g := newLine(4, Adaptive, false)
	for run, boots := range []uint64{1, 1, 7, 3, 1, 2} {
		m := New(Defaults(), 0, boots, rand.New(rand.NewPCG(0, 0)), g.now)
		m.Choose(g.now, nil, 1)
		g.machines[0] = m
		want := string(rune('a' + run))
		m.SetResource(g.now, "card", map[string]string{"run": want})
		m.SetMetric(g.now, float64(run%2), pb.Class_CLASS_NORMAL)
		g.run(3 * time.Second)
		for i, other := range g.machines {
			card, _ := other.Get(0, "card")
			metric, _ := other.Get(0, "")
			if card.Attrs["run"] != want || metric.Value != float64(run%2) {
				t.Errorf("in run %s, peer %d holds %v and the metric %v", want, i, card.Attrs, metric.Value)
			}
		}
	}
}
