package objects

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/replication/objects/objectpb"
)

type replyLimitKey struct{}

// WithReplyLimit makes a request that writes nothing fail with TooLarge, rather than
// bring more than so many bytes. A replica of the first release ignores it.
func WithReplyLimit(ctx context.Context, bytes uint32) context.Context {
	return context.WithValue(ctx, replyLimitKey{}, bytes)
}

// replyLimit spares what an operation reads, since that may have run for long.
func replyLimit(ctx context.Context, cmd *pb.Command) uint32 {
	if cmd.GetRead() != nil && ComputationOf(ctx) != nil {
		return 0
	}
	limit, _ := ctx.Value(replyLimitKey{}).(uint32)
	return limit
}

// TooLarge is about the size of a reply that was past its limit.
type TooLarge uint32

func (size TooLarge) Error() string {
	return fmt.Sprintf("the reply would have %d bytes", uint32(size))
}

// withinLimit replaces the result of a read if it is past the command's limit.
func (c *cells) withinLimit(result *pb.Result) *pb.Result {
	if c.replyLimit == 0 || result.BlockedBy != nil {
		return result
	}
	if size := c.unread + proto.Size(result); size > c.replyLimit {
		return &pb.Result{TooLarge: uint32(size)}
	}
	return result
}
