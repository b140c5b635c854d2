package tasks

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/tasks/placement"
	pb "example.com/kith/tasks/taskpb"
)

const (
	// lostAfter is how long a worker may fail to answer while the monitor does not call it dead.
	lostAfter = 10 * time.Second
	// onlyWorkerWait is how long a task that cannot move waits for its peer, dead or not.
	onlyWorkerWait = 15 * time.Second
)

// runEnd is how the watching of a run ended.
type runEnd int

const (
	runOver   runEnd = iota // its worker says so
	runDied                 // the same, after its worker had been dead
	runSilent               // its worker is out of reach, and it may be going on
)

// watch waits until a run is over or its worker is lost, and then removes it from the record.
func (k *scheduler) watch(j *job, r *pb.Run) {
	end := k.awaitEnd(j, r)
	after := k.updateJob(j, func(rec record) {
		switch {
		case end != runOver && j.pool.onlyOn != "" && rec.wants(r.Token):
			k.failForItsPeer(rec)
		case end == runSilent:
			rec.markAbsent(r.Token, time.Now())
		default:
			rec.lose(r.Token, time.Now())
		}
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	j.noteEnd(peer.ID(r.Worker), end, after)
}

// noteEnd needs scheduler.mu. It holds a run against its worker if the record has a loss to show
// for it, which a failure, a claim that was taken back and a drain do not leave.
func (j *job) noteEnd(worker peer.ID, end runEnd, after record) {
	lost := after.GetLosses() > j.losses
	j.losses = min(j.losses+1, after.GetLosses())
	if lost && end != runSilent {
		j.givenUp[worker]++
	}
}

func (k *scheduler) awaitEnd(j *job, r *pb.Run) runEnd {
	const limit = holdTime + answerTime
	worker, patience := peer.ID(r.Worker), time.Duration(r.LostAfterMs)*time.Millisecond
	if j.pool.onlyOn != "" {
		patience = max(patience, onlyWorkerWait)
	}
	for silent, wasCutOff, end := time.Duration(0), false, runOver; k.ctx.Err() == nil; {
		asked := time.Now()
		res, err := k.peers.call(k.ctx, worker, limit, &pb.Request{Token: r.Token, Body: &pb.Request_Await{}})
		if err == nil && res.Running {
			silent, wasCutOff, end = 0, false, runOver
			continue
		}
		if err == nil {
			k.mu.Lock()
			k.placer.Heard(k.now(), worker, placement.Level(res.Level))
			k.mu.Unlock()
			run.Wake(k.changed)
			return end
		}
		pause := retryEvery
		if silent > lostAfter {
			pause = holdTime
		}
		// A call that overran its limit shows that this peer was held up, not the worker.
		silent += min(time.Since(asked), limit) + pause
		dead := k.peers.departed(worker)
		if dead {
			end = runDied
		}
		if k.isDropped(j) {
			break
		}
		if silent > max(lostAfter, patience) || !wasCutOff && (dead && silent > patience || k.peers.hasLeft(worker)) {
			if wasCutOff || !k.waitedForQuorum(j) {
				k.log.Info("a task has lost its worker", "task", j.id, "worker", worker, "error", err)
				break
			}
			silent, wasCutOff = 0, true
		}
		k.peers.monitor.Check(worker)
		run.Sleep(k.ctx, pause)
	}
	return runSilent
}

func (k *scheduler) isDropped(j *job) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return j.dropped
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

// awaitReturn looks out for the worker of an absent run, so that the run is watched again if it
// comes back. Meanwhile the job seeks another worker. Nothing is sent to one that is dead.
func (k *scheduler) awaitReturn(j *job, absent *pb.Run) {
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(j.awaited, absent.Token)
	}()
	worker := peer.ID(absent.Worker)
	for run.Sleep(k.ctx, 2*retryEvery) && !k.isDropped(j) {
		if k.peers.missing(worker) {
			continue
		}
		res, err := k.peers.call(k.ctx, worker, answerTime, &pb.Request{Token: absent.Token, Body: &pb.Request_Recheck{}})
		if err != nil {
			continue
		}
		r := k.updateJob(j, func(r record) {
			if !res.Running {
				r.forgetAbsent(absent.Token)
			}
		})
		if !slices.ContainsFunc(r.absent(), hasToken(absent.Token)) {
			return
		}
	}
}

// abandon fails a task whose only possible worker has gone. That has a while to come back,
// unless it has given up a run of the task, as it does when it is stopped.
func (k *scheduler) abandon(j *job) {
	worker := j.pool.onlyOn
	k.mu.Lock()
	hasRun := j.givenUp[worker] > 0
	k.mu.Unlock()
	wasCutOff := k.waitedForQuorum(j)
	for range onlyWorkerWait / retryEvery {
		if !wasCutOff && (hasRun || k.peers.hasLeft(worker)) {
			break
		}
		if !run.Sleep(k.ctx, retryEvery) || !k.peers.missing(worker) {
			return
		}
	}
	if !k.waitedForQuorum(j) {
		k.updateJob(j, k.failForItsPeer)
	}
}

func (k *scheduler) failForItsPeer(r record) {
	if r.ended() {
		return
	}
	for _, listed := range slices.Clone(r.Runs) {
		r.lose(listed.Token, time.Now())
	}
	m, _ := k.peers.monitor.Member(peer.ID(r.OnlyOn))
	r.end(kithv1.TaskState_TASK_STATE_FAILED, 1, "the peer that it was meant for has died or left", time.Now())
	r.Task.Workers = []string{m.Name}
}
