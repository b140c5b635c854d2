package sim

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/api"
)

// PlacementOptions describes tasks that arrive at random peers and random times.
type PlacementOptions struct {
	Network
	Slots int
	// Utilisation is the share of all slots that the tasks keep in use.
	Utilisation float64
	// TaskTime is the mean of the tasks' lengths, which are exponential.
	TaskTime time.Duration
	Tasks    int
	Progress Progress
}

// PlacementResult describes one scheduler. All get the same tasks.
type PlacementResult struct {
	Scheduler string `json:"scheduler"`
	// A response takes from a task's arrival to its end.
	MeanResponseSeconds float64 `json:"mean_response_seconds"`
	P99WaitSeconds      float64 `json:"p99_wait_seconds"`
	// Ratio is the mean response, as a multiple of the omniscient scheduler's.
	Ratio float64 `json:"ratio"`
	// Requests counts, for each task, the messages that ask workers and their answers.
	// Announcements counts those that tell neighbours of changes of group.
	Requests      float64 `json:"request_messages_per_task"`
	Announcements float64 `json:"announcement_messages_per_task"`
}

const maxPlacementPeers, maxPlacementTasks = 2000, 1_000_000

type simTask struct {
	at              int
	arrival, length time.Duration
}

// workerPool is the workers under one scheduler, and what is measured of them.
type workerPool struct {
	*engine
	topo  *topology
	slots int
	used  []int

	waits                   []time.Duration
	response                time.Duration
	requests, announcements int
}

// begin runs a task in a free slot, and calls freed after it.
func (f *workerPool) begin(t simTask, worker int, freed func()) {
	f.used[worker]++
	f.waits, f.response = append(f.waits, f.now-t.arrival), f.response+f.now-t.arrival+t.length
	f.after(t.length, func() {
		f.used[worker]--
		freed()
	})
}

func (f *workerPool) send(from, to int, count *int, receive func()) {
	if from == to {
		f.after(0, receive)
		return
	}
	*count++
	f.after(f.topo.delay(from, to), receive)
}

func (o PlacementOptions) checkLoad() error {
	switch {
	case o.Peers > maxPlacementPeers:
		return api.Errorf(api.ErrInvalid, "cannot place tasks on %d peers; give 2 to %d", o.Peers, maxPlacementPeers)
	case o.Slots < 1 || o.Slots > 256:
		return api.Errorf(api.ErrInvalid, "a peer cannot have %d slots; give 1 to 256", o.Slots)
	case !(o.Utilisation >= 0.01 && o.Utilisation <= 0.99):
		return api.Errorf(api.ErrInvalid, "the utilisation is %v; give a share from 0.01 to 0.99", o.Utilisation)
	case o.TaskTime < 10*time.Millisecond || o.TaskTime > time.Minute:
		return api.Errorf(api.ErrInvalid, "the task time is %v; give 10ms to 1m", o.TaskTime)
	case o.Tasks < 1 || o.Tasks > maxPlacementTasks:
		return api.Errorf(api.ErrInvalid, "cannot simulate %d tasks; give 1 to %d", o.Tasks, maxPlacementTasks)
	}
	return o.check()
}

// Placement compares load groups with other schedulers. The first result is the
// omniscient one's.
func Placement(ctx context.Context, o PlacementOptions) (results []PlacementResult, err error) {
	if err := o.checkLoad(); err != nil {
		return nil, err
	}
	for _, scheduler := range []struct {
		name  string
		build func(*workerPool) (submit func(simTask))
	}{{"omniscient", omniscient}, {"load-groups", loadGroups}, {"two-choice", twoChoice}, {"random", randomChoice}} {
		e := newEngine(o.Seed)
		f := &workerPool{engine: e, topo: newTopology(o.Network, e.fork()), slots: o.Slots, used: make([]int, o.Peers)}
		f.offer(o, e.fork(), scheduler.build(f))
		for len(f.waits) < o.Tasks && ctx.Err() == nil {
			o.Progress.report(scheduler.name, float64(len(f.waits))/float64(o.Tasks))
			e.run(o.TaskTime)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		slices.Sort(f.waits)
		tasks := float64(o.Tasks)
		results = append(results, PlacementResult{
			Scheduler: scheduler.name, MeanResponseSeconds: f.response.Seconds() / tasks, P99WaitSeconds: f.waits[o.Tasks*99/100].Seconds(),
			Requests: float64(f.requests) / tasks, Announcements: float64(f.announcements) / tasks,
		})
		last := &results[len(results)-1]
		last.Ratio = last.MeanResponseSeconds / results[0].MeanResponseSeconds
	}
	return results, nil
}

// offer submits tasks as a Poisson process.
func (f *workerPool) offer(o PlacementOptions, rng *rand.Rand, submit func(simTask)) {
	gap, left := float64(o.TaskTime)/(o.Utilisation*float64(o.Peers*o.Slots)), o.Tasks
	var arrive func()
	arrive = func() {
		submit(simTask{rng.IntN(o.Peers), f.now, time.Duration(rng.ExpFloat64() * float64(o.TaskTime))})
		left--
		if left > 0 {
			f.after(time.Duration(rng.ExpFloat64()*gap), arrive)
		}
	}
	f.after(0, arrive)
}

// omniscient has one queue for all, knows every load, and takes no time to act: no
// slot is ever free while a task waits.
func omniscient(f *workerPool) func(simTask) {
	var queue []simTask
	var serve func()
	serve = func() {
		if worker := slices.Index(f.used, slices.Min(f.used)); len(queue) > 0 && f.used[worker] < f.slots {
			f.begin(queue[0], worker, serve)
			queue = queue[1:]
		}
	}
	return func(t simTask) {
		queue = append(queue, t)
		serve()
	}
}

// workerQueues is for the schedulers that bind a task to a worker when it arrives.
type workerQueues struct {
	*workerPool
	queues [][]simTask
}

func newWorkerQueues(f *workerPool) workerQueues {
	return workerQueues{f, make([][]simTask, len(f.used))}
}

func (q workerQueues) assign(t simTask, worker int) {
	q.send(t.at, worker, &q.requests, func() {
		q.queues[worker] = append(q.queues[worker], t)
		q.serve(worker)
		q.send(worker, t.at, &q.requests, func() {})
	})
}

func (q workerQueues) serve(worker int) {
	if queue := q.queues[worker]; len(queue) > 0 && q.used[worker] < q.slots {
		q.queues[worker] = queue[1:]
		q.begin(queue[0], worker, func() { q.serve(worker) })
	}
}

func randomChoice(f *workerPool) func(simTask) {
	q := newWorkerQueues(f)
	return func(t simTask) { q.assign(t, f.rng.IntN(len(f.used))) }
}

// twoChoice probes two random workers, and takes the one with fewer tasks.
func twoChoice(f *workerPool) func(simTask) {
	q, n := newWorkerQueues(f), len(f.used)
	return func(t simTask) {
		first, best, least, answers := f.rng.IntN(n), 0, 0, 0
		for _, worker := range []int{first, (first + 1 + f.rng.IntN(n-1)) % n} {
			f.send(t.at, worker, &f.requests, func() {
				load := f.used[worker] + len(q.queues[worker])
				f.send(worker, t.at, &f.requests, func() {
					answers++
					if answers == 1 || load < least {
						best, least = worker, load
					}
					if answers == 2 {
						q.assign(t, best)
					}
				})
			})
		}
	}
}
