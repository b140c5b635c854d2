package server

import (
	"context"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
)

// Resources serves kith.v1.ResourceService.
func Resources(directory *discovery.Directory) Service {
	return func(s *connect.Server) { kithv1connect.RegisterResourceServiceHandler(s, resourceService{directory}) }
}

type resourceService struct{ directory *discovery.Directory }

func (s resourceService) AddResource(ctx context.Context, req *kithv1.AddResourceRequest) (*kithv1.AddResourceResponse, error) {
	_, err := s.directory.Add(ctx, discovery.Spec{Name: req.GetName(), Attrs: req.GetAttrs()})
	return &kithv1.AddResourceResponse{}, err
}

func (s resourceService) RemoveResource(ctx context.Context, req *kithv1.RemoveResourceRequest) (*kithv1.RemoveResourceResponse, error) {
	return &kithv1.RemoveResourceResponse{}, s.directory.Remove(ctx, req.GetName())
}

func (s resourceService) ListResources(context.Context, *kithv1.ListResourcesRequest) (*kithv1.ListResourcesResponse, error) {
	var held []discovery.Resource
	for _, h := range s.directory.Local() {
		held = append(held, h.Resource)
	}
	return &kithv1.ListResourcesResponse{Resources: resourceMessages(held)}, nil
}

func (s resourceService) Locate(ctx context.Context, req *kithv1.LocateRequest) (*kithv1.LocateResponse, error) {
	found, err := s.directory.Locate(ctx, req.GetName())
	return &kithv1.LocateResponse{Resources: resourceMessages(found)}, err
}

func resourceMessages(resources []discovery.Resource) []*kithv1.Resource {
	messages := make([]*kithv1.Resource, len(resources))
	for i, r := range resources {
		messages[i] = &kithv1.Resource{Name: r.Name, PeerId: r.Peer.String(), PeerName: r.PeerName, Attrs: r.Attrs}
	}
	return messages
}
