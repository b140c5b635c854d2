package sim

import (
	"testing"
	"time"
)

// Multicast itself fails if a tree has a cycle or misses a member.
func TestMulticastTreesStayCheapAsMembersChange(t *testing.T) {
	for seed, topology := range Topologies() {
		network := Network{Peers: 200, Seed: uint64(seed), Topology: topology, RTT: 50 * time.Millisecond}
		results, err := Multicast(t.Context(), MulticastOptions{Network: network, Members: 50, Changes: 100})
		if err != nil {
			t.Fatal(err)
		}
		nearest, pruned, minimum, direct := results[0], results[1], results[2], results[3]
		for claim, holds := range map[string]bool{
			"nearest is within twice the minimum":    minimum.Cost <= nearest.Cost && nearest.Cost < 2,
			"pruned lies between nearest and direct": nearest.Cost < pruned.Cost && pruned.Cost < direct.Cost,
			"pruned is shallower, and joins cheaply": pruned.Steps < nearest.Steps && pruned.ControlMessages < nearest.ControlMessages,
			"both move fewer members":                max(nearest.Moves, pruned.Moves) < minimum.Moves,
			"each member gets one copy":              nearest.Messages == 49 && pruned.Messages == 49,
		} {
			if !holds {
				t.Errorf("%s: it is not so that %s: %+v", topology, claim, results)
			}
		}
	}
}
