package server

import (
	"connectrpc.com/connect/v2"

	"example.com/kith/api/kith/v1/kithv1connect"
)

// Locks serves kith.v1.LockService.
func Locks(handler kithv1connect.LockServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterLockServiceHandler(s, handler) }
}
