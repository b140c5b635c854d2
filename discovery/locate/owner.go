package locate

import (
	"maps"
	"slices"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
)

const (
	refreshInterval = 10 * time.Second
	// keepWait is how long a peer has to answer a Keep, beside its round trips.
	keepWait = time.Second
	// A refusal shows that the view is stale, so the owner lets gossip catch up.
	refusalPause = 400 * time.Millisecond
	// After maxHomeless without a registrar the owner exceeds M, so that its names can be found.
	maxHomeless = 2 * time.Second
)

// ownNames is the peer's own names in one group, and who answers for them.
type ownNames struct {
	// names are by hash. One without a location has just moved away.
	names   map[uint64][]*pb.Location
	version uint64

	// registrar has the version kept. It is the peer itself, or empty if there is none.
	registrar ID
	kept      uint64

	// offeredTo has until deadline to confirm the version offered.
	offeredTo ID
	offered   uint64
	deadline  time.Duration

	// tried lists those that failed since the last success.
	tried []ID
	// Without a registrar, the next offer is made at retryAt, and none after giveUpAt.
	retryAt, giveUpAt time.Duration
}

// Put adds or replaces a name of this peer. The location must not be modified afterwards.
func (m *Machine) Put(at *pb.Location) {
	key := Key{at.GetSpace(), at.GetName()}
	group, hash := key.hash(m.Groups)
	s := &m.slots[group]
	if s.own == nil {
		s.own = &ownNames{names: map[uint64][]*pb.Location{}}
	}
	others, entered := s.own.names[hash]
	s.own.names[hash] = append(without(others, key), at)
	m.forgetAddress(key)
	if !entered {
		m.countDHTKey(key, 1)
		m.changed(s.own)
	}
}

// Delete removes a name of this peer, if it is there.
func (m *Machine) Delete(key Key) {
	group, hash := key.hash(m.Groups)
	if p := m.slots[group].own; p != nil && len(p.names[hash]) > 0 {
		p.names[hash] = without(p.names[hash], key)
		m.memory.usage.Remove(key)
		m.dropIfVacant(key)
	}
}

func (m *Machine) dropIfVacant(key Key) {
	group, hash := key.hash(m.Groups)
	if p := m.slots[group].own; p != nil && len(p.names[hash]) == 0 {
		if _, entered := p.names[hash]; entered {
			m.countDHTKey(key, -1)
		}
		delete(p.names, hash)
		m.changed(p)
	}
}

func without(locations []*pb.Location, key Key) []*pb.Location {
	return slices.DeleteFunc(locations, func(at *pb.Location) bool { return at.GetName() == key.Name })
}

func (m *Machine) changed(p *ownNames) {
	p.version = m.Rand.Uint64() | 1
	m.wakeAt(0)
}

// Registrar returns the peer that answers the group's lookups for all of this
// peer's names there, which may be itself. settled is false while one is sought.
func (m *Machine) Registrar(group int) (registrar ID, settled bool) {
	p := m.slots[group].own
	if p == nil {
		return m.Self, true
	}
	return p.registrar, p.registrar == m.Self && p.offeredTo == "" || p.registrar != "" && p.kept == p.version
}

// register takes the next step towards a registrar that has the current names.
func (m *Machine) register(now time.Duration, group int, c *tableStats) {
	s := &m.slots[group]
	p := s.own
	if len(p.names) == 0 {
		m.settle(group, "")
		s.own = nil
		return
	}
	if p.offeredTo != "" && now >= p.deadline {
		m.out.Check = append(m.out.Check, p.offeredTo)
		p.failed()
	}
	switch {
	case s.member && s.leaveBy == 0:
		m.settle(group, m.Self)
	case p.offeredTo != "":
		m.wakeAt(p.deadline)
	case p.registrar == "" && now < p.retryAt:
		m.wakeAt(p.retryAt)
	case p.registrar == "":
		if to, makeRoom := m.createSpace(now, group, c); to != m.Self {
			m.offer(now, group, to, makeRoom)
		} else {
			m.join(s)
			m.settle(group, m.Self)
		}
	case p.registrar != m.Self && p.kept != p.version:
		m.offer(now, group, p.registrar, false)
	}
}

// createSpace chooses a registrar, which is this peer if it has room or nobody else has.
func (m *Machine) createSpace(now time.Duration, group int, c *tableStats) (registrar ID, makeRoom bool) {
	p := m.slots[group].own
	if p.giveUpAt == 0 {
		p.giveUpAt = now + maxHomeless
	}
	if m.joined < m.Table || now >= p.giveUpAt {
		return m.Self, false
	}
	registrar, makeRoom = c.registrarFor(group, p.tried)
	if registrar == "" {
		return m.Self, false
	}
	return registrar, makeRoom
}

