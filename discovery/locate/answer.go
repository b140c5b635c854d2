package locate

import (
	"cmp"
	"slices"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/wire"
)

const (
	// A group's members vouch for a newcomer until gossip has surely spread it.
	newcomerTime = 30 * time.Second
	maxNewcomers = 256
	// maxLinks is how many of its round trips a peer tells a searcher.
	maxLinks = 4
)

type newcomer struct {
	id    ID
	until time.Duration
}

// NoteNewcomer records a peer that has just said it joined some group.
func (m *Machine) NoteNewcomer(now time.Duration, id ID) {
	m.newcomers = slices.DeleteFunc(m.newcomers, func(n newcomer) bool { return n.id == id || n.until <= now })
	if len(m.newcomers) == maxNewcomers {
		m.newcomers = slices.Delete(m.newcomers, 0, 1)
	}
	m.newcomers = append(m.newcomers, newcomer{id, now + newcomerTime})
}

// know returns what this peer can say of a name.
func (m *Machine) know(now time.Duration, key Key, anyCase bool) *pb.Answer {
	group, hash := key.hash(m.Groups)
	s := &m.slots[group]
	answer := &pb.Answer{Leads: wire.Bytes(s.owners(hash))}
	if s.own != nil {
		for _, at := range s.own.names[hash] {
			if at.GetName() == key.Name || anyCase && Fold(at.GetName()) == Fold(key.Name) {
				answer.Locations = append(answer.Locations, at)
			}
		}
	}
	if a, ok := m.address(now, key); ok && (anyCase || a.name == key.Name) {
		answer.Address = a.Address
	}
	return answer
}

func (m *Machine) receiveFind(now time.Duration, find *pb.Find) {
	asker, key := ID(find.GetAsker()), Key{find.GetSpace(), find.GetName()}
	if asker == m.Self || asker == "" {
		return
	}
	answer := m.know(now, key, find.GetAnyCase())
	if route := find.GetRoute(); len(route) > 0 && len(route) < maxLeg && !helpful(answer) {
		m.send(ID(route[0]), &pb.Message{Body: &pb.Message_Find{Find: &pb.Find{
			Lookup: find.GetLookup(), Space: key.Space, Name: key.Name, Asker: find.GetAsker(), AnyCase: find.GetAnyCase(),
			Search: true, Route: route[1:],
		}}})
		return
	}
	answer.Lookup, answer.Turn = find.GetLookup(), find.GetTurn()
	if find.GetSearch() {
		answer.Links = m.shortestLinks()
	} else if len(m.newcomers) > 0 {
		group := key.Group(m.Groups)
		for _, n := range m.newcomers {
			if now < n.until && m.View.InGroup(n.id, group) {
				answer.Newcomers = append(answer.Newcomers, []byte(n.id))
			}
		}
	}
	m.send(asker, &pb.Message{Body: &pb.Message_Answer{Answer: answer}})
	if find.GetSearch() && len(answer.GetLocations()) > 0 {
		m.searchedFor(Key{key.Space, answer.GetLocations()[0].GetName()})
	}
}

func helpful(a *pb.Answer) bool {
	return len(a.GetLocations())+len(a.GetLeads()) > 0 || a.GetAddress() != nil
}

func (m *Machine) shortestLinks() (links []*pb.Link) {
	tables := slices.DeleteFunc(m.View.Tables(), func(t Table) bool { return t.RTT == 0 })
	slices.SortStableFunc(tables, func(a, b Table) int { return cmp.Compare(a.RTT, b.RTT) })
	for _, t := range tables[:min(len(tables), maxLinks)] {
		links = append(links, &pb.Link{Peer: []byte(t.ID), RttUs: uint32(t.RTT.Microseconds())})
	}
	return links
}
