package routing

import (
	"strconv"
	"testing"
	"testing/synctest"

	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

func TestAFullTableOfHindrancesForgetsTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table hindrances
		for i := range maxHindrances + 1 {
			table.note(strconv.Itoa(i), "peer", pb.Hindrance_HINDRANCE_DISK_FULL)
		}
		table.note("1", "peer", replica.Unhindered)
		for group, hindered := range map[int]bool{0: false, 1: false, 2: true, maxHindrances: true} {
			if got := table.get(strconv.Itoa(group), "peer"); (got != replica.Unhindered) != hindered {
				t.Errorf("group %d: %v", group, got)
			}
		}
	})
}
