package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/guesses"
)

var errNoToken = errors.New("this proxy needs an API token as the password; `peer token create` makes one")

// gate decides for whom a request is made, and where it leads.
type gate struct {
	dialer       discovery.Dialer
	authenticate func(ctx context.Context, remoteAddr, token string) (*access.Caller, error)
	refusals     *access.Refusals
	// open is set on loopback, where clients act as the peer's operator.
	open      bool
	strangers guesses.Strangers
}

// pass is the standing of one client's connection, which ends with ctx. It counts
// as a stranger, or else in the quota of each token that it has shown.
type pass struct {
	ctx        context.Context
	remoteAddr string
	noStranger func()
	callers    []*access.Caller
}

func (g *gate) arrive(ctx context.Context, conn net.Conn) *pass {
	p := &pass{ctx: ctx, remoteAddr: conn.RemoteAddr().String()}
	if !g.open {
		p.noStranger = g.strangers.Add(conn)
		context.AfterFunc(ctx, p.noStranger)
	}
	return p
}

// admit returns a context that says who the client is. The refusal of a token is errNoToken.
func (g *gate) admit(ctx context.Context, p *pass, token string) (context.Context, error) {
	switch {
	case g.open:
		return ctx, nil
	case token == "" || g.authenticate == nil: // not counted: a browser first asks without one
		return nil, errNoToken
	}
	caller, err := g.authenticate(ctx, p.remoteAddr, token)
	switch {
	case errors.Is(err, api.ErrUnavailable):
		return nil, err
	case err != nil:
		g.refusals.Note(p.remoteAddr, "proxy", err)
		return nil, fmt.Errorf("%w (%v)", errNoToken, err) //nolint:errorlint // its kind must not show
	}
	if err := p.charge(ctx, caller); err != nil {
		g.refusals.Note(caller.String(), "proxy", err)
		return nil, err
	}
	return access.WithCaller(ctx, caller), nil
}

// charge counts a request, and with the first of a caller the connection.
func (p *pass) charge(ctx context.Context, caller *access.Caller) error {
	if slices.Contains(p.callers, caller) {
		return caller.Quota.Pace(ctx, 1)
	}
	leave, err := caller.Quota.Enter(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(p.ctx, leave)
	p.callers = append(p.callers, caller)
	p.noStranger()
	return nil
}

func (g *gate) dial(ctx context.Context, host string, port int) (conn *discovery.Conn, _ error) {
	target, err := discovery.ParseHost(host, port)
	if err == nil {
		conn, err = g.dialer.Dial(ctx, target)
	}
	if caller := access.CallerOf(ctx); caller != nil && errors.Is(err, api.ErrDenied) {
		g.refusals.Note(caller.String(), "proxy", err)
	}
	return conn, err
}
