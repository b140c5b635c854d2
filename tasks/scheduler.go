package tasks

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	"example.com/kith/tasks/placement"
	pb "example.com/kith/tasks/taskpb"
)

// lostAfter is how long a worker may fail to answer while the monitor does not
// call it dead.
const lostAfter = 10 * time.Second

// scheduler finds workers for some tasks, first come first served, and watches them.
type scheduler struct {
	ctx        context.Context
	running    *run.Group
	store      store
	peers      *peers
	operations *operations
	log        *slog.Logger
	topicPeers func(topic string) []peer.ID
	ownLevel   func() (level placement.Level, inUse bool)

	began   time.Time
	changed chan struct{} // a job may be placed
	resync  chan struct{} // the jobs may differ from the stored tasks

	mu     sync.Mutex
	placer *placement.Placer[peer.ID]
	jobs   map[string]*job
	queue  []*job // the jobs by age, and some that have just been dropped
	pools  map[poolKey]*pool
}

// job is a task that has not ended.
type job struct {
	id      string
	owner   string
	threads int
	pool    *pool
	onlyOn  peer.ID
	since   time.Time
	// watched has the worker of each run that a goroutine watches, by token.
	watched map[string]peer.ID
	// unwatched holds the runs in the record that are yet to be watched.
	unwatched []*pb.Run
	// givenUp counts the runs that each worker has ended while the task went on.
	givenUp map[peer.ID]int
	dropped bool
}

func (k *scheduler) now() time.Duration { return time.Since(k.began) }

// add takes on a task. holders, if known, are the peers that list its command.
func (k *scheduler) add(r record, holders []peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.jobs[r.Task.Id] != nil || r.ended() {
		return
	}
	j := &job{
		id: r.Task.Id, owner: r.Owner, threads: r.threads(), pool: k.poolFor(r, holders), onlyOn: peer.ID(r.OnlyOn),
		since: time.Now(), watched: map[string]peer.ID{}, unwatched: r.Runs, givenUp: map[peer.ID]int{},
	}
	k.jobs[j.id], k.queue = j, append(k.queue, j)
	run.Wake(k.changed)
}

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

// assign asks for a slot wherever one is wanted and seems free. It reports whether
// any job is left wanting.
func (k *scheduler) assign() (wanting bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.queue = slices.DeleteFunc(k.queue, func(j *job) bool { return j.dropped })
	if len(k.queue) == 0 {
		k.pools = nil
	}
	view := &loadView{scheduler: k}
	for _, j := range k.queue {
		for _, run := range j.unwatched {
			k.track(j, run.Token, peer.ID(run.Worker), k.watch)
		}
		j.unwatched = nil
		if len(j.watched) == 0 && j.onlyOn != "" && k.targetGone(j) {
			k.track(j, "", j.onlyOn, k.abandon)
		}
		for len(j.watched) < j.threads {
			worker, ok := view.pick(j)
			if !ok {
				wanting = true
				break
			}
			k.track(j, rand.Text(), worker, k.start)
		}
	}
	return wanting
}

// targetGone reports whether the only peer that may run a job has departed. One that
// the monitor has never heard of gets time to be heard of.
func (k *scheduler) targetGone(j *job) bool {
	_, known := k.peers.monitor.Member(j.onlyOn)
	return k.peers.departed(j.onlyOn) || !known && time.Since(j.since) > lostAfter
}

// track needs k.mu. It counts a run towards its job until do returns.
func (k *scheduler) track(j *job, token string, worker peer.ID, do func(j *job, token string, worker peer.ID)) {
	if _, watched := j.watched[token]; watched {
		return
	}
	j.watched[token] = worker
	k.running.Go(func() {
		do(j, token, worker)
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(j.watched, token)
		run.Wake(k.changed)
	})
}

func (j *job) isAt(worker peer.ID) bool {
	return slices.Contains(slices.Collect(maps.Values(j.watched)), worker)
}

