package topics

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/overlay"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// One transaction takes this many publications, and ends once it has this much.
	maxBatch, batchBytes = 256, 4 << 20
	maxQueued            = 4096
	// forwardTime is how long the root has to append, before the publisher does.
	forwardTime = 3 * time.Second
)

// publication waits for its turn to be appended.
type publication struct {
	*pb.Append
	deadline time.Time
	done     chan struct{}
	receipt  *pb.Receipt
	err      error
}

// Publish needs a deadline.
func (s *Service) Publish(ctx context.Context, req *kithv1.PublishRequest) (*kithv1.PublishResponse, error) {
	group := cmp.Or(req.GetGroup(), api.MainGroup)
	a := &pb.Append{Id: cmp.Or(req.GetRequestId(), rand.Text()), Topic: req.GetTopic(), Messages: req.GetMessages()}
	if err := checkAppend(a); err != nil {
		return nil, err
	}
	root, err := s.root(ctx, group)
	if err != nil {
		return nil, err
	}
	// Appends from different peers conflict, so the root makes them if it can.
	doubt := false
	if root != s.self {
		res, err := s.call(ctx, root, forwardTime, &pb.Request{Group: group, Body: &pb.Request_Append{Append: a}})
		if err == nil || errors.Is(err, api.ErrInvalid) {
			return &kithv1.PublishResponse{Position: res.GetLast()}, err
		}
		doubt = !errors.Is(err, overlay.ErrNotSent) && api.Code(err) != api.Code(api.ErrUnavailable)
	}
	last, err := s.appendHere(ctx, group, a, doubt)
	return &kithv1.PublishResponse{Position: last}, err
}

func checkAppend(a *pb.Append) error {
	return cmp.Or(api.CheckName("topic", a.GetTopic()), api.CheckName("request id's", a.GetId()), api.CheckMessages(a.GetMessages()))
}

func (s *Service) onAppend(ctx context.Context, group string, a *pb.Append) (*pb.Response, error) {
	if err := checkAppend(a); err != nil {
		return nil, err
	}
	// Ending before the publisher gives up spares it an unknown outcome.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(time.Until(deadline), forwardTime)*3/4)
	defer cancel()
	last, err := s.appendHere(ctx, group, a, false)
	return &pb.Response{Last: last}, err
}

// appendHere tries until ctx ends. doubt says that an earlier try may have succeeded.
func (s *Service) appendHere(ctx context.Context, group string, a *pb.Append, doubt bool) (last uint64, err error) {
	for {
		receipt, failure := s.appendOnce(ctx, group, a)
		if failure == nil && !bytes.Equal(receipt.GetFingerprint(), fingerprint(a)) {
			return 0, api.Errorf(api.ErrInvalid, "the request id %q was used for a different message; choose a new id", a.Id)
		} else if failure == nil {
			return receipt.Last, nil
		}
		err, doubt = failure, doubt || errors.Is(failure, api.ErrUnknown)
		if !errors.Is(err, api.ErrUnavailable) && !errors.Is(err, api.ErrUnknown) || s.ctx.Err() != nil {
			break
		}
		// The batch may have ended at somebody else's deadline.
		if run.Sleep(ctx, retryEvery); ctx.Err() != nil {
			break
		}
	}
	if doubt && !errors.Is(err, api.ErrUnknown) {
		err = api.Errorf(api.ErrUnknown, "the outcome is unknown: %v", err)
	}
	return 0, err
}

func (s *Service) appendOnce(ctx context.Context, group string, a *pb.Append) (*pb.Receipt, error) {
	p := &publication{Append: a, done: make(chan struct{})}
	p.deadline, _ = ctx.Deadline()
	if err := s.enqueue(group, p); err != nil {
		return nil, err
	}
	select {
	case <-p.done:
		return p.receipt, p.err
	case <-ctx.Done():
	}
	if s.withdraw(group, p) {
		return nil, api.Errorf(api.ErrUnavailable, "no quorum of the group %q stored the message in time; check `peer group show %s`", group, group)
	}
	<-p.done // its batch ends by its deadline
	return p.receipt, p.err
}

func (s *Service) enqueue(group string, p *publication) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, running := s.queues[group]
	switch {
	case s.ctx.Err() != nil:
		return errClosing
	case len(queue) >= maxQueued:
		return api.Errorf(api.ErrUnavailable, "%d publications are waiting for the group %q; try again", len(queue), group)
	case !running:
		s.running.Go(func() { s.drain(group) })
	}
	s.queues[group] = append(queue, p)
	return nil
}

// withdraw reports whether p was still waiting.
func (s *Service) withdraw(group string, p *publication) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.queues[group], p)
	if at >= 0 {
		s.queues[group] = slices.Delete(s.queues[group], at, at+1)
	}
	return at >= 0
}

// drain appends batch after batch, until nothing waits.
func (s *Service) drain(group string) {
	for batch := s.nextBatch(group); len(batch) > 0; batch = s.nextBatch(group) {
		appends, deadline := make([]*pb.Append, len(batch)), time.Now().Add(time.Minute)
		for i, p := range batch {
			if appends[i] = p.Append; !p.deadline.IsZero() && p.deadline.Before(deadline) {
				deadline = p.deadline
			}
		}
		ctx, cancel := context.WithDeadline(s.ctx, deadline)
		receipts, err := s.log(group).append(ctx, appends, s.cfg.Retention)
		cancel()
		for i, p := range batch {
			if p.err = err; err == nil {
				p.receipt = receipts[i]
			}
			close(p.done)
		}
	}
}

func (s *Service) nextBatch(group string) []*publication {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, n := s.queues[group], 0
	for size := 0; n < min(len(queue), maxBatch) && size < batchBytes; n++ {
		size += proto.Size(queue[n].Append)
	}
	batch := slices.Clone(queue[:n])
	if s.queues[group] = slices.Delete(queue, 0, n); n == 0 {
		delete(s.queues, group)
	}
	return batch
}
