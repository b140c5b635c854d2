package server

import (
	"context"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/plugins"
	"example.com/kith/plugins/local"
)

// Plugins serves kith.v1.PluginService.
func Plugins(library *plugins.Library) Service {
	return func(s *connect.Server) { kithv1connect.RegisterPluginServiceHandler(s, pluginService{library}) }
}

type pluginService struct{ library *plugins.Library }

func (s pluginService) AddPlugin(ctx context.Context, req *kithv1.AddPluginRequest) (*kithv1.AddPluginResponse, error) {
	return s.library.Add(ctx, req)
}

func (s pluginService) ListPlugins(ctx context.Context, _ *kithv1.ListPluginsRequest) (*kithv1.ListPluginsResponse, error) {
	list, err := s.library.List(ctx)
	return &kithv1.ListPluginsResponse{Plugins: list}, err
}

func (s pluginService) RemovePlugin(ctx context.Context, req *kithv1.RemovePluginRequest) (*kithv1.RemovePluginResponse, error) {
	return &kithv1.RemovePluginResponse{}, s.library.Remove(ctx, req.Name)
}

// LocalPlugins serves kith.v1.LocalPluginService.
func LocalPlugins(host *local.Host) Service {
	return func(s *connect.Server) { kithv1connect.RegisterLocalPluginServiceHandler(s, localPluginService{host}) }
}

type localPluginService struct{ host *local.Host }

func (s localPluginService) ListLocalPlugins(context.Context, *kithv1.ListLocalPluginsRequest) (*kithv1.ListLocalPluginsResponse, error) {
	return &kithv1.ListLocalPluginsResponse{Plugins: s.host.Statuses()}, nil
}
