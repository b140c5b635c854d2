package monitor

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/expr"
	"example.com/kith/overlay/fleet"
)

// Roster is the members as package fleet sees them.
type Roster struct{ monitor *Monitor }

// Roster returns a fleet.Membership.
func (m *Monitor) Roster() Roster { return Roster{m} }

// Members returns all that are known.
func (r Roster) Members() (members []fleet.Member) {
	for _, m := range r.monitor.Members() {
		members = append(members, fleetMember(m))
	}
	return members
}

// Informed reports whether the peer has heard who the members are.
func (r Roster) Informed() bool {
	_, informed := r.monitor.Group(0)
	return informed
}

// Member returns one, if it is known.
func (r Roster) Member(id peer.ID) (fleet.Member, bool) {
	m, ok := r.monitor.Member(id)
	return fleetMember(m), ok
}

// Watch is Monitor.Watch.
func (r Roster) Watch(changed func(fleet.Member)) (stop func()) {
	return r.monitor.Watch(func(m Member) { changed(fleetMember(m)) })
}

func fleetMember(m Member) fleet.Member {
	return fleet.Member{
		ID: m.ID, Name: m.Name, Dead: m.State == Dead, Left: m.State == Left,
		Labels: m.Labels, ARP: expr.ARP(m.ARP), RTT: m.RTT,
	}
}
