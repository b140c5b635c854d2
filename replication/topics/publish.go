package topics

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/replication/topics/topicpb"
)

// forwardTime is how long the root has to append, before the publisher does.
const forwardTime = 3 * time.Second

// Publish needs a deadline.
func (s *Service) Publish(ctx context.Context, req *kithv1.PublishRequest) (*kithv1.PublishResponse, error) {
	group := cmp.Or(req.GetGroup(), api.MainGroup)
	a := &pb.Append{Id: cmp.Or(req.GetRequestId(), rand.Text()), Topic: req.GetTopic(), Messages: req.GetMessages()}
	if err := checkAppend(a); err != nil {
		return nil, err
	}
	root, err := s.peers.root(ctx, group)
	if err != nil {
		return nil, err
	}
	// Appends from different peers conflict, so the root makes them if it can.
	maybeSent := false
	if root != s.peers.self {
		res, err := s.peers.call(ctx, root, forwardTime, &pb.Request{Group: group, Body: &pb.Request_Append{Append: a}})
		if err == nil || errors.Is(err, api.ErrInvalid) {
			return &kithv1.PublishResponse{Position: res.GetLast()}, err
		}
		maybeSent = !errors.Is(err, rpc.ErrNotSent) && api.Code(err) != api.Code(api.ErrUnavailable)
	}
	last, err := s.appender.appendHere(ctx, group, a, maybeSent)
	return &kithv1.PublishResponse{Position: last}, err
}

func checkAppend(a *pb.Append) error {
	return cmp.Or(api.CheckName("topic", a.GetTopic()), api.CheckName("request id's", a.GetId()), api.CheckMessages(a.GetMessages()))
}
