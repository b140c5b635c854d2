package topics

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/socket"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/replication/topics/topicpb"
)

// forwardTime is how long the root has to append, before the publisher does.
const forwardTime = 3 * time.Second

// timeToAppend allows for the messages' way to the root, and from there to the replicas.
func timeToAppend(a *pb.Append) time.Duration { return forwardTime + socket.Allowance(proto.Size(a)) }

// Publish appends messages that have been checked, and returns the position of the
// last. It needs a deadline. The request id may be empty.
func (s *Service) Publish(ctx context.Context, group, topic, requestID string, messages [][]byte) (uint64, error) {
	a := &pb.Append{Id: cmp.Or(requestID, rand.Text()), Topic: topic, Messages: messages}
	root, err := s.peers.root(ctx, group)
	if err != nil {
		return 0, err
	}
	// Appends from different peers conflict, so the root makes them if it can.
	maybeSent := false
	if root != s.peers.self {
		res, err := s.peers.call(ctx, root, timeToAppend(a), &pb.Request{Group: group, Body: &pb.Request_Append{Append: a}})
		if err == nil || errors.Is(err, api.ErrInvalid) {
			return res.GetLast(), err
		}
		maybeSent = !errors.Is(err, rpc.ErrNotSent) && !errors.Is(err, api.ErrNotFound) && api.Code(err) != api.Code(api.ErrUnavailable)
	}
	return s.appender.appendHere(ctx, group, a, maybeSent)
}

// checkAppend is for what another peer forwards.
func checkAppend(a *pb.Append) error {
	return cmp.Or(api.CheckName("topic", a.GetTopic()), api.CheckName("request id's", a.GetId()), api.CheckMessages(a.GetMessages()))
}
