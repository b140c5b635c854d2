package topics

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// One transaction takes this many publications, and ends once it has this much.
	maxBatch, batchBytes = 256, 4 << 20
	maxQueued            = 4096
)

// appender appends this peer's publications to their logs, in batches.
type appender struct {
	groups    Groups
	retention Retention
	ctx       context.Context
	workers   *run.Group

	mu     sync.Mutex
	queues map[string][]*publication // a group is present while drain runs for it
}

// publication waits for its turn to be appended.
type publication struct {
	*pb.Append
	deadline time.Time
	done     chan struct{}
	receipt  *pb.Receipt
	err      error
}

func (ap *appender) onAppend(ctx context.Context, group string, a *pb.Append) (*pb.Response, error) {
	if err := checkAppend(a); err != nil {
		return nil, err
	}
	// Ending before the publisher gives up spares it an unknown outcome.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(time.Until(deadline), timeToAppend(a))*3/4)
	defer cancel()
	last, err := ap.appendHere(ctx, group, a, false)
	return &pb.Response{Last: last}, err
}

// appendHere tries until ctx ends. maybeSent says that an earlier try may have succeeded.
func (ap *appender) appendHere(ctx context.Context, group string, a *pb.Append, maybeSent bool) (last uint64, err error) {
	for {
		receipt, failure := ap.appendOnce(ctx, group, a)
		if receipt.GetRefused() {
			err = ap.retention.errFull(group)
			break
		}
		if failure == nil && !bytes.Equal(receipt.GetFingerprint(), fingerprint(a)) {
			return 0, api.Errorf(api.ErrInvalid, "the request id %q was used for a different message; choose a new id", a.Id)
		} else if failure == nil {
			return receipt.Last, nil
		}
		err, maybeSent = failure, maybeSent || errors.Is(failure, api.ErrUnknown)
		if !errors.Is(err, api.ErrUnavailable) && !errors.Is(err, api.ErrUnknown) || ap.ctx.Err() != nil {
			break
		}
		// The batch may have ended at somebody else's deadline.
		if !run.Sleep(ctx, retryEvery) {
			break
		}
	}
	if maybeSent && !errors.Is(err, api.ErrUnknown) {
		err = api.Errorf(api.ErrUnknown, "the outcome is unknown: %v", err)
	}
	return 0, err
}

func (ap *appender) appendOnce(ctx context.Context, group string, a *pb.Append) (*pb.Receipt, error) {
	p := &publication{Append: a, done: make(chan struct{})}
	p.deadline, _ = ctx.Deadline()
	if err := ap.enqueue(group, p); err != nil {
		return nil, err
	}
	select {
	case <-p.done:
		return p.receipt, p.err
	case <-ctx.Done():
	}
	if ap.withdraw(group, p) {
		return nil, api.Errorf(api.ErrUnavailable, "no quorum of the group %q stored the message in time; check `peer group show %s`", group, group)
	}
	<-p.done // its batch ends by its deadline
	return p.receipt, p.err
}

func (ap *appender) enqueue(group string, p *publication) error {
	ap.mu.Lock()
	defer ap.mu.Unlock()
	queue, running := ap.queues[group]
	switch {
	case ap.ctx.Err() != nil:
		return errClosing
	case len(queue) >= maxQueued:
		return api.Errorf(api.ErrUnavailable, "%d publications are waiting for the group %q; try again", len(queue), group)
	}
	if !running && !ap.workers.Go(func() { ap.drain(group) }) {
		return errClosing
	}
	ap.queues[group] = append(queue, p)
	return nil
}

// withdraw reports whether p was still waiting.
func (ap *appender) withdraw(group string, p *publication) bool {
	ap.mu.Lock()
	defer ap.mu.Unlock()
	at := slices.Index(ap.queues[group], p)
	if at >= 0 {
		ap.queues[group] = slices.Delete(ap.queues[group], at, at+1)
	}
	return at >= 0
}

// drain appends batch after batch, until nothing waits.
func (ap *appender) drain(group string) {
	for batch := ap.nextBatch(group); len(batch) > 0; batch = ap.nextBatch(group) {
		appends, deadline := make([]*pb.Append, len(batch)), time.Now().Add(time.Minute)
		for i, p := range batch {
			appends[i] = p.Append
			if !p.deadline.IsZero() && p.deadline.Before(deadline) {
				deadline = p.deadline
			}
		}
		ctx, cancel := context.WithDeadline(ap.ctx, deadline)
		receipts, err := log{groups: ap.groups, group: group}.append(ctx, appends, ap.retention)
		cancel()
		for i, p := range batch {
			p.err = err
			if err == nil {
				p.receipt = receipts[i]
			}
			close(p.done)
		}
	}
}

func (ap *appender) nextBatch(group string) []*publication {
	ap.mu.Lock()
	defer ap.mu.Unlock()
	queue, n := ap.queues[group], 0
	for size := 0; n < min(len(queue), maxBatch) && size < batchBytes; n++ {
		size += proto.Size(queue[n].Append)
	}
	batch := slices.Clone(queue[:n])
	ap.queues[group] = slices.Delete(queue, 0, n)
	if n == 0 {
		delete(ap.queues, group)
	}
	return batch
}
