package client

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Resource is a name that one peer holds. Several peers may hold the same name.
type Resource struct {
	Name     string            `json:"name"`
	PeerID   string            `json:"peer_id"`
	PeerName string            `json:"peer_name"`
	Attrs    map[string]string `json:"attrs"`
	// Port is 0 unless the resource is a service.
	Port int `json:"port,omitempty"`
}

// HeldResource is a resource of the client's peer.
type HeldResource struct {
	Resource
	// Source is what published it, such as "configuration", or empty if it was added.
	Source string `json:"source,omitempty"`
	// Healthy is false while its check fails, for the reason in Problem. Nobody finds it then.
	Healthy bool   `json:"healthy"`
	Problem string `json:"problem,omitempty"`
}

// Service is a resource with a TCP port on the peer's loopback interface, which
// every member may reach with Forward.
type Service struct {
	Name  string
	Attrs map[string]string
	Port  int
	// CheckTCP makes it healthy only while the port accepts connections, and
	// CheckHTTP only while that path gives a status of 2xx or 3xx.
	CheckTCP  bool
	CheckHTTP string
	// CheckInterval and CheckTimeout are 2 s by default.
	CheckInterval, CheckTimeout time.Duration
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

// AddService is AddResource with a port. It returns after the first check.
func (c *Client) AddService(ctx context.Context, s Service) (HeldResource, error) {
	if s.Port < 0 || s.Port > math.MaxUint16 {
		return HeldResource{}, api.Errorf(api.ErrInvalid, "the port is %d; give 1 to 65535", s.Port)
	}
	res, err := write(ctx, c.resources().AddResource, &kithv1.AddResourceRequest{Name: s.Name, Attrs: s.Attrs, Port: int32(s.Port), Check: &kithv1.HealthCheck{
		Tcp: s.CheckTCP, Http: s.CheckHTTP, Interval: durationpb.New(s.CheckInterval), Timeout: durationpb.New(s.CheckTimeout),
	}})
	if err != nil {
		return HeldResource{}, err
	}
	return toHeldResource(res.GetResource()), nil
}

// RemoveResource withdraws a name, or fails with api.ErrNotFound if the
// client's peer does not hold it.
func (c *Client) RemoveResource(ctx context.Context, name string) error {
	_, err := write(ctx, c.resources().RemoveResource, &kithv1.RemoveResourceRequest{Name: name})
	return err
}

// MoveResource hands a resource to another peer, given by name, ID or a unique
// prefix of either. It is that of the client's peer, or else of the only holder.
// Lookups meanwhile find it at one peer or both. If it fails half way, both
// hold it, and a second call finishes the move.
func (c *Client) MoveResource(ctx context.Context, name, to string) (Resource, error) {
	res, err := write(ctx, c.resources().MoveResource, &kithv1.MoveResourceRequest{Name: name, To: to})
	if err != nil {
		return Resource{}, err
	}
	return toResource(res.GetResource()), nil
}

// Resources returns what the client's peer holds.
func (c *Client) Resources(ctx context.Context) ([]HeldResource, error) {
	res, err := read(ctx, c.resources().ListResources, &kithv1.ListResourcesRequest{})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResources(), toHeldResource), nil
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
	return Resource{Name: r.GetName(), PeerID: r.GetPeerId(), PeerName: r.GetPeerName(), Attrs: nonNil(r.GetAttrs()), Port: int(r.GetPort())}
}

func toHeldResource(r *kithv1.Resource) HeldResource {
	return HeldResource{Resource: toResource(r), Source: r.GetSource(), Healthy: r.GetProblem() == "", Problem: r.GetProblem()}
}
