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
	// After maxHomeless without a keeper the owner exceeds M, so that its names can be found.
	maxHomeless = 2 * time.Second
)

// placement is the peer's own names in one group, and who answers for them.
type placement struct {
	// names are by hash. One without a location has just moved away.
	names   map[uint64][]*pb.Location
	version uint64

	// keeper has the version kept. It is the peer itself, or empty if there is none.
	keeper ID
	kept   uint64

	// offeredTo has until deadline to confirm the version offered.
	offeredTo ID
	offered   uint64
	deadline  time.Duration

	// tried lists those that failed since the last success.
	tried []ID
	// Without a keeper, the next offer is made at retryAt, and none after giveUpAt.
	retryAt, giveUpAt time.Duration
}

// Put adds or replaces a name of this peer. The location must not be modified afterwards.
func (m *Machine) Put(at *pb.Location) {
	key := Key{at.GetSpace(), at.GetName()}
	group, hash := key.hash(m.Groups)
	s := &m.slots[group]
	if s.own == nil {
		s.own = &placement{names: map[uint64][]*pb.Location{}}
	}
	others, entered := s.own.names[hash]
	s.own.names[hash] = append(without(others, key), at)
	m.forgetAddress(key)
	if !entered {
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
		delete(p.names, hash)
		m.changed(p)
	}
}

func without(locations []*pb.Location, key Key) []*pb.Location {
	return slices.DeleteFunc(locations, func(at *pb.Location) bool { return at.GetName() == key.Name })
}

func (m *Machine) changed(p *placement) {
	p.version = m.Rand.Uint64() | 1
	m.wakeAt(0)
}

// Keeper returns the peer that answers the group's lookups for all of this
// peer's names there, which may be itself. settled is false while one is sought.
func (m *Machine) Keeper(group int) (keeper ID, settled bool) {
	p := m.slots[group].own
	if p == nil {
		return m.Self, true
	}
	return p.keeper, p.keeper == m.Self && p.offeredTo == "" || p.keeper != "" && p.kept == p.version
}

// place takes the next step towards a keeper that has the current names.
func (m *Machine) place(now time.Duration, group int, c *census) {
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
	case p.keeper == "" && now < p.retryAt:
		m.wakeAt(p.retryAt)
	case p.keeper == "":
		if to, makeRoom := m.createSpace(now, group, c); to != m.Self {
			m.offer(now, group, to, makeRoom)
		} else {
			m.join(s)
			m.settle(group, m.Self)
		}
	case p.keeper != m.Self && p.kept != p.version:
		m.offer(now, group, p.keeper, false)
	}
}

// createSpace chooses a keeper, which is this peer if it has room or nobody else has.
func (m *Machine) createSpace(now time.Duration, group int, c *census) (keeper ID, makeRoom bool) {
	p := m.slots[group].own
	if p.giveUpAt == 0 {
		p.giveUpAt = now + maxHomeless
	}
	if m.joined < m.Table || now >= p.giveUpAt {
		return m.Self, false
	}
	if keeper, makeRoom = c.keeperFor(group, p.tried); keeper == "" {
		return m.Self, false
	}
	return keeper, makeRoom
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

func (p *placement) failed() {
	if p.offeredTo == p.keeper {
		p.keeper = ""
	}
	if !slices.Contains(p.tried, p.offeredTo) {
		p.tried = append(p.tried, p.offeredTo)
	}
	p.offeredTo = ""
}

// settle records the keeper, and only now releases the others, which leaves no gap.
func (m *Machine) settle(group int, keeper ID) {
	p := m.slots[group].own
	for _, id := range append(p.tried, p.keeper, p.offeredTo) {
		if id != "" && id != keeper && id != m.Self {
			m.send(id, &pb.Message{Body: &pb.Message_Keep{Keep: &pb.Keep{Group: uint32(group)}}})
		}
	}
	*p = placement{names: p.names, version: p.version, keeper: keeper, kept: p.version}
}

func (m *Machine) receiveKept(now time.Duration, from ID, kept *pb.Kept) {
	s := m.slotOf(kept.GetGroup())
	if s == nil || s.own == nil {
		return
	}
	switch p := s.own; {
	case kept.GetVerdict() == pb.Kept_VERDICT_LOST:
		if p.keeper == from && p.kept == kept.GetVersion() {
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
	if s == nil || s.own == nil || s.own.keeper != from || s.own.offeredTo != "" || to == "" || to == from {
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
// keeper it must confirm its entries again, and a second loss replaces it.
func (m *Machine) Lost(id ID) {
	for group := range m.slots {
		switch p := m.slots[group].own; {
		case p == nil || id == m.Self:
		case p.offeredTo == id:
			p.failed()
			m.wakeAt(0)
		case p.keeper == id:
			p.kept = 0
			m.wakeAt(0)
		}
	}
}

// refresh renews the leases on this peer's entries, with one message to each keeper.
func (m *Machine) refresh(now time.Duration) {
	byKeeper := map[ID]*pb.Refresh{}
	for group := range m.slots {
		p := m.slots[group].own
		if p == nil || p.keeper == "" || p.keeper == m.Self {
			continue
		}
		if now < m.nextRefresh {
			m.wakeAt(m.nextRefresh)
			return
		}
		if byKeeper[p.keeper] == nil {
			byKeeper[p.keeper] = &pb.Refresh{}
		}
		byKeeper[p.keeper].Groups = append(byKeeper[p.keeper].Groups, &pb.Refresh_Group{Group: uint32(group), Version: p.kept})
	}
	for _, keeper := range slices.Sorted(maps.Keys(byKeeper)) {
		m.send(keeper, &pb.Message{Body: &pb.Message_Refresh{Refresh: byKeeper[keeper]}})
	}
	if m.nextRefresh = now + refreshInterval; len(byKeeper) > 0 {
		m.wakeAt(m.nextRefresh)
	}
}
