package groups

import (
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/replication/internal/peers"
)

// A peer is called by its zone and a digit, which is also its reliability.
func TestPlacement(t *testing.T) {
	for name, c := range map[string]struct {
		peers map[peer.ID]fitness
		want  string
	}{
		"a new zone comes before reliability": {map[peer.ID]fitness{"a1": serving, "b1": serving, "c1": overdue, "a9": free, "d2": free}, "a1 b1 d2"},
		"and then the most reliable":          {map[peer.ID]fitness{"a1": serving, "b1": serving, "c1": overdue, "c2": free, "d8": free}, "a1 b1 d8"},
		"a dead member before a laptop":       {map[peer.ID]fitness{"a1": serving, "b1": serving, "c1": overdue, "d9": awayFree}, "a1 b1 c1"},
		"members are not moved for nothing":   {map[peer.ID]fitness{"a1": serving, "a2": serving, "a3": serving, "b9": free}, "a1 a2 a3"},
		"a laptop hands over when it can":     {map[peer.ID]fitness{"a1": away, "b1": serving, "c1": serving, "b2": free}, "b1 b2 c1"},
		"one does not grow to two":            {map[peer.ID]fitness{"a1": serving, "b1": free}, "a1"},
		"a laptop before nobody":              {map[peer.ID]fitness{"a1": unfit, "b1": awayFree}, "b1"},
	} {
		var candidates []candidate
		for id, fitness := range c.peers {
			candidates = append(candidates, candidate{
				id: id, fitness: fitness, member: fitness != free && fitness != awayFree, zone: string(id[:1]), reliability: float64(id[1]-'0') / 10,
			})
		}
		if got := strings.Join(slices.Sorted(slices.Values(peers.Strings(choosePeers(candidates, 3)))), " "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestALoneMemberIsNotReplacedByAnotherNamedPeer(t *testing.T) {
	candidates := []candidate{{id: "a", fitness: unfit}, {id: "b", fitness: named, reliability: 1}, {id: "c", fitness: named, member: true}}
	if got := peers.Strings(choosePeers(candidates, 3)); !slices.Equal(got, []string{"c"}) {
		t.Errorf("the only replica moves to %v", got)
	}
}

func TestAnyValueButNoMarksAPeerOftenAway(t *testing.T) {
	for value, want := range map[string]bool{"true": true, "yes": true, "": true, "weekends": true, "False": false, "no": false} {
		if isOftenAway(map[string]string{awayLabel: value}) != want {
			t.Errorf("%q is taken for %v", value, !want)
		}
	}
}
