package server

import (
	"connectrpc.com/connect/v2"

	"example.com/kith/api/kith/v1/kithv1connect"
)

// Topics serves kith.v1.TopicService.
func Topics(handler kithv1connect.TopicServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterTopicServiceHandler(s, handler) }
}
