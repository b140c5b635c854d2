package gossip

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

func idOf(e *pb.Entry) ID { return ID(e.GetProfile().GetId()) }

func restarted(remembered []*pb.Entry) *Machine {
	self := Self{Profile: &pb.Profile{Id: []byte("m")}, Boots: 2}
	for _, e := range remembered {
		self.Remembered = append(self.Remembered, idOf(e))
	}
	return New(Defaults(), self, rand.New(rand.NewPCG(1, 2)), 0)
}

// runFor ticks a machine whose messages are all answered, and returns them.
func runFor(m *Machine, d time.Duration) (sent []Envelope) {
	for end := m.now + d; m.now < end; {
		m.Tick(m.now + TickInterval)
		for _, e := range m.Drain().Send {
			sent = append(sent, e)
			m.Receive(m.now, e.To, &pb.Message{Kind: pb.Kind_KIND_ACK})
		}
	}
	return sent
}

func neighbourIDs(m *Machine) (ids []ID) {
	for _, n := range m.Neighbours() {
		ids = append(ids, n.ID())
	}
	return ids
}

func TestARefillDialsOnlyTheFinalNeighbours(t *testing.T) {
	entries := entriesOf(200)
	m, final := restarted(entries), neighboursAmong("m", entries)
	if !slices.Equal(m.Expected(), final) {
		t.Fatalf("it expects %v, and will have %v", m.Expected(), final)
	}
	connected := []ID{idOf(entries[0])}
	m.Meet(m.now, connected[0])
	rumours := 0
	for _, e := range entries[:len(entries)-1] {
		if slices.Contains(final, idOf(e)) {
			connected = append(connected, idOf(e))
			m.Meet(m.now, idOf(e))
		}
		m.Receive(m.now, connected[0], &pb.Message{Kind: pb.Kind_KIND_RUMOUR, Entries: []*pb.Entry{e}})
		for _, sent := range runFor(m, 100*time.Millisecond) {
			if !slices.Contains(connected, sent.To) {
				t.Fatalf("with %d rows, it dials %s for a %s", m.Len(), sent.To, sent.Message.GetKind())
			}
			if sent.Message.GetKind() == pb.Kind_KIND_RUMOUR {
				rumours++
			}
		}
	}
	if rounds := int(m.now/time.Second) + 1; rumours < rounds/2 || rumours > arrivalFanout*rounds {
		t.Errorf("%d rumours were sent in %d rounds", rumours, rounds)
	}
	tell(m, entries[len(entries)-1])
	if m.Refilling() || !slices.Equal(neighbourIDs(m), final) {
		t.Errorf("with a full table, the neighbours are %v", neighbourIDs(m))
	}
	if runFor(m, time.Second); m.health.allowance() == 0 {
		t.Error("the others have no time to finish starting")
	}
	if runFor(m, m.RefillTime()); m.health.allowance() != 0 {
		t.Error("the timeouts stay long")
	}
}

func TestARefillEndsWithoutTheMembersThatStayAway(t *testing.T) {
	entries := entriesOf(100)
	m := restarted(entries)
	runFor(m, time.Second)
	tell(m, entries[:50]...)
	runFor(m, refillQuiet+3*time.Second)
	if want := neighboursAmong("m", entries[:50]); !slices.Equal(neighbourIDs(m), want) || m.health.allowance() != 0 {
		t.Errorf("the neighbours are %v, want %v; timeouts are longer by %v", neighbourIDs(m), want, m.health.allowance())
	}
	alone := restarted(entries)
	if runFor(alone, maxRefill+2*time.Second); alone.Refilling() {
		t.Error("a peer that finds nobody waits for ever")
	}
	if restarted(entries[:smallNetwork-1]).Refilling() {
		t.Error("a small network refills")
	}
}
