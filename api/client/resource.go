package client

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Resource is a name that one peer holds. Several peers may hold the same name.
type Resource struct {
	Name     string            `json:"name"`
	PeerID   string            `json:"peer_id"`
	PeerName string            `json:"peer_name"`
	Attrs    map[string]string `json:"attrs"`
}

func (c *Client) resources() kithv1connect.ResourceServiceClient {
	return kithv1connect.NewResourceServiceClient(c.rpc)
}

// AddResource makes the client's peer a holder of name, also after a restart.
// Adding a name again replaces its attributes.
func (c *Client) AddResource(ctx context.Context, name string, attrs map[string]string) error {
	_, err := write(ctx, c.resources().AddResource, &kithv1.AddResourceRequest{Name: name, Attrs: attrs})
	return err
}

// RemoveResource withdraws a name, or fails with api.ErrNotFound if the
// client's peer does not hold it.
func (c *Client) RemoveResource(ctx context.Context, name string) error {
	_, err := write(ctx, c.resources().RemoveResource, &kithv1.RemoveResourceRequest{Name: name})
	return err
}

// Resources returns what the client's peer holds.
func (c *Client) Resources(ctx context.Context) ([]Resource, error) {
	res, err := read(ctx, c.resources().ListResources, &kithv1.ListResourcesRequest{})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResources(), toResource), nil
}

// Locate returns the live holders of name, or fails with api.ErrNotFound. It
// needs no quorum.
func (c *Client) Locate(ctx context.Context, name string) ([]Resource, error) {
	res, err := read(ctx, c.resources().Locate, &kithv1.LocateRequest{Name: name})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResources(), toResource), nil
}

func toResource(r *kithv1.Resource) Resource {
	return Resource{Name: r.GetName(), PeerID: r.GetPeerId(), PeerName: r.GetPeerName(), Attrs: nonNil(r.GetAttrs())}
}
