package sim

import (
	"slices"
	"time"

	"example.com/kith/tasks/placement"
)

const (
	// loadNeighbours is how many peers each is connected to, as in the overlay.
	loadNeighbours = 24
	// loadGossipEvery is how stale the load of a peer that is no neighbour can be.
	loadGossipEvery = 10 * time.Second
)

// loadPeer is a worker and a placer, driven as package tasks drives them.
type loadPeer struct {
	*workerPool
	id    int
	peers []*loadPeer

	gauge      placement.Gauge
	announced  placement.Level
	pausing    bool
	gossiped   placement.Level
	neighbours []int
	groups     map[int]placement.Level // the neighbours', as they have announced them

	placer   *placement.Placer[int]
	waiting  []simTask
	retrying bool
}

func loadGroups(f *workerPool) func(simTask) {
	peers := make([]*loadPeer, len(f.used))
	for i := range peers {
		p := &loadPeer{workerPool: f, id: i, peers: peers, groups: map[int]placement.Level{}, placer: placement.New[int](f.fork())}
		peers[i] = p
		f.every(f.upTo(loadGossipEvery), loadGossipEvery, func() bool {
			p.gossiped = placement.LevelOf(float64(f.used[i]) / float64(f.slots))
			return true
		})
	}
	for _, p := range peers {
		for _, id := range f.rng.Perm(len(peers)) {
			q := peers[id]
			if q != p && max(len(p.neighbours), len(q.neighbours)) < loadNeighbours && !slices.Contains(p.neighbours, id) {
				p.neighbours, q.neighbours = append(p.neighbours, id), append(q.neighbours, p.id)
				p.groups[id], q.groups[p.id] = placement.Idle, placement.Idle
			}
		}
	}
	return func(t simTask) {
		peers[t.at].waiting = append(peers[t.at].waiting, t)
		peers[t.at].place()
	}
}

func (p *loadPeer) level() placement.Level { return p.gauge.Update(p.used[p.id], p.slots, 0) }

func (p *loadPeer) announce() {
	level := p.level()
	if p.pausing || level == p.announced {
		return
	}
	for _, id := range p.neighbours {
		p.announcements++ // leaving the old topic is a message too
		p.send(p.id, id, &p.announcements, func() { p.peers[id].groups[p.id] = level })
	}
	p.announced, p.pausing = level, true
	p.after(placement.AnnounceEvery, func() {
		p.pausing = false
		p.announce()
	})
}

func (p *loadPeer) place() {
	if len(p.waiting) == 0 {
		return
	}
	candidates := make([]placement.Candidate[int], len(p.peers))
	for id, q := range p.peers {
		candidates[id] = placement.Candidate[int]{ID: id, Level: q.gossiped, Guessed: true}
	}
	for _, id := range p.neighbours {
		candidates[id] = placement.Candidate[int]{ID: id, Level: p.groups[id]}
	}
	candidates[p.id] = placement.Candidate[int]{ID: p.id, Level: p.level()}
	for len(p.waiting) > 0 {
		worker, ok := p.placer.Pick(p.now, candidates)
		if !ok {
			break
		}
		p.ask(p.peers[worker], p.waiting[0])
		p.waiting = p.waiting[1:]
	}
	if len(p.waiting) > 0 && !p.retrying {
		p.retrying = true
		p.after(placement.RetryEvery, func() {
			p.retrying = false
			p.place()
		})
	}
}

func (p *loadPeer) ask(w *loadPeer, t simTask) {
	p.send(p.id, w.id, &p.requests, func() {
		reserved := p.used[w.id] < p.slots
		if reserved {
			p.begin(t, w.id, func() { p.onTaskEnd(w) })
			w.announce()
		}
		level := w.level()
		p.send(w.id, p.id, &p.requests, func() {
			p.placer.Answered(p.now, w.id, level)
			if !reserved {
				p.waiting = slices.Insert(p.waiting, 0, t)
			}
			p.place()
		})
	})
}

// onTaskEnd is not counted: under any scheduler, a submitter hears of its task's end.
func (p *loadPeer) onTaskEnd(w *loadPeer) {
	w.announce()
	level := w.level()
	p.send(w.id, p.id, new(int), func() {
		p.placer.Heard(p.now, w.id, level)
		p.place()
	})
}
