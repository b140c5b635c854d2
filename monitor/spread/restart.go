package spread

import (
	"maps"

	pb "example.com/kith/monitor/spread/spreadpb"
)

// A peer whose store was replaced or copied back counts its starts anew, so its
// versions fall below those that others hold. A neighbour that notices sends back
// what it holds, and the peer publishes everything again above that.

// maxVersion keeps outnumber from overflowing.
const maxVersion = 1 << 63

// shadows reports whether a peer that holds an update ignores another of the
// same entry, although that says something else.
func shadows(held, u *pb.Update) bool {
	if held.GetVersion() != u.GetVersion() {
		return held.GetVersion() > u.GetVersion()
	}
	return held.GetValue() != u.GetValue() || held.GetWithdrawn() != u.GetWithdrawn() || !maps.Equal(held.GetAttrs(), u.GetAttrs())
}

// tellIfShadowed is given an update that came straight from its origin.
func (m *Machine) tellIfShadowed(u *pb.Update) {
	origin := Peer(u.GetOrigin())
	if e, l := m.entries[key{origin, u.GetName()}], m.linkTo(origin); e != nil && l != nil && shadows(e.update, u) {
		l.enqueue(e, false)
	}
}

// outnumber is given an update of the local peer that another peer holds.
func (m *Machine) outnumber(held *pb.Update) {
	mine := m.entries[key{m.self, held.GetName()}]
	if mine == nil || !shadows(held, mine.update) || held.GetVersion() >= maxVersion {
		return
	}
	m.version = (max(m.version, held.GetVersion())>>bootShift + 1) << bootShift
	for _, e := range m.own {
		u := e.update
		m.publish(&pb.Update{
			Name: u.GetName(), Value: u.GetValue(), Step: u.GetStep(), Attrs: u.GetAttrs(), Class: u.GetClass(),
			Withdrawn: u.GetWithdrawn(), Renewal: true,
		})
	}
}
