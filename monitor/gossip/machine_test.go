package gossip

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "example.com/kith/monitor/gossip/gossippb"
)

// Behaviour in time, among many peers, is tested in package sim.

func newMachine(id ID, boots uint64) *Machine {
	self := Self{Profile: &pb.Profile{Id: []byte(id), Name: string(id)}, Boots: boots, ARP: ARP{0.5, 1, 0.5}}
	return New(Defaults(), self, rand.New(rand.NewPCG(1, 2)), 0)
}

func entryOf(id ID, incarnation, counter uint64, status pb.Status) *pb.Entry {
	return &pb.Entry{
		Stamp:   &pb.Stamp{Key: KeyOf(id), Incarnation: incarnation, Counter: counter, Status: status},
		Profile: &pb.Profile{Id: []byte(id)},
		Vitals:  &pb.Vitals{Availability: uint32(100*incarnation + counter), Reliability: 1000},
	}
}

func tell(m *Machine, entries ...*pb.Entry) Output {
	m.Receive(m.now, "teller", &pb.Message{Kind: pb.Kind_KIND_UPDATE, Entries: entries})
	return m.Drain()
}

// exchange runs one exchange to its end, and returns the entries that it carried.
func exchange(a, b *Machine) (entries []*pb.Entry) {
	a.offer(b.self.id())
	for quiet := 0; quiet < 2; a, b = b, a {
		quiet++
		for _, e := range a.Drain().Send {
			if e.To == b.self.id() && e.Message.GetKind() != pb.Kind_KIND_RUMOUR {
				quiet, entries = 0, append(entries, e.Message.GetEntries()...)
				b.Receive(b.now, a.self.id(), e.Message)
			}
		}
	}
	return entries
}

func TestExchangeSendsOnlyDifferences(t *testing.T) {
	a, b := newMachine("a", 1), newMachine("b", 1)
	for i := range 500 {
		tell([]*Machine{a, b}[i%2], entryOf(ID(fmt.Sprint(i)), 1, 1, alive))
	}
	if sent := exchange(a, b); len(sent) != 502 || a.Len() != 502 || b.Len() != 502 {
		t.Fatalf("%d entries made tables of %d and %d", len(sent), a.Len(), b.Len())
	}
	if sent := exchange(b, a); len(sent) != 0 {
		t.Fatalf("equal tables exchanged %d entries", len(sent))
	}
	tell(a, entryOf("7", 1, 2, alive))
	tell(b, entryOf("8", 1, 2, alive))
	sent := exchange(a, b)
	if len(sent) != 2 || sent[0].GetProfile() != nil || sent[1].GetProfile() != nil {
		t.Fatalf("two new counters were sent as %v", sent)
	}
}

func TestMergeIgnoresOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entries := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *pb.Entry {
			return entryOf("x", rapid.Uint64Range(1, 3).Draw(t, "incarnation"), rapid.Uint64Range(1, 3).Draw(t, "counter"),
				rapid.SampledFrom([]pb.Status{alive, transit, left}).Draw(t, "status"))
		}), 1, 8).Draw(t, "entries")
		a, b := newMachine("a", 1), newMachine("b", 1)
		tell(a, entries...)
		tell(b, rapid.Permutation(entries).Draw(t, "order")...)
		x, y := a.table.find(KeyOf("x")), b.table.find(KeyOf("x"))
		if !proto.Equal(x.stamp(), y.stamp()) || !proto.Equal(x.vitals, y.vitals) {
			t.Fatalf("%v %v differs from %v %v", x.stamp(), x.vitals, y.stamp(), y.vitals)
		}
	})
}

func TestWordOfADeathOnlyStartsASuspicion(t *testing.T) {
	m := newMachine("m", 1)
	tell(m, entryOf("x", 1, 1, alive))
	out := tell(m, entryOf("x", 1, 1, dead))
	if x, _ := m.Member("x"); x.Status != transit || len(out.Send) != 1 || out.Send[0].To != "x" {
		t.Fatalf("x is %v, and the machine sent %v", x.Status, out.Send)
	}
}

func TestPeerOutbidsWhatIsHeldAgainstIt(t *testing.T) {
	for what, status := range map[string]pb.Status{"a suspicion": transit, "a version from before a restore": alive} {
		m := newMachine("m", 1)
		held := entryOf("m", 7<<bootShift, 99, status)
		out := tell(m, held)
		if len(out.Send) != 1 {
			t.Fatalf("%s was answered with %v", what, out.Send)
		}
		if s := out.Send[0].Message.GetEntries()[0].GetStamp(); s.GetIncarnation() <= 7<<bootShift || s.GetStatus() != alive {
			t.Errorf("%s was answered with %v", what, s)
		}
		if self, _ := m.Member("m"); (self.ARP.Reliability < 1) != (status == transit) {
			t.Errorf("after %s the reliability is %v", what, self.ARP.Reliability)
		}
	}
}

