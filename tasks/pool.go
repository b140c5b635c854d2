package tasks

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/tasks/placement"
)

const (
	// poolLife is how long a pool's members are taken to stay the same.
	poolLife = time.Second
	// lookupTime allows for the monitor to find a silent peer dead.
	lookupTime = 5 * time.Second
)

type candidate = placement.Candidate[peer.ID]

type poolKey struct {
	command, where string
	submitter      discovery.Caller
}

// pool is the peers that could run some jobs. scheduler.mu guards it.
type pool struct {
	poolKey
	members    []peer.ID
	found      time.Time
	refreshing bool

	// candidates is what a loadView found, or empty once it has found no free slot.
	loadView   *loadView
	candidates []candidate
}

// poolFor needs k.mu. members may be nil if they are not known.
func (k *scheduler) poolFor(r record, members []peer.ID) *pool {
	key := poolKey{commandOf(r.Task.Spec), r.Task.Spec.Where, callerOf(r.Submitter)}
	if k.pools == nil {
		k.pools = map[poolKey]*pool{}
	}
	if k.pools[key] == nil {
		k.pools[key] = &pool{poolKey: key}
	}
	p := k.pools[key]
	if members != nil {
		p.members, p.found = members, time.Now()
	}
	return p
}

// refresh needs k.mu. It looks for a pool's members again, if they are stale.
func (k *scheduler) refresh(p *pool) {
	if p.refreshing || time.Since(p.found) < poolLife {
		return
	}
	p.refreshing = true
	k.running.Go(func() {
		members, err := k.peers.matching(k.ctx, p.poolKey)
		k.mu.Lock()
		defer k.mu.Unlock()
		p.refreshing, p.found = false, time.Now()
		if !transient(err) {
			p.members = members
		}
		run.Wake(k.changed)
	})
}

// loadView is one look at the load groups, under scheduler.mu.
type loadView struct {
	*scheduler
	levels map[peer.ID]placement.Level
}

func (s *loadView) pick(j *job) (worker peer.ID, ok bool) {
	all := s.candidatesOf(j.pool)
	if len(all) == 0 {
		return "", false
	}
	allowed := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool {
		return j.onlyOn != "" && c.ID != j.onlyOn || j.isAt(c.ID)
	})
	// One worker's own trouble must not use up the task's tries. Once may be a restart.
	unfit := func(c candidate) bool { return j.givenUp[c.ID] > 1 }
	if slices.ContainsFunc(allowed, func(c candidate) bool { return !unfit(c) }) {
		allowed = slices.DeleteFunc(allowed, unfit)
	}
	worker, ok = s.placer.Pick(s.now(), allowed)
	if !ok && len(allowed) == len(all) {
		j.pool.candidates = nil
	}
	return worker, ok
}

func (s *loadView) candidatesOf(p *pool) []candidate {
	if p.loadView == s {
		return p.candidates
	}
	s.refresh(p)
	if s.levels == nil {
		s.levels = map[peer.ID]placement.Level{}
		for level := range placement.Full + 1 {
			for _, id := range s.topicPeers(levelTopic(level)) {
				s.levels[id] = level
			}
		}
		s.levels[s.peers.self], _ = s.ownLevel()
	}
	var found []candidate
	for _, id := range p.members {
		if m, known := s.peers.monitor.Member(id); known && m.State == monitor.Alive {
			level, announced := s.levels[id]
			if !announced {
				level = placement.LevelOf(1 - m.ARP.Availability)
			}
			found = append(found, candidate{ID: id, Level: level, Guessed: !announced, Score: m.ARP.Score})
		}
	}
	p.loadView, p.candidates = s, found
	return found
}
