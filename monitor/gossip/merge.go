package gossip

import (
	"slices"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

const (
	// maxProfileBytes is far above what the limits on names and labels allow.
	maxProfileBytes = 256 << 10
	// maxIncarnation keeps a refutation from overflowing.
	maxIncarnation = 1 << 62
	// staleChecks is how many long-silent peers a round checks.
	staleChecks = 8
)

// shared reports whether a row is still gossiped. A live peer republishes long
// before its row is that old, and the row of a departed one is kept for as long
// again. So by the time anybody forgets a peer, nobody can bring it back.
func (m *Machine) shared(r *row) bool { return m.now-r.published < m.cfg.Forget/2 }

// mergeAll takes in a message's entries, and asks for the profiles it lacks.
func (m *Machine) mergeAll(from ID, msg *pb.Message) {
	var wants []*pb.Stamp
	// What an exchange brings is old to most peers, unless it is about the
	// sender: that is how a newcomer is announced.
	rumoured, sender := msg.GetKind() == pb.Kind_KIND_RUMOUR, KeyOf(from)
	for _, e := range msg.GetEntries() {
		s := e.GetStamp()
		r := m.table.find(s.GetKey())
		switch {
		case !m.acceptable(e):
		case r == m.self:
			m.defend(from, s)
		case e.GetProfile() == nil && (r == nil || r.incarnation < s.GetIncarnation()):
			wants = append(wants, &pb.Stamp{Key: s.GetKey()})
		default:
			arrival := r == nil || r.status == dead
			r, changed := m.merge(r, e)
			if changed && (rumoured || r.key == sender) {
				m.news = append(m.news, rumour{about: r, from: sender, arrival: arrival && r.status == alive})
			}
			// A rumour also reaches its subject's neighbours, so the others need not dial it.
			if changed && r.status == transit && (m.isNeighbour(r) || !rumoured && s.GetStatus() == dead) {
				m.accuse(r)
			}
		}
	}
	if len(wants) > 0 {
		m.send(from, &pb.Message{Kind: pb.Kind_KIND_UPDATE, Stamps: wants})
	}
}

func (m *Machine) acceptable(e *pb.Entry) bool {
	s, p := e.GetStamp(), e.GetProfile()
	return s.GetIncarnation() > 0 && s.GetIncarnation() < maxIncarnation &&
		s.GetStatus() >= alive && s.GetStatus() <= left &&
		e.GetAgeMs() < uint64(m.cfg.Forget.Milliseconds()/2) &&
		(p == nil || KeyOf(ID(p.GetId())) == s.GetKey() && entryBytes(e) <= maxProfileBytes)
}

// merge joins an entry into its row, which may be nil, and reports whether the
// status or the incarnation changed.
func (m *Machine) merge(r *row, e *pb.Entry) (_ *row, changed bool) {
	s := e.GetStamp()
	switch {
	case r == nil:
		r = m.admit(e)
		return r, r != nil
	case s.GetIncarnation() < r.incarnation:
		return r, false
	case s.GetIncarnation() > r.incarnation:
		m.refuted(r, s.GetIncarnation())
		r.incarnation, r.profile = s.GetIncarnation(), e.GetProfile()
		m.takeVitals(r, e)
		m.believe(r, s.GetStatus())
		return r, true
	}
	// An equal version still corrects an age that a jump of the clock spoiled.
	if s.GetCounter() > r.counter || s.GetCounter() == r.counter && !m.shared(r) {
		m.takeVitals(r, e)
	}
	if s.GetStatus() <= r.status {
		return r, false
	}
	if r.status == transit && s.GetStatus() == dead {
		m.suspicionOf(r).seconded = true
		return r, false
	}
	m.believe(r, s.GetStatus())
	return r, true
}

func (m *Machine) takeVitals(r *row, e *pb.Entry) {
	r.counter, r.vitals = e.GetStamp().GetCounter(), e.GetVitals()
	r.published = m.now - time.Duration(e.GetAgeMs())*time.Millisecond
}

// believe applies another peer's word on a status. Word of a death only starts
// a suspicion: it may come from the far side of a partition that just healed.
func (m *Machine) believe(r *row, status pb.Status) {
	if status == dead && !r.departed() {
		m.setStatus(r, transit)
		m.suspicionOf(r).seconded = true
		return
	}
	m.setStatus(r, status)
}

func (m *Machine) admit(e *pb.Entry) *row {
	if len(m.table.rows) >= MaxMembers && !m.makeRoom() {
		return nil
	}
	s := e.GetStamp()
	r := &row{key: s.GetKey(), incarnation: s.GetIncarnation(), profile: e.GetProfile(), status: s.GetStatus(), since: m.now}
	m.takeVitals(r, e)
	m.table.insert(r)
	m.noteArrival(r.key)
	m.chosen.current = m.chosen.current && r.departed()
	if r.status == transit {
		m.suspicionOf(r)
	}
	m.out.Changes = append(m.out.Changes, Change{Member: m.member(r), New: true})
	return r
}

func (m *Machine) setStatus(r *row, status pb.Status) {
	was := r.status
	if status != was {
		r.status, r.since = status, m.now
	}
	if status == transit {
		m.suspicionOf(r)
	} else {
		m.dropSuspicion(r)
	}
	// A check of an earlier incarnation says nothing about this one.
	m.checks = slices.DeleteFunc(m.checks, func(c *check) bool { return c.target == r })
	if r.departed() {
		delete(m.links, r.key)
	}
	if r.departed() != (was >= dead) {
		m.chosen.current = false
	}
	m.out.Changes = append(m.out.Changes, Change{Member: m.member(r), Was: was})
}

// Expel marks a peer as left, for one whose membership was revoked.
func (m *Machine) Expel(now time.Duration, id ID) {
	m.advance(now)
	if r := m.table.find(KeyOf(id)); r != nil && r != m.self && r.status != left {
		m.setStatus(r, left)
		m.news = append(m.news, rumour{about: r})
	}
}

// sweep forgets the departed, and checks rows that nobody vouches for any
// more, such as those of a table that slept through their departure.
func (m *Machine) sweep() {
	var expired []*row
	checked := 0
	for _, r := range m.table.rows {
		switch {
		case r == m.self || m.shared(r):
		case r.departed() && m.now-r.published > m.cfg.Forget:
			expired = append(expired, r)
		case r.status == alive && checked < staleChecks:
			checked++
			m.startCheck(r)
		}
	}
	for _, r := range expired {
		m.forget(r)
	}
}

// makeRoom forgets the peer that departed first, if there is one.
func (m *Machine) makeRoom() bool {
	var oldest *row
	for _, r := range m.table.rows {
		if r != m.self && r.departed() && (oldest == nil || r.published < oldest.published) {
			oldest = r
		}
	}
	if oldest != nil {
		m.forget(oldest)
	}
	return oldest != nil
}

func (m *Machine) forget(r *row) {
	m.table.remove(r)
	m.out.Changes = append(m.out.Changes, Change{Member: m.member(r), Was: r.status, Forgotten: true})
}
