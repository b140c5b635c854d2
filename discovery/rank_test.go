package discovery

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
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
