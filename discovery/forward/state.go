package forward

import (
	"errors"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
)

// Status is how a forward stands.
type Status struct {
	// Listen is the address that was bound.
	Listen string
	// Holder took the last connection, or would take the first. If it is nil,
	// Problem says why nobody does.
	Holder  *discovery.Resource
	Problem error
}

// state keeps a forward's Status, and tells of the changes that are news: a problem,
// its end, and a holder that is new. Spreading connections over the known ones is not.
type state struct {
	changed chan struct{}

	mu     sync.Mutex
	status Status
	// absent is set if the problem is that no holder was found.
	absent bool
	told   map[peer.ID]bool
}

func newState(listen string) *state {
	return &state{changed: make(chan struct{}, 1), status: Status{Listen: listen}, absent: true, told: map[peer.ID]bool{}}
}

func (s *state) current() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

func (s *state) noteHolder(holder discovery.Resource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setHolder(holder)
}

func (s *state) noteProblem(problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setProblem(problem, errors.Is(problem, api.ErrNotFound))
}

// noteLookup leaves the reason for a failed connection standing, as finding the
// holder does not show that the next will succeed.
func (s *state) noteLookup(holders []discovery.Resource, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.status.Holder
	switch {
	case err != nil:
		s.setProblem(err, true)
	case s.absent || was != nil && !slices.ContainsFunc(holders, func(r discovery.Resource) bool { return r.Peer == was.Peer }):
		clear(s.told)
		s.setHolder(holders[0])
	}
}

func (s *state) setHolder(holder discovery.Resource) {
	s.status.Holder, s.status.Problem, s.absent = &holder, nil, false
	if !s.told[holder.Peer] {
		s.told[holder.Peer] = true
		run.Wake(s.changed)
	}
}

func (s *state) setProblem(problem error, absent bool) {
	if was := s.status.Problem; was == nil || was.Error() != problem.Error() {
		run.Wake(s.changed)
	}
	s.status.Holder, s.status.Problem, s.absent = nil, problem, absent
	clear(s.told)
}
