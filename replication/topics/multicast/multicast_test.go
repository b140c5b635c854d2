package multicast

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestChoose(t *testing.T) {
	far := Offer{Path: []ID{"root"}, RTT: 9}
	near := Offer{Path: []ID{"root", "near"}, RTT: 5}
	full := Offer{Path: []ID{"root", "full"}, RTT: 2, Children: maxChildren}
	below := Offer{Path: []ID{"root", "self", "below"}, RTT: 1}
	for _, c := range []struct {
		heuristic Heuristic
		offers    []Offer
		want      ID
	}{
		{Nearest, []Offer{far, {}, below, full, near}, "near"},
		{Nearest, []Offer{{}, below, full}, ""},
		{Pruned, []Offer{{}, below, full, near}, "full"},
		{Pruned, []Offer{far, near}, "root"},
	} {
		if got, ok := c.heuristic.Choose("self", c.offers); got != c.want || ok != (c.want != "") {
			t.Errorf("%s chose %q from %v, want %q", c.heuristic, got, c.offers, c.want)
		}
	}
}

func TestCandidatesBeginInTheOwnZone(t *testing.T) {
	var members []Member
	for i := range 100 {
		members = append(members, Member{ID: ID(fmt.Sprint(i)), Zone: fmt.Sprint(i % 25)})
	}
	rng := rand.New(rand.NewPCG(1, 0))
	if got := Nearest.Candidates(members[30], members, rng); len(got) != nearestProbes || !slices.Equal(slices.Sorted(slices.Values(got[:3])), []ID{"5", "55", "80"}) {
		t.Errorf("nearest probes %v", got)
	}
	// Only seniors, or two members could each choose the other.
	if got := Pruned.Candidates(members[30], members, rng); !slices.Equal(got, []ID{"5", "0"}) {
		t.Errorf("pruned probes %v", got)
	}
}
