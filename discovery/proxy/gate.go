package proxy

import (
	"context"
	"errors"
	"fmt"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
)

var errNoToken = errors.New("this proxy needs an API token as the password; `peer token create` makes one")

// gate decides for whom a request is made, and where it leads.
type gate struct {
	dialer       discovery.Dialer
	authenticate func(ctx context.Context, remoteAddr, token string) (*access.Caller, error)
	// open is set on loopback, where clients act as the peer's operator.
	open bool
}

// admit returns a context that says who the client is. The refusal of a token is errNoToken.
func (g *gate) admit(ctx context.Context, remoteAddr, token string) (context.Context, error) {
	switch {
	case g.open:
		return ctx, nil
	case token == "" || g.authenticate == nil:
		return nil, errNoToken
	}
	caller, err := g.authenticate(ctx, remoteAddr, token)
	switch {
	case errors.Is(err, api.ErrUnavailable):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w (%v)", errNoToken, err) //nolint:errorlint // its kind must not show
	}
	return access.WithCaller(ctx, caller), nil
}

func (g *gate) dial(ctx context.Context, host string, port int) (*discovery.Conn, error) {
	target, err := discovery.ParseHost(host, port)
	if err != nil {
		return nil, err
	}
	caller := access.CallerOf(ctx)
	if caller == nil {
		return g.dialer.Dial(ctx, target)
	}
	leave, err := caller.Quota.Enter(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := g.dialer.Dial(ctx, target)
	if err != nil {
		leave()
		return nil, err
	}
	conn.Stream = duplex.OnEnd(conn.Stream, leave)
	return conn, nil
}
