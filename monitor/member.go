package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/spread"
)

// State is what the local peer believes of a member.
type State int

// The states, numbered as on the wire.
const (
	// Alive means that the member answers.
	Alive State = iota
	// Transit means that it has failed a check, and has a moment to object.
	Transit
	// Dead means that it did not object. It is alive again when it does.
	Dead
	// Left means that it left the network, or was revoked.
	Left
)

func (s State) String() string {
	if s < Alive || s > Left {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return [...]string{"alive", "transit", "dead", "left"}[s]
}

// ARP holds a member's figures, each in 0..1.
type ARP struct{ Availability, Reliability, Performance, Score float64 }

// Member is one peer of the network.
type Member struct {
	ID    peer.ID
	Name  string
	State State
	// Labels is shared, and must not be modified.
	Labels map[string]string
	ARP    ARP
	// RTT is the round trip from the local peer, or 0 if it was never measured.
	RTT time.Duration
	// Since is when the local peer first saw the member in this state. For one that
	// died while the local peer was away, it is that member's last sign of life.
	Since time.Time
	// Updated is when the member measured its availability.
	Updated time.Time
}

// Members lists every member, the local peer included, by name.
func (m *Monitor) Members() []Member {
	members := m.saved.withAbsent(m.table())
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return members
}

// table lists the members that gossip knows of.
func (m *Monitor) table() []Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	members := make([]Member, 0, m.machine.Len())
	for row := range m.machine.Members() {
		members = append(members, m.export(row))
	}
	return members
}

// Member returns one member.
func (m *Monitor) Member(id peer.ID) (Member, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	row, ok := m.machine.Member(gossip.ID(id))
	if !ok {
		return m.saved.absentMember(id)
	}
	return m.export(row), true
}

// Liveness is Member for the way of every request, which needs no figures.
func (m *Monitor) Liveness(id peer.ID) (alive bool, rtt time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	row, ok := m.machine.Member(gossip.ID(id))
	return ok && State(row.Status) == Alive, row.RTT
}

// memberAt returns the member with a key of the ring, unless it has departed.
func (m *Monitor) memberAt(key spread.Peer) (Member, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	row, ok := m.machine.MemberAt(uint64(key))
	if !ok || row.Departed() {
		return Member{}, false
	}
	return m.export(row), true
}

// Load estimates the load of the whole network, in 0..1.
func (m *Monitor) Load() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machine.Load()
}

// Watch calls f, in order, with each member that is new or has changed its
// state. f may call the monitor, but must not block.
func (m *Monitor) Watch(f func(Member)) (stop func()) { return m.changes.add(f) }

// OnDeparture calls f whenever one member dies or leaves. f must not block.
func (m *Monitor) OnDeparture(id peer.ID, f func()) (stop func()) {
	return m.Watch(func(changed Member) {
		if changed.ID == id && changed.State >= Dead {
			f()
		}
	})
}

// export needs m.mu. It takes the availability from dissemination if that is fresher.
func (m *Monitor) export(row gossip.Member) Member {
	if e, ok := m.availabilityOf(spread.Peer(row.Key)); ok && e.Published > row.Published && !row.Departed() {
		row.ARP.Availability, row.Published = min(max(e.Value, 0), 1), e.Published
	}
	member := Member{
		ID: peer.ID(row.ID()), Name: row.Profile.GetName(), State: State(row.Status), Labels: row.Profile.GetLabels(),
		ARP: ARP{Availability: row.ARP.Availability, Reliability: row.ARP.Reliability, Performance: row.ARP.Performance},
		RTT: row.RTT, Since: m.clock.timeOf(row.Since), Updated: m.clock.timeOf(row.Published),
	}
	if !row.Departed() {
		member.ARP.Score = m.protocol.Weights.Score(row.ARP)
	}
	return m.saved.deaths.backdate(member)
}
