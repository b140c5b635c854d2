package server

import (
	"connectrpc.com/connect/v2"

	"example.com/kith/api/kith/v1/kithv1connect"
)

// Tasks serves kith.v1.TaskService.
func Tasks(handler kithv1connect.TaskServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterTaskServiceHandler(s, handler) }
}
