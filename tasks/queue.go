package tasks

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	pb "example.com/kith/tasks/taskpb"
)

// wantAgainAfter is how long a worker that did not take a want is only asked when it seems to have room.
const wantAgainAfter = 3 * time.Second

type queueKey struct {
	command   string
	submitter discovery.Caller
}

// queue is one submitter's jobs of one command, which have one turn at each worker. They stay
// here until a worker makes an offer, so none waits at a worker while another has room.
// scheduler.mu guards it.
type queue struct {
	queueKey
	pools []*pool // the next to be served first
	wants map[peer.ID]*want
}

// want is a queue's dealings with one worker.
type want struct {
	asking bool
	// queued says that the worker may be keeping a turn for the queue.
	queued           bool
	offers, declined []uint64
	notBefore        time.Time
}

// queueFor needs k.mu.
func (k *scheduler) queueFor(key queueKey) *queue {
	if k.queues[key] == nil {
		k.queues[key] = &queue{queueKey: key, wants: map[peer.ID]*want{}}
	}
	return k.queues[key]
}

func (q *queue) isQueuedAt(worker peer.ID) bool {
	return q.wants[worker] != nil && q.wants[worker].queued
}

// renewWants needs k.mu. It tells each worker that has answered how many runs are wanted of
// it now, and hands back the offers that no job has taken.
func (k *scheduler) renewWants(q *queue, demand map[peer.ID]int) {
	for worker, count := range demand {
		if count > 0 && q.wants[worker] == nil {
			q.wants[worker] = &want{}
		}
	}
	for worker, w := range q.wants {
		count := demand[worker]
		w.offers, w.declined = nil, append(w.declined, w.offers...)
		switch {
		case w.asking || time.Now().Before(w.notBefore):
		case count == 0 && !w.queued:
			delete(q.wants, worker)
		default:
			req := &pb.Want{Command: q.command, Submitter: submitterOf(q.submitter), Count: uint32(count), Declined: w.declined}
			w.asking, w.queued, w.declined = true, count > 0, nil
			k.running.Go(func() { k.ask(worker, w, req) })
		}
	}
}

func (k *scheduler) ask(worker peer.ID, w *want, req *pb.Want) {
	res, err := k.peers.call(k.ctx, worker, holdTime+answerTime, &pb.Request{Body: &pb.Request_Want{Want: req}})
	k.mu.Lock()
	defer k.mu.Unlock()
	w.asking, w.offers = false, res.GetOffers()
	if err != nil {
		w.queued, w.notBefore = false, time.Now().Add(wantAgainAfter)
	}
	run.Wake(k.changed)
}

// holdOff needs k.mu. It pauses the wants at a worker that could not honour its own offer,
// as when it is short of file descriptors.
func (k *scheduler) holdOff(p *pool, worker peer.ID) {
	if q := k.queues[queueKey{p.command, p.submitter}]; q != nil && q.wants[worker] != nil {
		q.wants[worker].notBefore = time.Now().Add(retryEvery)
	}
}