func TestTwinIsOutbidOnlyNowAndThen(t *testing.T) {
	m, outbids := newMachine("m", 1), 0
	for m.now < 3*outbidGap {
		twin := m.self.incarnation + 1
		tell(m, entryOf("m", twin, 1, alive))
		if m.self.incarnation > twin {
			outbids++
		}
		m.Tick(m.now + TickInterval)
	}
	if outbids != 3 {
		t.Errorf("it was outbid %d times", outbids)
	}
}

func TestConfidenceBiasesPartnersAboveAFloor(t *testing.T) {
	m := newMachine("m", 1)
	tell(m, entryOf("strong", 1, 1, alive), entryOf("weak", 1, 1, alive))
	for range 30 {
		m.Receive(0, "strong", &pb.Message{Kind: pb.Kind_KIND_DIGEST, Reach: 1000})
		m.Receive(0, "weak", &pb.Message{Kind: pb.Kind_KIND_DIGEST, Reach: 0})
	}
	chosen := map[ID]float64{}
	for range 6000 {
		chosen[m.choosePartner()]++
	}
	if ratio := chosen["strong"] / chosen["weak"]; ratio < 4 || ratio > 6 {
		t.Errorf("the partners were %v, want five to one", chosen)
	}
}

func TestLoadAndScore(t *testing.T) {
	m := newMachine("m", 1)
	tell(m, entryOf("busy", 1, 0, alive), entryOf("gone", 9, 0, left))
	if got := m.Load(); math.Abs(got-0.7) > 1e-9 {
		t.Errorf("the load of peers at 0.5 and 0.9 is %v", got)
	}
	if got := (Weights{3, 0, 1}).Score(ARP{1, 1, 0}); got != 0.75 {
		t.Errorf("the score is %v", got)
	}
}

func TestFullTableDropsTheDepartedFirst(t *testing.T) {
	m := newMachine("m", 1)
	tell(m, entryOf("gone", 1, 1, left))
	for i := range MaxMembers + 5 {
		tell(m, entryOf(ID(fmt.Sprint(i)), 1, 1, alive))
	}
	if _, kept := m.Member("gone"); kept || m.Len() != MaxMembers {
		t.Errorf("the table has %d rows; the departed peer was kept: %v", m.Len(), kept)
	}
}

func TestNonsenseIsHarmless(t *testing.T) {
	ids := rapid.SampledFrom([]ID{"m", "a", "b", "c", ""})
	number := rapid.SampledFrom([]uint64{0, 1, 2, 3, 11, 64, 65, 1 << bootShift, maxIncarnation - 1, math.MaxUint64})
	small := rapid.Map(number, func(n uint64) uint32 { return uint32(n) })
	entry := rapid.Custom(func(t *rapid.T) *pb.Entry {
		e := entryOf(ids.Draw(t, "id"), number.Draw(t, "incarnation"), number.Draw(t, "counter"), pb.Status(rapid.Int32Range(-1, 4).Draw(t, "status")))
		e.AgeMs, e.Vitals.GraceMs = number.Draw(t, "age"), small.Draw(t, "grace")
		e.Profile = rapid.SampledFrom([]*pb.Profile{e.Profile, e.Profile, nil, {}}).Draw(t, "profile")
		return rapid.SampledFrom([]*pb.Entry{e, e, e, {}}).Draw(t, "entry")
	})
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine("m", 1)
		for range 30 {
			m.Receive(m.now, ids.Draw(t, "from"), &pb.Message{
				Kind: pb.Kind(rapid.Int32Range(0, 10).Draw(t, "kind")), Clock: number.Draw(t, "clock"),
				Target: KeyOf(ids.Draw(t, "target")), Bits: small.Draw(t, "bits"), Reach: small.Draw(t, "reach"),
				Sums: rapid.SliceOfN(small, 0, 2).Draw(t, "sums"), Buckets: rapid.SliceOfN(small, 0, 2).Draw(t, "buckets"),
				Stamps:  rapid.SliceOfN(rapid.Map(entry, (*pb.Entry).GetStamp), 0, 2).Draw(t, "stamps"),
				Entries: rapid.SliceOfN(entry, 0, 3).Draw(t, "entries"),
			})
			m.Lost(m.now, ids.Draw(t, "lost"))
			m.Tick(m.now + time.Duration(rapid.IntRange(0, 300).Draw(t, "ms"))*time.Millisecond)
			m.Drain()
		}
		if m.self.status != alive {
			t.Fatalf("the peer holds itself %v", m.self.status)
		}
		for row := range m.Members() {
			if score := m.cfg.Weights.Score(row.ARP); !(score >= 0 && score <= 1) || row.Status < alive || row.Status > left {
				t.Fatalf("the table holds %+v", row)
			}
		}
	})
}
