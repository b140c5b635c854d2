package tasks

import (
	"context"
	"errors"
	"log/slog"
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

// scheduler finds workers for some tasks, and watches them. This file keeps its jobs in
// line with their records, assign.go places them, and watch.go follows their runs.
type scheduler struct {
	ctx        context.Context
	running    *run.Group
	store      store
	peers      *peers
	operations *operations
	log        *slog.Logger
	topicPeers func(topic string) []peer.ID
	ownLevel   func() (level placement.Level, inUse bool)
	mark       *schedulerMark

	began   time.Time
	changed chan struct{} // a job may be placed
	resync  chan struct{} // the jobs may differ from the stored tasks

	mu     sync.Mutex
	placer *placement.Placer[peer.ID]
	jobs   map[string]*job
	queues map[queueKey]*queue
}

// job is a task that has not ended. scheduler.mu guards what changes.
type job struct {
	id      string
	owner   string
	threads int
	// copyOf names the kept task that it is a copy of, if any.
	copyOf string
	pool   *pool

	// watched has the worker of each run that a goroutine starts or watches, by token.
	watched map[string]peer.ID
	// awaited has the tokens of the absent runs whose return a goroutine looks out for.
	awaited map[string]bool
	// givenUp counts the runs that each worker has resigned, or lost in a restart.
	givenUp map[peer.ID]int
	// losses is how many of the record's are accounted for.
	losses   uint32
	failedOn [][]byte
	// due is when it was last free to be placed, or will be after a pause.
	due     time.Time
	dropped bool
}

func batchOf(id string) string { return id[:min(len(id), idLength)] }

func (j *job) lacksRuns() bool { return !j.dropped && len(j.watched) < j.threads }

func (j *job) isAt(worker peer.ID) bool {
	for _, at := range j.watched {
		if at == worker {
			return true
		}
	}
	return false
}

func (k *scheduler) now() time.Duration { return time.Since(k.began) }

// Waiting returns how many tasks this peer is seeking workers for.
func (s *Service) Waiting() (count int) {
	s.scheduler.mu.Lock()
	defer s.scheduler.mu.Unlock()
	for _, q := range s.scheduler.queues {
		for _, p := range q.pools {
			count += p.backlog.Len()
		}
	}
	return count
}

// add takes on a task. holders, if known, are the peers that can run it.
func (k *scheduler) add(r record, holders []peer.ID) {
	k.mark.set()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.jobs[r.Task.Id] != nil || r.ended() {
		return
	}
	j := &job{
		id: r.Task.Id, owner: r.Owner, threads: r.threads(), pool: k.poolFor(r, holders),
		watched: map[string]peer.ID{}, awaited: map[string]bool{}, givenUp: map[peer.ID]int{}, losses: r.Losses,
	}
	if r.Task.Kept {
		j.copyOf = r.Task.Standing
	}
	k.jobs[j.id] = j
	j.pool.enter(j)
	k.follow(j, r)
	k.requeue(j, r.Task.Runs > 0)
}

// follow needs k.mu. It brings a job in line with its record.
func (k *scheduler) follow(j *job, r record) {
	for _, listed := range r.Runs {
		k.track(j, listed, func() { k.watch(j, listed) })
	}
	for _, absent := range r.absent() {
		if !j.awaited[absent.Token] {
			j.awaited[absent.Token] = true
			k.running.Go(func() { k.awaitReturn(j, absent) })
		}
	}
	j.failedOn, j.due, j.losses = r.FailedOn, r.notBefore(time.Now()), min(j.losses, r.Losses)
}

// requeue needs k.mu. It puts a job in its backlog or takes it out, as its runs demand.
func (k *scheduler) requeue(j *job, again bool) {
	pause := time.Until(j.due)
	if j.lacksRuns() && pause <= 0 {
		j.pool.backlog.Add(j, batchOf(j.id), again)
		run.Wake(k.changed)
		return
	}
	j.pool.backlog.Remove(j)
	if j.lacksRuns() {
		time.AfterFunc(pause, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.requeue(j, true)
		})
	}
}

// track needs k.mu. It counts a run towards its job until do returns.
func (k *scheduler) track(j *job, r *pb.Run, do func()) {
	if _, watched := j.watched[r.Token]; watched {
		return
	}
	j.watched[r.Token] = peer.ID(r.Worker)
	if !j.lacksRuns() {
		j.pool.backlog.Remove(j)
	}
	k.running.Go(func() {
		do()
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(j.watched, r.Token)
		k.requeue(j, true)
	})
}

// updateJob changes a job's record, and brings the job in line with it. It returns the record.
func (k *scheduler) updateJob(j *job, change func(record)) (r record) {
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
	if err != nil || r.ended() {
		k.drop(j)
	} else if !j.dropped {
		k.follow(j, r)
	}
	return r
}

// drop needs k.mu.
func (k *scheduler) drop(j *job) {
	if !j.dropped {
		j.dropped = true
		delete(k.jobs, j.id)
		j.pool.leave(j)
		run.Wake(k.changed)
	}
}
