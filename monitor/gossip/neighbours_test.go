package gossip

import (
	"fmt"
	"slices"
	"testing"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

func entriesOf(count int) (entries []*pb.Entry) {
	for i := range count {
		entries = append(entries, entryOf(ID(fmt.Sprint("p", i)), 1<<bootShift, 1, alive))
	}
	return entries
}

func neighboursAmong(id ID, entries []*pb.Entry) (ids []ID) {
	m := newMachine(id, 1)
	tell(m, entries...)
	for _, n := range m.Neighbours() {
		ids = append(ids, n.ID())
	}
	return ids
}

func TestNeighboursAreFewMutualAndStable(t *testing.T) {
	if got := len(neighboursAmong("p0", entriesOf(smallNetwork))); got != smallNetwork-1 {
		t.Errorf("a peer of a small network has %d neighbours", got)
	}
	const size = 200
	entries, chosen, moved := entriesOf(size+1), map[ID][]ID{}, 0
	for _, e := range entries[:size] {
		id := ID(e.GetProfile().GetId())
		chosen[id] = neighboursAmong(id, entries[:size])
		if !slices.Equal(chosen[id], neighboursAmong(id, entries)) {
			moved++
		}
	}
	for id, ids := range chosen {
		if len(ids) > 2*rings || len(ids) < rings || slices.ContainsFunc(ids, func(n ID) bool { return !slices.Contains(chosen[n], id) }) {
			t.Errorf("%s has the neighbours %v", id, ids)
		}
	}
	if moved > 2*rings {
		t.Errorf("one newcomer changes the neighbours of %d peers", moved)
	}
}

func TestARumourOfADeathMakesOnlyNeighboursDial(t *testing.T) {
	m, entries := newMachine("m", 1), entriesOf(100)
	tell(m, entries...)
	for _, e := range entries[:50] {
		id := ID(e.GetProfile().GetId())
		m.Receive(0, "teller", &pb.Message{Kind: pb.Kind_KIND_RUMOUR, Entries: []*pb.Entry{entryOf(id, 1<<bootShift, 1, dead)}})
		told := slices.ContainsFunc(m.Drain().Send, func(e Envelope) bool { return e.To == id })
		if near := m.isNeighbour(m.table.find(KeyOf(id))); told != near {
			t.Errorf("%s is told: %v; it is a neighbour: %v", id, told, near)
		}
	}
}

func TestFalseSuspicionsLengthenTimeoutsForAWhile(t *testing.T) {
	m := newMachine("m", 1)
	tell(m, entriesOf(10)...)
	refute := func(id ID, incarnation uint64) time.Duration {
		tell(m, entryOf(id, incarnation, 1, transit))
		tell(m, entryOf(id, incarnation+1, 1, alive))
		return m.health.stretch(time.Second)
	}
	if refute("p0", 1<<bootShift); refute("p0", 1<<bootShift+1) != time.Second {
		t.Error("one unsteady peer slows the detection of all")
	}
	if refute("p1", 1<<bootShift); refute("p2", 1<<bootShift) != time.Second+2*unrestStep {
		t.Error("three peers that were suspected in vain change nothing")
	}
	if m.health.relax(1, unrestTime+time.Second); m.health.stretch(time.Second) != time.Second {
		t.Error("the timeouts stay long")
	}
}
