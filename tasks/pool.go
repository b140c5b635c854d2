package tasks

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/expr"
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

type poolKey struct{ command, where string }

// pool is the peers that could run some jobs. keeper.mu guards it.
type pool struct {
	poolKey
	members    []peer.ID
	found      time.Time
	refreshing bool

	// candidates is what a survey found, or empty once it has found no free slot.
	survey     *survey
	candidates []candidate
}

// matching returns the live peers that list a command, or all for an operation, and
// match an expression. It fails with api.ErrNotFound if there are none.
func (s *Service) matching(ctx context.Context, key poolKey) (ids []peer.ID, err error) {
	filter, err := expr.Compile(key.where)
	if err != nil {
		return nil, err
	}
	var holders []peer.ID
	if key.command != "" {
		ctx, cancel := context.WithTimeout(ctx, lookupTime)
		defer cancel()
		if holders, err = s.cfg.Directory.Holders(ctx, offerName(key.command)); errors.Is(err, api.ErrNotFound) {
			return nil, api.Errorf(api.ErrNotFound, "no live peer lists the task %q; add it under `tasks:` in a peer's configuration, or for an operation give --object", key.command)
		} else if err != nil {
			return nil, err
		}
	}
	for _, m := range s.cfg.Monitor.Members() {
		if m.State >= monitor.Dead || key.command != "" && !slices.Contains(holders, m.ID) {
			continue
		}
		subject := expr.Subject{Name: m.Name, PeerName: m.Name, PeerID: m.ID.String(), Labels: m.Labels, ARP: expr.ARP(m.ARP), RTT: m.RTT}
		if m.RTT == 0 && m.ID != s.self {
			subject.RTT = -1
		}
		if matches, err := filter.Match(subject); err != nil {
			return nil, err
		} else if matches {
			ids = append(ids, m.ID)
		}
	}
	if len(ids) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "no live peer that can run the task matches %s; `peer members` shows their labels", key.where)
	}
	return ids, nil
}

// poolFor needs k.mu. members may be nil if they are not known.
func (k *keeper) poolFor(spec *kithv1.TaskSpec, members []peer.ID) *pool {
	key := poolKey{commandOf(spec), spec.Where}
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
func (k *keeper) refresh(p *pool) {
	if p.refreshing || time.Since(p.found) < poolLife {
		return
	}
	p.refreshing = true
	k.running.Go(func() {
		members, err := k.matching(k.ctx, p.poolKey)
		k.mu.Lock()
		defer k.mu.Unlock()
		if p.refreshing, p.found = false, time.Now(); !transient(err) {
			p.members = members
		}
		k.changed.ring()
	})
}

// survey is one look at the load groups, under keeper.mu.
type survey struct {
	*keeper
	levels map[peer.ID]placement.Level
}

func (s *survey) pick(j *job) (worker peer.ID, ok bool) {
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
	if worker, ok = s.placer.Pick(s.now(), allowed); !ok && len(allowed) == len(all) {
		j.pool.candidates = nil
	}
	return worker, ok
}

func (s *survey) candidatesOf(p *pool) []candidate {
	if p.survey == s {
		return p.candidates
	}
	if s.refresh(p); s.levels == nil {
		s.levels = map[peer.ID]placement.Level{}
		for level := range placement.Full + 1 {
			for _, id := range s.cfg.Network.TopicPeers(levelTopic(level)) {
				s.levels[id] = level
			}
		}
		s.levels[s.self], _ = s.worker.level()
	}
	var found []candidate
	for _, id := range p.members {
		if m, known := s.cfg.Monitor.Member(id); known && m.State == monitor.Alive {
			level, announced := s.levels[id]
			if !announced {
				level = placement.LevelOf(1 - m.ARP.Availability)
			}
			found = append(found, candidate{ID: id, Level: level, Guessed: !announced, Score: m.ARP.Score})
		}
	}
	p.survey, p.candidates = s, found
	return found
}
