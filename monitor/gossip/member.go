package gossip

import (
	"iter"
	"math"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

// A failed check takes this share of a peer's reliability, and a passed one
// restores this share of what is missing: half of it in about three minutes.
const failureWeight, recoveryWeight = 0.1, 0.002

// ARP is a peer's availability, reliability and performance, each in 0..1.
type ARP struct{ Availability, Reliability, Performance float64 }

// Weights are the shares of the three figures in a score. Only their ratios matter.
type Weights ARP

// Score is the weighted mean of the figures.
func (w Weights) Score(a ARP) float64 {
	sum := w.Availability*a.Availability + w.Reliability*a.Reliability + w.Performance*a.Performance
	return min(1, sum/(w.Availability+w.Reliability+w.Performance))
}

// Member is a row of the table as the local peer judges it.
type Member struct {
	Key     uint64
	Profile *pb.Profile
	Status  pb.Status
	ARP     ARP
	// RTT is 0 if it was never measured.
	RTT time.Duration
	// Boots counts the peer's starts.
	Boots uint64
	// Published is when the peer measured ARP, and Since when Status began.
	Published, Since time.Duration
}

// ID returns the member's peer ID.
func (m Member) ID() ID { return ID(m.Profile.GetId()) }

// Departed reports whether the member is dead or has left.
func (m Member) Departed() bool { return m.Status >= dead }

// Len returns the number of rows in the table, the local peer's included.
func (m *Machine) Len() int { return len(m.table.rows) }

// Member returns one peer's row.
func (m *Machine) Member(id ID) (Member, bool) { return m.MemberAt(KeyOf(id)) }

// MemberAt returns the row of the peer with the given key.
func (m *Machine) MemberAt(key uint64) (Member, bool) { return m.found(m.table.find(key)) }

// Successor returns the next peer on the ring that is alive.
func (m *Machine) Successor() (Member, bool) { return m.found(m.successor()) }

func (m *Machine) found(r *row) (Member, bool) {
	if r == nil {
		return Member{}, false
	}
	return m.member(r), true
}

// Members yields every row, the local peer's included.
func (m *Machine) Members() iter.Seq[Member] {
	return func(yield func(Member) bool) {
		for _, r := range m.table.rows {
			if !yield(m.member(r)) {
				return
			}
		}
	}
}

// Load estimates the load of the whole network: the mean unavailability of
// the peers that are alive.
func (m *Machine) Load() float64 {
	sum, n := 1-m.arp.Availability, 1
	for _, r := range m.table.rows {
		if r.status == alive && r != m.self {
			sum += 1 - fromMille(r.vitals.GetAvailability())
			n++
		}
	}
	return sum / float64(n)
}

func (m *Machine) member(r *row) Member {
	out := Member{Key: r.key, Profile: r.profile, Status: r.status, Boots: r.incarnation >> bootShift, ARP: arpOf(r.vitals), Published: r.published, Since: r.since}
	if r == m.self {
		out.ARP, out.Published = m.arp, m.now
	}
	if l := m.links[r.key]; l != nil {
		out.RTT = l.rtt
		out.ARP.Reliability = min(out.ARP.Reliability, l.reliability)
	}
	switch {
	case r.status == transit:
		out.ARP.Reliability /= 2
	case r.departed():
		out.ARP.Availability, out.ARP.Reliability = 0, 0
	}
	return out
}

func arpOf(v *pb.Vitals) ARP {
	return ARP{fromMille(v.GetAvailability()), fromMille(v.GetReliability()), fromMille(v.GetPerformance())}
}

func toMille(x float64) uint32   { return uint32(math.Round(1000 * min(max(x, 0), 1))) }
func fromMille(n uint32) float64 { return float64(min(n, 1000)) / 1000 }