func (m *Machine) offer(now time.Duration, group int, to ID, makeRoom bool) {
	p := m.slots[group].own
	member, _ := m.View.Member(to)
	p.offeredTo, p.offered, p.deadline = to, p.version, now+keepWait+4*member.RTT
	m.wakeAt(p.deadline)
	m.send(to, &pb.Message{Body: &pb.Message_Keep{Keep: &pb.Keep{
		Group: uint32(group), Version: p.version, Names: slices.Sorted(maps.Keys(p.names)), MakeRoom: makeRoom,
	}}})
}

func (p *ownNames) failed() {
	if p.offeredTo == p.registrar {
		p.registrar = ""
	}
	if !slices.Contains(p.tried, p.offeredTo) {
		p.tried = append(p.tried, p.offeredTo)
	}
	p.offeredTo = ""
}

// settle records the registrar, and only now releases the others, which leaves no gap.
func (m *Machine) settle(group int, registrar ID) {
	p := m.slots[group].own
	for _, id := range append(p.tried, p.registrar, p.offeredTo) {
		if id != "" && id != registrar && id != m.Self {
			m.send(id, &pb.Message{Body: &pb.Message_Keep{Keep: &pb.Keep{Group: uint32(group)}}})
		}
	}
	*p = ownNames{names: p.names, version: p.version, registrar: registrar, kept: p.version}
}

func (m *Machine) receiveKept(now time.Duration, from ID, kept *pb.Kept) {
	s := m.slotOf(kept.GetGroup())
	if s == nil || s.own == nil {
		return
	}
	switch p := s.own; {
	case kept.GetVerdict() == pb.Kept_VERDICT_LOST:
		if p.registrar == from && p.kept == kept.GetVersion() {
			p.kept = 0
		}
	case p.offeredTo != from || p.offered != kept.GetVersion():
		return
	case kept.GetVerdict() != pb.Kept_VERDICT_KEPT:
		p.failed()
		p.retryAt = now + refusalPause
	case p.offered != p.version:
		m.offer(now, int(kept.GetGroup()), from, false)
	default:
		m.settle(int(kept.GetGroup()), from)
	}
	m.wakeAt(now)
}

func (m *Machine) receiveEvict(now time.Duration, from ID, evict *pb.Evict) {
	s, to := m.slotOf(evict.GetGroup()), ID(evict.GetTo())
	if s == nil || s.own == nil || s.own.registrar != from || s.own.offeredTo != "" || to == "" || to == from {
		return
	}
	if to != m.Self {
		m.offer(now, int(evict.GetGroup()), to, true)
	} else if m.joined <= m.Table {
		m.join(s)
		s.keepUntil = now + handoverTime
		m.settle(int(evict.GetGroup()), m.Self)
		m.wakeAt(now)
	}
}

// Lost tells of a peer that may have died, or missed a message. If it is a
// registrar it must confirm its entries again, and a second loss replaces it.
func (m *Machine) Lost(id ID) {
	for group := range m.slots {
		switch p := m.slots[group].own; {
		case p == nil || id == m.Self:
		case p.offeredTo == id:
			p.failed()
			m.wakeAt(0)
		case p.registrar == id:
			p.kept = 0
			m.wakeAt(0)
		}
	}
}

// refresh renews the leases on this peer's entries, with one message to each registrar.
func (m *Machine) refresh(now time.Duration) {
	byRegistrar := map[ID]*pb.Refresh{}
	for group := range m.slots {
		p := m.slots[group].own
		if p == nil || p.registrar == "" || p.registrar == m.Self {
			continue
		}
		if now < m.nextRefresh {
			m.wakeAt(m.nextRefresh)
			return
		}
		if byRegistrar[p.registrar] == nil {
			byRegistrar[p.registrar] = &pb.Refresh{}
		}
		byRegistrar[p.registrar].Groups = append(byRegistrar[p.registrar].Groups, &pb.Refresh_Group{Group: uint32(group), Version: p.kept})
	}
	for _, registrar := range slices.Sorted(maps.Keys(byRegistrar)) {
		m.send(registrar, &pb.Message{Body: &pb.Message_Refresh{Refresh: byRegistrar[registrar]}})
	}
	m.nextRefresh = now + refreshInterval
	if len(byRegistrar) > 0 {
		m.wakeAt(m.nextRefresh)
	}
}
