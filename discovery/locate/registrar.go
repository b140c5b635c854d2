package locate

import (
	"maps"
	"slices"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
)

const (
	// leaseTime outlasts two lost refreshes.
	leaseTime = 3*refreshInterval + 5*time.Second
	// A peer keeps at most so many names for others, and for so many owners in one group.
	maxKeptNames, maxOwners = 1 << 20, 4096

	// handoverTime is how long the owners have to take their entries elsewhere.
	handoverTime = 2 * time.Second
	// A peer above M begins up to maxHandovers each shedInterval, which lets
	// gossip tell of the last ones. If it can begin none, it rests.
	maxHandovers           = 16
	shedInterval, shedRest = 500 * time.Millisecond, 2 * time.Second
)

// lease is one owner's entries in one group.
type lease struct {
	version uint64
	names   []uint64 // sorted
	until   time.Duration
	// A released lease takes no room in the table, but still answers those
	// who have not heard of the new registrar.
	released bool
}

func (s *slot) keepsForOthers() bool {
	for _, l := range s.leases {
		if !l.released {
			return true
		}
	}
	return false
}

func (m *Machine) receiveKeep(now time.Duration, from ID, keep *pb.Keep) {
	s := m.slotOf(keep.GetGroup())
	if s == nil {
		return
	}
	m.wakeAt(now)
	old := s.leases[from]
	if len(keep.GetNames()) == 0 {
		if old != nil {
			old.released = true
		}
		return
	}
	growth := len(keep.GetNames())
	if old != nil {
		growth -= len(old.names)
	}
	verdict := pb.Kept_VERDICT_REFUSED
	if tenant := old != nil && !old.released; m.keptNames+growth <= maxKeptNames && (tenant || m.admits(s, keep.GetMakeRoom())) {
		if !tenant {
			m.join(s)
			s.keepUntil = now + handoverTime
		}
		if s.leases == nil {
			s.leases = map[ID]*lease{}
		}
		s.leases[from] = &lease{version: keep.GetVersion(), names: slices.Sorted(slices.Values(keep.GetNames())), until: now + leaseTime}
		m.keptNames += growth
		verdict = pb.Kept_VERDICT_KEPT
	}
	m.tellOwner(from, keep.GetGroup(), keep.GetVersion(), verdict)
}

// admits reports whether a new owner is welcome in a group. To make room, the
// peer joins first and sheds afterwards, so for a moment it has one group too many.
func (m *Machine) admits(s *slot, makeRoom bool) bool {
	if s.member {
		return s.leaveBy == 0 && len(s.leases) < maxOwners
	}
	return m.joined < m.Table || makeRoom && m.joined == m.Table
}

func (m *Machine) receiveRefresh(now time.Duration, from ID, refresh *pb.Refresh) {
	for _, g := range refresh.GetGroups() {
		s := m.slotOf(g.GetGroup())
		if s == nil {
			return
		}
		if l := s.leases[from]; l != nil && !l.released && l.version == g.GetVersion() {
			l.until = now + leaseTime
		} else {
			m.tellOwner(from, g.GetGroup(), g.GetVersion(), pb.Kept_VERDICT_LOST)
		}
	}
}

// expireLeases tells an owner that seems alive, whose refreshes may have been lost.
func (m *Machine) expireLeases(now time.Duration, group int) {
	leases := m.slots[group].leases
	var expired []ID
	for owner, l := range leases {
		if now < l.until {
			m.wakeAt(l.until)
		} else {
			expired = append(expired, owner)
		}
	}
	slices.Sort(expired)
	for _, owner := range expired {
		l := leases[owner]
		if member, known := m.View.Member(owner); known && !member.Departed && !l.released {
			m.tellOwner(owner, uint32(group), l.version, pb.Kept_VERDICT_LOST)
		}
		m.keptNames -= len(l.names)
		delete(leases, owner)
	}
}

func (m *Machine) tellOwner(owner ID, group uint32, version uint64, verdict pb.Kept_Verdict) {
	m.send(owner, &pb.Message{Body: &pb.Message_Kept{Kept: &pb.Kept{Group: group, Version: version, Verdict: verdict}}})
}

// owners lists the peers that have entered a name here.
func (s *slot) owners(hash uint64) (ids []ID) {
	for owner, l := range s.leases {
		if _, ok := slices.BinarySearch(l.names, hash); ok {
			ids = append(ids, owner)
		}
	}
	slices.Sort(ids)
	return ids
}

// shed hands groups over while the peer belongs to more than M.
func (m *Machine) shed(now time.Duration, c *tableStats) {
	if m.joined <= m.Table {
		return
	}
	if now >= m.nextShed {
		// By chance, or two members would for ever try to hand a group to each other.
		m.nextShed = now + shedRest + time.Duration(m.Rand.Int64N(int64(shedRest)))
		staying := slices.DeleteFunc(m.Joined(), func(group int) bool { return m.slots[group].leaveBy != 0 })
		excess := min(len(staying)-m.Table, maxHandovers)
		// A group that has just been handed here would look like the best to hand back.
		staying = slices.DeleteFunc(staying, func(group int) bool { return now < m.slots[group].keepUntil })
		for _, group := range c.toShed(staying, min(excess, len(staying))) {
			if to, _ := c.registrarFor(group, nil); to != "" {
				m.handOver(now, group, to)
				m.nextShed = now + shedInterval
			}
		}
	}
	m.wakeAt(m.nextShed)
}

func (m *Machine) handOver(now time.Duration, group int, to ID) {
	s := &m.slots[group]
	s.leaveBy = now + handoverTime
	m.wakeAt(s.leaveBy)
	evict := &pb.Evict{Group: uint32(group), To: []byte(to)}
	m.receiveEvict(now, m.Self, evict)
	for _, owner := range slices.Sorted(maps.Keys(s.leases)) {
		if !s.leases[owner].released {
			m.send(owner, &pb.Message{Body: &pb.Message_Evict{Evict: evict}})
		}
	}
}
