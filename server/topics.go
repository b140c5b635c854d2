package server

import (
	"cmp"
	"context"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication/topics"
)

// maxTopics bounds one subscription.
const maxTopics = 1000

// Topics serves kith.v1.TopicService.
func Topics(service *topics.Service) Service {
	return func(s *connect.Server) { kithv1connect.RegisterTopicServiceHandler(s, topicService{service}) }
}

type topicService struct{ topics *topics.Service }

func (s topicService) Publish(ctx context.Context, req *kithv1.PublishRequest) (*kithv1.PublishResponse, error) {
	err := api.CheckName("topic", req.Topic)
	if req.RequestId != "" {
		err = cmp.Or(err, api.CheckName("request id's", req.RequestId))
	}
	if err := cmp.Or(err, api.CheckMessages(req.Messages)); err != nil {
		return nil, err
	}
	position, err := s.topics.Publish(ctx, cmp.Or(req.Group, api.MainGroup), req.Topic, req.RequestId, req.Messages)
	return &kithv1.PublishResponse{Position: position}, err
}

func (s topicService) Subscribe(ctx context.Context, req *kithv1.SubscribeRequest, stream kithv1connect.TopicServiceSubscribeServerStream) error {
	if len(req.Topics) == 0 || len(req.Topics) > maxTopics {
		return api.Errorf(api.ErrInvalid, "a subscription takes 1 to 1,000 topics, not %d", len(req.Topics))
	}
	for _, topic := range req.Topics {
		if err := api.CheckName("topic", topic); err != nil {
			return err
		}
	}
	_, resume := req.Start.(*kithv1.SubscribeRequest_After)
	from := topics.From{Resume: resume, Oldest: req.GetOldest(), After: req.GetAfter()}
	return s.topics.Subscribe(ctx, cmp.Or(req.Group, api.MainGroup), req.Topics, from, messagesInParts(stream.Send))
}
