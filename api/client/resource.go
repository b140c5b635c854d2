package client

import (
	"context"
	"iter"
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
	// Port is what the service is published with, which may be on its holder's loopback or on
	// another machine. It is 0 for a resource that is no service, and for one that a Go program serves.
	Port int `json:"port,omitempty"`
	// Protocol is "tcp" or "udp" if the resource is a service.
	Protocol string `json:"protocol,omitempty"`
	// Endpoints has each IP:PORT of its holder at which the service listens, for those that connect
	// without Kith. Only Locate, Look and WatchHolders set it, and not for a guest or token.
	Endpoints []string `json:"endpoints,omitempty"`
}

// HeldResource is a resource as its holder knows it.
type HeldResource struct {
	Resource
	// Source is what published it, such as "configuration", or empty if it was added.
	Source  string   `json:"source,omitempty"`
	Address string   `json:"address,omitempty"`
	Allow   []string `json:"allow,omitempty"`
	// Healthy is false while its check fails, for the reason in Problem. Nobody finds it then.
	Healthy bool   `json:"healthy"`
	Problem string `json:"problem,omitempty"`
	// Since is when it became healthy or unhealthy. It is zero without a check.
	Since time.Time `json:"since,omitzero"`
}

// Service is a resource that members may reach with DialService, Forward or the proxy.
type Service struct {
	Name  string
	Attrs map[string]string
	// Port is on the peer's loopback interface. Address, in its place, is any
	// HOST:PORT that the peer can reach.
	Port    int
	Address string
	UDP     bool
	// Allow, unless empty, lists who alone may connect: members by name or ID,
	// guests by ID, and API tokens as token:NAME.
	Allow []string
	// CheckTCP makes it healthy only while it accepts connections, and CheckHTTP
	// only while that path or URL gives a status in CheckStatus, by default 2xx or 3xx.
	CheckTCP    bool
	CheckHTTP   string
	CheckStatus []int
	// CheckHeaders go with the HTTP request, and no call returns them. A file on the
	// peer's machine may hold more, as lines of NAME: VALUE.
	CheckHeaders     map[string]string
	CheckHeadersFile string
	// CheckCAFile, on the peer's machine, holds the authorities to trust, in PEM form.
	CheckCAFile string
	// CheckInterval and CheckTimeout are 2 s by default.
	CheckInterval, CheckTimeout time.Duration
	// CheckFailures and CheckPasses in a row change its state. The default is 1, but 2 for timeouts.
	CheckFailures, CheckPasses int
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

// AddService is AddResource with a port or an address. It returns after the first check.
func (c *Client) AddService(ctx context.Context, s Service) (HeldResource, error) {
	if s.Port < 0 || s.Port > math.MaxUint16 {
		return HeldResource{}, api.Errorf(api.ErrInvalid, "the port is %d; give 1 to 65535", s.Port)
	}
	check := &kithv1.HealthCheck{
		Tcp: s.CheckTCP, Http: s.CheckHTTP, Status: convertAll(s.CheckStatus, clampInt32), Headers: s.CheckHeaders, HeadersFile: s.CheckHeadersFile, CaFile: s.CheckCAFile,
		Interval: durationpb.New(s.CheckInterval), Timeout: durationpb.New(s.CheckTimeout), Failures: clampInt32(s.CheckFailures), Passes: clampInt32(s.CheckPasses),
	}
	res, err := write(ctx, c.resources().AddResource, &kithv1.AddResourceRequest{
		Name: s.Name, Attrs: s.Attrs, Port: int32(s.Port), Address: s.Address, Udp: s.UDP, Allow: s.Allow, Check: check,
	})
	if err != nil {
		return HeldResource{}, err
	}
	return toHeldResource(res.GetResource()), nil
}

// clampInt32 keeps a number that is out of range so, for the peer to refuse.
func clampInt32(n int) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }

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

// AllResources returns what every live peer holds, healthy or not, and the names
// of the peers that gave no answer, or only a part.
func (c *Client) AllResources(ctx context.Context) (_ []HeldResource, unheard []string, _ error) {
	res, err := read(ctx, c.resources().ListResources, &kithv1.ListResourcesRequest{All: true})
	if err != nil {
		return nil, nil, err
	}
	return convertAll(res.GetResources(), toHeldResource), res.GetUnheard(), nil
}

// WatchHolders yields the live holders of name, best first: now, and whenever one
// comes, goes or changes, until ctx or the loop ends. An error is the last thing yielded.
func (c *Client) WatchHolders(ctx context.Context, name string) iter.Seq2[[]Resource, error] {
	return follow(ctx, c.resources().WatchHolders, &kithv1.WatchHoldersRequest{Name: name}, func(res *kithv1.WatchHoldersResponse) []Resource {
		return convertAll(res.GetResources(), toResource)
	})
}

// Locate returns the live holders of name, best first, or fails with api.ErrNotFound. It
// needs no quorum.
func (c *Client) Locate(ctx context.Context, name string) ([]Resource, error) {
	res, err := read(ctx, c.resources().Locate, &kithv1.LocateRequest{Name: name})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResources(), toResource), nil
}

func toResource(r *kithv1.Resource) Resource {
	return Resource{
		Name: r.GetName(), PeerID: r.GetPeerId(), PeerName: r.GetPeerName(), Attrs: nonNil(r.GetAttrs()), Port: int(r.GetPort()), Protocol: r.GetProtocol(),
		Endpoints: r.GetEndpoints(),
	}
}

func toHeldResource(r *kithv1.Resource) HeldResource {
	held := HeldResource{
		Resource: toResource(r), Source: r.GetSource(), Address: r.GetAddress(), Allow: r.GetAllow(), Healthy: r.GetProblem() == "", Problem: r.GetProblem(),
	}
	if r.GetSince() != nil {
		held.Since = r.GetSince().AsTime()
	}
	return held
}
