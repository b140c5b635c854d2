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
func (s *Spreader) Publish(name string, attrs map[string]string) {
	s.change(func(now time.Duration) { s.machine.SetResource(now, name, attrs) })
}

// Retract withdraws a resource from every peer that has heard of it.
func (s *Spreader) Retract(name string) {
	s.change(func(now time.Duration) { s.machine.Withdraw(now, name) })
}

// Nearby lists the known resources that have all of attrs, nearest first. If
// there are none, further tells where the summaries of far regions suggest
// some, and the miss draws resources from further away for a while.
func (s *Spreader) Nearby(attrs map[string]string) (near []KnownResource, further []Direction) {
	for _, e := range s.entries(attrs) {
		if holder, ok := s.memberAt(e.Origin); ok {
			near = append(near, KnownResource{e.Name, holder, maps.Clone(e.Attrs), e.Hops, s.clock.timeOf(e.Published)})
		}
	}
	if len(near) == 0 {
		further = s.toward(attrs)
	}
	// What exists nowhere is no reason to reach further.
	if len(near)+len(further) > 0 {
		s.mu.Lock()
		s.machine.NoteQuery(len(near) == 0)
		s.mu.Unlock()
	}
	slices.SortFunc(near, func(a, b KnownResource) int {
		return cmp.Or(a.Hops-b.Hops, cmp.Compare(a.Name, b.Name), cmp.Compare(a.Holder.Name, b.Holder.Name))
	})
	return near, further
}

// entries returns the resources that have all of attrs.
func (s *Spreader) entries(attrs map[string]string) (found []spread.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for e := range s.machine.Resources() {
		if hasAll(e.Attrs, attrs) {
			found = append(found, e)
		}
	}
	return found
}

func (s *Spreader) toward(attrs map[string]string) (directions []Direction) {
	s.mu.Lock()
	ways := s.machine.Toward(attrs)
	s.mu.Unlock()
	for _, d := range ways {
		if via, ok := s.memberAt(d.Via); ok {
			directions = append(directions, Direction{via, d.Hops})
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
func (s *Spreader) NoteLocated(holder peer.ID, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, held := s.machine.Get(keyOf(holder), name)
	s.machine.NoteQuery(!held)
}
