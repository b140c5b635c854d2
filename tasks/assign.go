package tasks

import (
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/tasks/placement"
	pb "example.com/kith/tasks/taskpb"
)

func (k *scheduler) dispatch() {
	var retry <-chan time.Time
	for {
		select {
		case <-k.changed:
		case <-retry:
		case <-k.ctx.Done():
			return
		}
		retry = nil
		if k.assign() {
			retry = time.After(placement.RetryEvery)
		}
	}
}

// assign starts the jobs for which a worker has made an offer or seems to have room, and
// queues at the workers for the rest. It reports whether anything is left waiting.
// Its cost does not grow with the backlogs.
func (k *scheduler) assign() (waiting bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	view := &loadView{scheduler: k}
	for key, q := range k.queues {
		q.pools = slices.DeleteFunc(q.pools, func(p *pool) bool { return p.jobs == 0 })
		view.placeAll(q)
		k.renewWants(q, view.demand(q))
		waiting = waiting || len(q.wants) > 0 || slices.ContainsFunc(q.pools, func(p *pool) bool { return p.backlog.Len() > 0 })
		if len(q.pools)+len(q.wants) == 0 {
			delete(k.queues, key)
		}
	}
	return waiting
}

// placeAll lets a queue's pools take turns until none can place a job.
func (s *loadView) placeAll(q *queue) {
	for placed := true; placed; {
		var served, passed []*pool
		for _, p := range q.pools {
			if s.placeOne(q, p) {
				served = append(served, p)
			} else {
				passed = append(passed, p)
			}
		}
		q.pools, placed = append(passed, served...), len(served) > 0
	}
}

// placeOne takes the first job that can be placed out of a pool's backlog.
func (s *loadView) placeOne(q *queue, p *pool) (placed bool) {
	for j := range p.backlog.All() {
		if p.onlyOn != "" && s.peers.missing(p.onlyOn) {
			s.track(j, &pb.Run{Worker: []byte(p.onlyOn)}, func() { s.abandon(j) })
			return true
		}
		all := s.candidatesOf(p)
		allowed := j.allowedFor(all)
		unrestricted := len(allowed) == len(all)
		if worker, offer, ok := s.pick(q, allowed); ok {
			p.backlog.Served(j)
			r := &pb.Run{Token: rand.Text(), Worker: []byte(worker)}
			s.track(j, r, func() { s.start(j, r, offer) })
			return true
		}
		if unrestricted { // so no job behind it can be placed either
			break
		}
	}
	return false
}

// pick uses up an offer or, with an offer of 0, names a worker to ask.
func (s *loadView) pick(q *queue, allowed []candidate) (worker peer.ID, offer uint64, ok bool) {
	for _, c := range allowed {
		if w := q.wants[c.ID]; w != nil && len(w.offers) > 0 {
			offer, w.offers = w.offers[0], w.offers[1:]
			return c.ID, offer, true
		}
	}
	worker, ok = s.placer.Pick(s.now(), slices.DeleteFunc(allowed, func(c candidate) bool { return q.isQueuedAt(c.ID) }))
	return worker, 0, ok
}

// minQueuedAt is at how many workers a backlog of fewer jobs queues.
const minQueuedAt = 32

// demand returns how many runs to queue for at each worker.
func (s *loadView) demand(q *queue) map[peer.ID]int {
	counts := map[peer.ID]int{}
	for _, p := range q.pools {
		left := p.backlog.Len()
		for j := range p.backlog.All() {
			all := s.candidatesOf(p)
			allowed := j.allowedFor(all)
			if len(allowed) == len(all) {
				s.share(q, counts, left, allowed)
				break
			}
			s.share(q, counts, 1, allowed)
			left--
		}
	}
	return counts
}

// share spreads some jobs evenly over workers. Those that do not divide are wanted of the
// full workers only: one with room is being asked already, and its answer may settle them.
func (s *loadView) share(q *queue, counts map[peer.ID]int, jobs int, workers []candidate) {
	extra := 0
	for _, c := range workers {
		counts[c.ID] += jobs / len(workers)
		full := q.isQueuedAt(c.ID) || s.placer.IsFull(s.now(), c)
		if full && jobs%len(workers) > 0 && extra < max(jobs, minQueuedAt) {
			counts[c.ID]++
			extra++
		}
	}
}

// start asks a worker to run a job. If the answer is lost and the worker claims the
// task all the same, the next start fails, and updateJob finds the run.
func (k *scheduler) start(j *job, r *pb.Run, offer uint64) {
	worker := peer.ID(r.Worker)
	start := &pb.Start{Id: j.id, Command: j.pool.command, Submitter: submitterOf(j.pool.submitter), Offer: offer}
	res, err := k.peers.call(k.ctx, worker, answerTime, &pb.Request{Token: r.Token, Body: &pb.Request_Start{Start: start}})
	runsIt := errors.Is(err, api.ErrCondition)
	level := placement.Full // for this job, whatever its group
	if res.GetRunning() {
		level = placement.Level(res.Level)
	}
	k.mu.Lock()
	switch {
	case err != nil && !runsIt:
		k.placer.Silent(k.now(), worker)
	case offer == 0:
		k.placer.Answered(k.now(), worker, level)
	}
	if offer != 0 && !res.GetRunning() {
		k.holdOff(j.pool, worker)
	}
	k.mu.Unlock()
	run.Wake(k.changed)
	switch {
	case runsIt:
		run.Sleep(k.ctx, retryEvery) // for the run to enter itself in the record
		k.updateJob(j, func(record) {})
	case err != nil:
		k.peers.monitor.Check(worker)
	case res.Running:
		r.LostAfterMs = res.LostAfterMs
		k.watch(j, r)
	}
}
