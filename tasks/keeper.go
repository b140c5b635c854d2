package tasks

import (
	"crypto/rand"
	"errors"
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

// keeper finds workers for some tasks, first come first served, and watches them.
type keeper struct {
	*Service
	began   time.Time
	changed bell // a job may be placed
	doubt   bell // the jobs may differ from the stored tasks

	mu     sync.Mutex
	placer *placement.Placer[peer.ID]
	jobs   map[string]*job
	queue  []*job // the jobs by age, and some that have just been dropped
	pools  map[poolKey]*pool
}

// job is a task that has not ended.
type job struct {
	id      string
	threads int
	pool    *pool
	onlyOn  peer.ID
	since   time.Time
	// attended has the worker of each run that a goroutine watches, by token.
	attended map[string]peer.ID
	// unseen holds the runs in the record that are yet to be attended.
	unseen []*pb.Run
	// givenUp counts the runs that each worker has ended while the task went on.
	givenUp map[peer.ID]int
	dropped bool
}

func (k *keeper) now() time.Duration { return time.Since(k.began) }

// keep takes on a task. holders, if known, are the peers that list its command.
func (k *keeper) keep(r record, holders []peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.jobs[r.Task.Id] != nil || r.ended() {
		return
	}
	j := &job{
		id: r.Task.Id, threads: r.threads(), pool: k.poolFor(r.Task.Spec, holders), onlyOn: peer.ID(r.OnlyOn),
		since: time.Now(), attended: map[string]peer.ID{}, unseen: r.Runs, givenUp: map[peer.ID]int{},
	}
	k.jobs[j.id], k.queue = j, append(k.queue, j)
	k.changed.ring()
}

func (k *keeper) dispatch() {
	var retry <-chan time.Time
	for {
		select {
		case <-k.changed:
		case <-retry:
		case <-k.ctx.Done():
			return
		}
		if retry = nil; k.place() {
			retry = time.After(placement.RetryEvery)
		}
	}
}

// place asks for a slot wherever one is wanted and seems free. It reports whether
// any job is left wanting.
func (k *keeper) place() (wanting bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.queue = slices.DeleteFunc(k.queue, func(j *job) bool { return j.dropped })
	if len(k.queue) == 0 {
		k.pools = nil
	}
	look := &survey{keeper: k}
	for _, j := range k.queue {
		for _, run := range j.unseen {
			k.attend(j, run.Token, peer.ID(run.Worker), k.watch)
		}
		if j.unseen = nil; len(j.attended) == 0 && j.onlyOn != "" && k.gone(j) {
			k.attend(j, "", j.onlyOn, k.abandon)
		}
		for len(j.attended) < j.threads {
			worker, ok := look.pick(j)
			if !ok {
				wanting = true
				break
			}
			k.attend(j, rand.Text(), worker, k.start)
		}
	}
	return wanting
}

// gone reports whether the only peer that may run a job has departed. One that
// the monitor has never heard of gets time to be heard of.
func (k *keeper) gone(j *job) bool {
	_, known := k.cfg.Monitor.Member(j.onlyOn)
	return k.departed(j.onlyOn) || !known && time.Since(j.since) > lostAfter
}

// attend needs k.mu. It counts a run towards its job until do returns.
func (k *keeper) attend(j *job, token string, worker peer.ID, do func(j *job, token string, worker peer.ID)) {
	if _, attended := j.attended[token]; attended {
		return
	}
	j.attended[token] = worker
	k.running.Go(func() {
		do(j, token, worker)
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(j.attended, token)
		k.changed.ring()
	})
}

func (j *job) isAt(worker peer.ID) bool {
	return slices.Contains(slices.Collect(maps.Values(j.attended)), worker)
}

// start asks a worker for a slot. If the answer is lost and the worker claims the
// task all the same, the next claim fails, and settle finds the run.
func (k *keeper) start(j *job, token string, worker peer.ID) {
	res, err := k.call(k.ctx, worker, answerTime, &pb.Request{Token: token, Body: &pb.Request_Start{Start: &pb.Start{Id: j.id, Command: j.pool.command}}})
	k.mu.Lock()
	if err != nil {
		k.placer.Silent(k.now(), worker)
	} else {
		k.placer.Answered(k.now(), worker, placement.Level(res.Level))
	}
	k.mu.Unlock()
	k.changed.ring()
	if err != nil {
		k.cfg.Monitor.Check(worker)
	} else if res.Running {
		k.watch(j, token, worker)
	}
}

// watch waits until a run is over or its worker is lost, and then strikes it off.
func (k *keeper) watch(j *job, token string, worker peer.ID) {
	const limit = holdTime + answerTime
	for silent, wasCutOff := time.Duration(0), false; k.ctx.Err() == nil; {
		asked := time.Now()
		res, err := k.call(k.ctx, worker, limit, &pb.Request{Token: token, Body: &pb.Request_Await{}})
		if err == nil && res.Running {
			silent, wasCutOff = 0, false
			continue
		}
		if err == nil {
			k.mu.Lock()
			k.placer.Heard(k.now(), worker, placement.Level(res.Level))
			j.givenUp[worker]++
			k.mu.Unlock()
			k.changed.ring()
			break
		}
		// A call that overran its limit shows that this peer was held up, not the worker.
		silent += min(time.Since(asked), limit) + retryEvery
		if silent > lostAfter || !wasCutOff && k.departed(worker) {
			if wasCutOff || !k.waitedForQuorum(j) {
				k.cfg.Logger.Info("a task has lost its worker", "task", j.id, "worker", worker, "error", err)
				break
			}
			silent, wasCutOff = 0, true
		}
		k.cfg.Monitor.Check(worker)
		run.Sleep(k.ctx, retryEvery)
	}
	k.settle(j, func(r record) { r.lose(token, time.Now()) })
}

// waitedForQuorum returns once there is a quorum. If that took long, this peer may
// have been the one that was cut off, and what it thought of a worker is void.
func (k *keeper) waitedForQuorum(j *job) bool {
	began := time.Now()
	_ = persist(k.ctx, func() error { // settle meets any lasting error again
		_, err := k.store.read(k.ctx, j.id)
		return err
	})
	return time.Since(began) > answerTime/2
}

// abandon fails a task whose only possible worker has gone.
func (k *keeper) abandon(j *job, _ string, worker peer.ID) {
	if k.waitedForQuorum(j) && (!run.Sleep(k.ctx, lostAfter) || !k.gone(j)) {
		return
	}
	m, _ := k.cfg.Monitor.Member(worker)
	k.settle(j, func(r record) {
		if !r.ended() {
			r.end(kithv1.TaskState_TASK_STATE_FAILED, 1, "the peer that it was meant for has died or left", time.Now())
			r.Task.Workers = []string{m.Name}
		}
	})
}

// settle changes a job's record, and brings the job in line with it.
func (k *keeper) settle(j *job, change func(record)) {
	var r record
	var bar replication.Object
	err := persist(k.ctx, func() (err error) {
		if r, err = k.store.read(k.ctx, j.id); err != nil || r.Task.State == kithv1.TaskState_TASK_STATE_SUCCEEDED {
			return err
		}
		if bar, err = k.cfg.Groups.Read(k.ctx, barKey(j.id)); err != nil || r.ended() {
			return err
		}
		_, r, err = k.giveUp(k.ctx, j.id, func(r record) {
			if bar.Version != 0 {
				r.cancel()
			}
			change(r)
		})
		return err
	})
	if err != nil && !errors.Is(err, api.ErrNotFound) && k.ctx.Err() == nil {
		k.cfg.Logger.Warn("cannot update a task", "task", j.id, "error", err)
		k.doubt.ring()
	}
	if bar.Version != 0 {
		k.forgetBatch(j.id)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if j.unseen = r.GetRuns(); err != nil || r.ended() {
		k.drop(j)
	}
}

// drop needs k.mu.
func (k *keeper) drop(j *job) {
	if !j.dropped {
		j.dropped = true
		delete(k.jobs, j.id)
	}
}