// start asks a worker for a slot. If the answer is lost and the worker claims the
// task all the same, the next claim fails, and updateJob finds the run.
func (k *scheduler) start(j *job, token string, worker peer.ID) {
	start := &pb.Start{Id: j.id, Command: j.pool.command, Submitter: submitterOf(j.pool.submitter)}
	res, err := k.peers.call(k.ctx, worker, answerTime, &pb.Request{Token: token, Body: &pb.Request_Start{Start: start}})
	k.mu.Lock()
	if err != nil {
		k.placer.Silent(k.now(), worker)
	} else {
		k.placer.Answered(k.now(), worker, placement.Level(res.Level))
	}
	k.mu.Unlock()
	run.Wake(k.changed)
	if err != nil {
		k.peers.monitor.Check(worker)
	} else if res.Running {
		k.watch(j, token, worker)
	}
}

// watch waits until a run is over or its worker is lost, and then removes it from the record.
func (k *scheduler) watch(j *job, token string, worker peer.ID) {
	const limit = holdTime + answerTime
	for silent, wasCutOff := time.Duration(0), false; k.ctx.Err() == nil; {
		asked := time.Now()
		res, err := k.peers.call(k.ctx, worker, limit, &pb.Request{Token: token, Body: &pb.Request_Await{}})
		if err == nil && res.Running {
			silent, wasCutOff = 0, false
			continue
		}
		if err == nil {
			k.mu.Lock()
			k.placer.Heard(k.now(), worker, placement.Level(res.Level))
			j.givenUp[worker]++
			k.mu.Unlock()
			run.Wake(k.changed)
			break
		}
		// A call that overran its limit shows that this peer was held up, not the worker.
		silent += min(time.Since(asked), limit) + retryEvery
		if silent > lostAfter || !wasCutOff && k.peers.departed(worker) {
			if wasCutOff || !k.waitedForQuorum(j) {
				k.log.Info("a task has lost its worker", "task", j.id, "worker", worker, "error", err)
				break
			}
			silent, wasCutOff = 0, true
		}
		k.peers.monitor.Check(worker)
		run.Sleep(k.ctx, retryEvery)
	}
	k.updateJob(j, func(r record) { r.lose(token, time.Now()) })
}

// waitedForQuorum returns once there is a quorum. If that took long, this peer may
// have been the one that was cut off, and its suspicion of a worker means nothing.
func (k *scheduler) waitedForQuorum(j *job) bool {
	began := time.Now()
	_ = retryTransient(k.ctx, func() error { // updateJob meets any lasting error again
		_, err := k.store.read(k.ctx, j.id)
		return err
	})
	return time.Since(began) > answerTime/2
}

// abandon fails a task whose only possible worker has gone.
func (k *scheduler) abandon(j *job, _ string, worker peer.ID) {
	if k.waitedForQuorum(j) && (!run.Sleep(k.ctx, lostAfter) || !k.targetGone(j)) {
		return
	}
	m, _ := k.peers.monitor.Member(worker)
	k.updateJob(j, func(r record) {
		if !r.ended() {
			r.end(kithv1.TaskState_TASK_STATE_FAILED, 1, "the peer that it was meant for has died or left", time.Now())
			r.Task.Workers = []string{m.Name}
		}
	})
}

// updateJob changes a job's record, and brings the job in line with it.
func (k *scheduler) updateJob(j *job, change func(record)) {
	var r record
	var bar replication.Object
	err := retryTransient(k.ctx, func() (err error) {
		r, err = k.store.read(k.ctx, j.id)
		if err != nil || r.Task.State == kithv1.TaskState_TASK_STATE_SUCCEEDED {
			return err
		}
		bar, err = k.store.groups.Read(k.ctx, barKey(j.id))
		if err != nil || r.ended() {
			return err
		}
		_, r, err = k.operations.giveUp(k.ctx, j.id, func(r record) {
			if bar.Version != 0 {
				r.cancel()
			}
			change(r)
		})
		return err
	})
	if err != nil && !errors.Is(err, api.ErrNotFound) && k.ctx.Err() == nil {
		k.log.Warn("cannot update a task", "task", j.id, "error", err)
		run.Wake(k.resync)
	}
	if bar.Version != 0 {
		k.forgetBatch(j.id)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	j.unwatched = r.GetRuns()
	if err != nil || r.ended() {
		k.drop(j)
	}
}

// drop needs k.mu.
func (k *scheduler) drop(j *job) {
	if !j.dropped {
		j.dropped = true
		delete(k.jobs, j.id)
	}
}
