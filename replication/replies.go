package replication

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

const (
	// smallReplyBytes is what any number of reads may bring at once.
	smallReplyBytes = 128 << 10
	// largeRepliesBytes is what the others may bring together.
	largeRepliesBytes = 4 * api.MaxValueBytes
	// unlimitedReads is how many may run without knowing their size.
	unlimitedReads = 2
)

// replyBudget bounds the memory of the reads that a peer has under way, here and at
// the replicas. A reader does not know the size beforehand. So a few go ahead, which
// costs a lone client nothing, and the rest find it out and wait their turn.
type replyBudget struct{ unlimited, large *semaphore.Weighted }

func newReplyBudget() replyBudget {
	return replyBudget{semaphore.NewWeighted(unlimitedReads), semaphore.NewWeighted(largeRepliesBytes)}
}

var errManyLargeReads = api.Errorf(api.ErrUnavailable, "the peer is overloaded: it reads 16 MiB of large values at a time, and this one's turn did not come; try again, or raise --timeout")

// WithinBudget runs a read that this package does not make itself, as withinBudget does.
func (s *Service) WithinBudget(ctx context.Context, read func(context.Context) (*objectpb.Result, error)) (*objectpb.Result, error) {
	return withinBudget(ctx, s.replies, read)
}

// withinBudget runs a request, and repeats it if it was only told its size.
func withinBudget[T any](ctx context.Context, b replyBudget, request func(context.Context) (T, error)) (none T, _ error) {
	if b.unlimited.TryAcquire(1) {
		defer b.unlimited.Release(1)
		return request(ctx)
	}
	reply, err := request(objects.WithReplyLimit(ctx, smallReplyBytes))
	size, tooLarge := errors.AsType[objects.TooLarge](err)
	if !tooLarge {
		return reply, err
	}
	weight := min(int64(size), largeRepliesBytes)
	if b.large.Acquire(ctx, weight) != nil {
		return none, errManyLargeReads
	}
	defer b.large.Release(weight)
	return request(ctx)
}
