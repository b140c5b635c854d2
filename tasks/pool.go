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
	upgraded       bool // only a peer that announces upgradedAttr will do
}

func poolKeyOf(r record) poolKey {
	return poolKey{commandOf(r.Task.Spec), r.Task.Spec.Where, callerOf(r.Submitter), needsUpgradedPeer(r.Task.Spec)}
}

// pool is some jobs, and the peers that could run them. scheduler.mu guards it.
type pool struct {
	poolKey
	onlyOn peer.ID // its one member, for the tasks of --all

	members    []peer.ID
	found      time.Time
	refreshing bool

	jobs    int
	backlog placement.Backlog[*job]
	copies  []*job // those of kept tasks
}

// poolFor needs k.mu. members may be nil if they are not known.
func (k *scheduler) poolFor(r record, members []peer.ID) *pool {
	key, onlyOn := poolKeyOf(r), peer.ID(r.OnlyOn)
	q := k.queueFor(queueKey{key.command, key.submitter})
	at := slices.IndexFunc(q.pools, func(p *pool) bool { return p.poolKey == key && p.onlyOn == onlyOn })
	if at < 0 {
		at, q.pools = len(q.pools), append(q.pools, &pool{poolKey: key, onlyOn: onlyOn})
	}
	p := q.pools[at]
	if onlyOn != "" {
		members = []peer.ID{onlyOn}
	}
	if members != nil {
		p.members, p.found = members, time.Now()
	}
	return p
}

func (p *pool) enter(j *job) {
	p.jobs++
	if j.copyOf != "" {
		p.copies = append(p.copies, j)
	}
}

func (p *pool) leave(j *job) {
	p.jobs--
	p.backlog.Remove(j)
	p.copies = slices.DeleteFunc(p.copies, func(other *job) bool { return other == j })
}

// refresh needs k.mu. It looks for a pool's members again, if they are stale.
func (k *scheduler) refresh(p *pool) {
	if p.refreshing || p.onlyOn != "" || time.Since(p.found) < poolLife {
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
	levels     map[peer.ID]placement.Level
	candidates map[*pool][]candidate
}

// candidatesOf returns a pool's live members. The caller must not change the slice.
func (s *loadView) candidatesOf(p *pool) []candidate {
	if found, known := s.candidates[p]; known {
		return found
	}
	s.refresh(p)
	if s.levels == nil {
		s.levels, s.candidates = map[peer.ID]placement.Level{}, map[*pool][]candidate{}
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
	s.candidates[p] = found
	return found
}

// preferFor is how long a job waits for a worker that it prefers, while others have room.
const preferFor = 10 * time.Second

// allowedFor returns the candidates that a job may go to now.
func (j *job) allowedFor(all []candidate) []candidate {
	allowed := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return j.isAt(c.ID) })
	// One worker's own trouble must not use up the task's tries. Once may be a restart.
	allowed = placement.Least(allowed, func(id peer.ID) int { return min(j.givenUp[id]/2, 1) })
	if time.Since(j.due) > preferFor {
		return allowed
	}
	return placement.Least(allowed, func(id peer.ID) (objections int) {
		for _, failed := range j.failedOn {
			if peer.ID(failed) == id {
				objections++
			}
		}
		for _, other := range j.pool.copies {
			if other.copyOf == j.copyOf && other.isAt(id) {
				objections++
			}
		}
		return objections
	})
}
