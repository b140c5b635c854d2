package monitor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/monitor/spread"
)

// KnownResource is a resource that dissemination has brought to the local peer.
type KnownResource struct {
	Name   string
	Holder Member
	Attrs  map[string]string
	// Hops is the number of links between the local peer and the holder.
	Hops int
	// Updated is when the holder last published the resource.
	Updated time.Time
}

// Direction is a neighbour behind which some attributes probably lie.
type Direction struct {
	Via Member
	// Hops is the least distance at which they can be.
	Hops int
}

// Publish disseminates a resource of the local peer until Retract. attrs must
// not be modified afterwards.
func (m *Monitor) Publish(name string, attrs map[string]string) {
	m.do(func(now time.Duration) { m.spreader.SetResource(now, name, attrs) })
}

// Retract withdraws a resource from every peer that has heard of it.
func (m *Monitor) Retract(name string) {
	m.do(func(now time.Duration) { m.spreader.Withdraw(now, name) })
}

// Nearby lists the known resources that have all of attrs, nearest first. If
// there are none, further tells where the summaries of far regions suggest
// some, and the miss draws resources from further away for a while.
func (m *Monitor) Nearby(attrs map[string]string) (near []KnownResource, further []Direction) {
	m.mu.Lock()
	for e := range m.spreader.Resources() {
		if row, ok := m.machine.MemberAt(uint64(e.Origin)); ok && !row.Departed() && hasAll(e.Attrs, attrs) {
			near = append(near, KnownResource{e.Name, m.export(row), maps.Clone(e.Attrs), e.Hops, m.clock.timeOf(e.Published)})
		}
	}
	if len(near) == 0 {
		further = m.toward(attrs)
	}
	// What exists nowhere is no reason to reach further.
	if len(near)+len(further) > 0 {
		m.spreader.NoteQuery(len(near) == 0)
	}
	m.mu.Unlock()
	slices.SortFunc(near, func(a, b KnownResource) int {
		return cmp.Or(a.Hops-b.Hops, cmp.Compare(a.Name, b.Name), cmp.Compare(a.Holder.Name, b.Holder.Name))
	})
	return near, further
}

// Known lists up to limit of the known resources, by name, and counts them all.
// Unlike Nearby it is no query, so it has no effect on dissemination. The
// attributes are shared, and must not be modified.
func (m *Monitor) Known(limit int) (known []KnownResource, total int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entries := slices.Collect(m.spreader.Resources())
	slices.SortFunc(entries, func(a, b spread.Entry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Origin, b.Origin))
	})
	for _, e := range entries {
		if row, ok := m.machine.MemberAt(uint64(e.Origin)); ok && !row.Departed() {
			total++
			if total <= limit {
				known = append(known, KnownResource{e.Name, m.export(row), e.Attrs, e.Hops, m.clock.timeOf(e.Published)})
			}
		}
	}
	return known, total
}

func (m *Monitor) toward(attrs map[string]string) (directions []Direction) {
	for _, d := range m.spreader.Toward(attrs) {
		if row, ok := m.machine.MemberAt(uint64(d.Via)); ok {
			directions = append(directions, Direction{m.export(row), d.Hops})
		}
	}
	return directions
}

func hasAll(attrs, wanted map[string]string) bool {
	for key, want := range wanted {
		if got, ok := attrs[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// NoteLocated tells of a resource that a lookup found. One that dissemination
// had not brought counts as a miss.
func (m *Monitor) NoteLocated(holder peer.ID, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, held := m.spreader.Get(keyOf(holder), name)
	m.spreader.NoteQuery(!held)
}
