package commitsim

import (
	"fmt"
	"testing"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
)

// messagesPerPeer has every peer put to groups at random, with a group for each
// three peers, and counts until their garbage has been collected.
func messagesPerPeer(tb testing.TB, peers int) float64 {
	const putsEach = 20
	w := newWorld(1, Options{})
	defer w.stopAll()
	w.plan = plan{latency: time.Millisecond, sync: time.Millisecond}
	w.addHosts(peers)
	for first := 0; first < peers; first += 3 {
		hosts := w.hosts[first:][:3]
		w.form(w.found(fmt.Sprint("g", first), hosts[0]), members{hosts, commit.NewMembership})
	}
	w.Stats = Stats{}
	for _, h := range w.hosts {
		w.spawn(h, func() {
			for i := range putsEach {
				w.sleep(w.upTo(time.Second))
				put := &kithv1.Step{Name: fmt.Sprint(h.name, "/", i), Action: &kithv1.Step_Put{Put: &kithv1.PutStep{}}}
				w.transact(h, &kithv1.TxnRequest{Group: w.anyGroup().name, Steps: []*kithv1.Step{put}})
			}
		})
	}
	w.run(time.Minute, func() bool { return false })
	if w.failure != nil || w.Succeeded != peers*putsEach {
		tb.Fatalf("%d of %d puts succeeded: %v", w.Succeeded, peers*putsEach, w.failure)
	}
	return float64(w.Messages) / float64(peers)
}

func TestWorkPerPeerStaysFlatAsGroupsAndPeersGrow(t *testing.T) {
	if few, many := messagesPerPeer(t, 30), messagesPerPeer(t, 120); many > 1.1*few {
		t.Errorf("a peer sends %.0f messages among 30, and %.0f among 120", few, many)
	}
}

func BenchmarkScale(b *testing.B) {
	for _, peers := range []int{30, 300, 3000} {
		b.Run(fmt.Sprint(peers, " peers"), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(messagesPerPeer(b, peers), "messages/peer")
			}
		})
	}
}
