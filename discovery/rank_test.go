package discovery

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"
)

func TestRankPrefersTheIdleAndNearAndSpreadsTies(t *testing.T) {
	holder := func(id peer.ID, availability float64, rtt time.Duration) Match {
		return Match{Resource: Resource{Peer: id}, Availability: availability, RTT: rtt, suspect: id == "suspect"}
	}
	rng, firsts := rand.New(rand.NewPCG(1, 2)), map[peer.ID]int{}
	for range 1000 {
		m := []Match{holder("suspect", 1, 0), holder("busy", 0.2, 0), holder("far", 0.9, 200*time.Millisecond), holder("a", 0.9, 0), holder("b", 0.9, 0)}
		rank(m, rng.Float64)
		if m[2].Peer != "far" || m[3].Peer != "busy" || m[4].Peer != "suspect" {
			t.Fatalf("%+v", m)
		}
		firsts[m[0].Peer]++
	}
	if firsts["a"] < 400 || firsts["b"] < 400 {
		t.Errorf("first places: %v", firsts)
	}
}

func TestEveryAnswerListsASaturatedHolderLast(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		peers := startHosts(t, 4, 10*time.Millisecond)
		for _, p := range peers[1:] {
			p.offerEcho(t, Spec{Name: "web", Attrs: map[string]string{"port": "80"}})
		}
		for range 20 {
			defer peers[1].monitor.BeginTask()()
		}
		await(t, "the load is known", func() bool {
			m, _ := peers[0].monitor.Member(peers[1].self)
			return m.ARP.Availability < 0.5
		})
		firsts := map[string]int{}
		for range 50 {
			found := peers[0].expect(t, "web", "p1", "p2", "p3")
			records := peers[0].ask(t, question("web.resource.kith.", dns.TypeSRV), false).Answer
			served, err := peers[0].request(t.Context(), Target{Name: "web"})
			if found[2].PeerName != "p1" || len(records) != 3 || records[2].(*dns.SRV).Target != "p1.peer.kith." || served == "p1" || err != nil {
				t.Fatalf("located %+v; DNS has %v; %q served (%v)", found, records, served, err)
			}
			firsts[found[0].PeerName]++
		}
		if len(firsts) != 2 {
			t.Errorf("first places: %v", firsts)
		}
	})
}
