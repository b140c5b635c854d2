package gossip

import (
	"slices"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

// suspicion times a peer in transit. Every peer keeps its own timer.
type suspicion struct {
	target *row
	began  time.Duration
	// stalled is how much of the time since then the local peer did not run.
	stalled time.Duration
	// mine is set if a check of the local peer raised it.
	mine bool
	// seconded is set once another peer has found the target dead.
	seconded bool
}

// suspicionOf returns the timer of r, which it starts if need be.
func (m *Machine) suspicionOf(r *row) *suspicion {
	for _, s := range m.suspects {
		if s.target == r {
			return s
		}
	}
	s := &suspicion{target: r, began: m.now}
	m.suspects = append(m.suspects, s)
	return s
}

func (m *Machine) dropSuspicion(r *row) {
	m.suspects = slices.DeleteFunc(m.suspects, func(s *suspicion) bool { return s.target == r })
}

// refuted notes that r has come with a new incarnation, which ends any suspicion of it.
func (m *Machine) refuted(r *row, incarnation uint64) {
	restarted := incarnation>>bootShift != r.incarnation>>bootShift
	if r.status == transit && !restarted && !m.suspicionOf(r).seconded {
		m.health.noteRefutation(r.key, m.now)
	}
	m.dropSuspicion(r)
}

// accuse tells a peer what is held against it, so that it can refute.
func (m *Machine) accuse(r *row) {
	e := m.entry(r, false)
	e.AgeMs = 0 // the accused must hear it however long it has been silent
	m.send(r.id(), &pb.Message{Kind: pb.Kind_KIND_UPDATE, Entries: []*pb.Entry{e}})
}

// refuteTime is how long a suspect has. The local peer's own slowness counts
// only while nobody else has reached the verdict.
func (m *Machine) refuteTime(s *suspicion) time.Duration {
	if s.seconded {
		return m.cfg.Suspicion + graceOf(s.target)
	}
	return s.stalled + m.cfg.Suspicion*time.Duration(1+m.health.doubt) + max(graceOf(s.target), m.grace()) + m.health.allowance()
}

func (m *Machine) expireSuspicions() {
	for _, s := range slices.Clone(m.suspects) {
		if m.now-s.began < m.refuteTime(s) {
			continue
		}
		m.setStatus(s.target, dead)
		m.news = append(m.news, rumour{about: s.target})
	}
}
