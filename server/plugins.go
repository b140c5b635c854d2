package server

import (
	"connectrpc.com/connect/v2"

	"example.com/kith/api/kith/v1/kithv1connect"
)

// Plugins serves kith.v1.PluginService.
func Plugins(handler kithv1connect.PluginServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterPluginServiceHandler(s, handler) }
}

// LocalPlugins serves kith.v1.LocalPluginService.
func LocalPlugins(handler kithv1connect.LocalPluginServiceHandler) Service {
	return func(s *connect.Server) { kithv1connect.RegisterLocalPluginServiceHandler(s, handler) }
}
