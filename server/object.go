package server

import (
	"connectrpc.com/connect/v2"

	"example.com/kith/api/kith/v1/kithv1connect"
)

// Objects serves kith.v1.ObjectService.
func Objects(handler kithv1connect.ObjectServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterObjectServiceHandler(s, handler) }
}

// Groups serves kith.v1.GroupService.
func Groups(handler kithv1connect.GroupServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterGroupServiceHandler(s, handler) }
}
