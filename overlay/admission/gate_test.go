package admission

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
)

func TestGuestsLeaveMostCircuitsToMembers(t *testing.T) {
	workers, _ := run.NewGroup()
	defer workers.Close()
	guests := NewGuests()
	g := NewGate(new(network.NullResourceManager), link.NewTable(workers, func(peer.ID) bool { return false }, func(peer.ID, bool) {}), guests)
	var open []network.StreamManagementScope
	// circuits asks for more than a guest may have, and returns how many it gets.
	circuits := func(id peer.ID) (granted int) {
		guests.conns[id] = []guestConn{{}}
		for range 2 * circuitsPerGuest {
			s, err := g.OpenStream(id, network.DirInbound)
			if err != nil {
				t.Fatal(err)
			}
			if s.SetProtocol(relayProtocol) != nil {
				s.Done()
				continue
			}
			open, granted = append(open, s), granted+1
		}
		return granted
	}
	for i := range guestCircuits / circuitsPerGuest {
		if got := circuits(peer.ID(fmt.Sprint(i))); got != circuitsPerGuest {
			t.Fatalf("guest %d got %d circuits", i, got)
		}
	}
	if got := circuits("late"); got != 0 {
		t.Errorf("past the limit of all guests, one got %d", got)
	}
	open[0].Done()
	open[0].Done()
	if got := circuits("late"); got != 1 {
		t.Errorf("one circuit has ended, and a guest got %d", got)
	}
}
