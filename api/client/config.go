package client

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// LastingForward is a forward of the peer's configuration, and how it stands.
type LastingForward struct {
	// Name is its key in the configuration.
	Name    string `json:"name"`
	Service string `json:"service"`
	// Peer, unless empty, is the only holder that will do.
	Peer string `json:"peer,omitempty"`
	UDP  bool   `json:"udp,omitempty"`
	ForwardEvent
}

func (c *Client) config() kithv1connect.ConfigServiceClient {
	return kithv1connect.NewConfigServiceClient(c.rpc)
}

// Reload has the peer read its configuration again, and returns the changed keys
// that take effect only at its next start. A mistake is api.ErrInvalid, and
// changes nothing.
func (c *Client) Reload(ctx context.Context) (needsRestart []string, err error) {
	res, err := write(ctx, c.config().Reload, &kithv1.ReloadRequest{})
	return append([]string{}, res.GetNeedsRestart()...), err
}

// Forwards lists the forwards of the peer's configuration, by name.
func (c *Client) Forwards(ctx context.Context) ([]LastingForward, error) {
	res, err := read(ctx, c.config().ListForwards, &kithv1.ListForwardsRequest{})
	return convertAll(res.GetForwards(), func(f *kithv1.LastingForward) LastingForward {
		return LastingForward{f.GetName(), f.GetService(), f.GetPeer(), f.GetUdp(), toForwardEvent(f.GetStatus())}
	}), err
}
