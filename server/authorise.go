package server

import (
	"context"
	"errors"
	"sync"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	"example.com/kith/internal/access"
)

// rule decides on one request message of a guest or token, and may rewrite it.
type rule func(p *permit, req any) error

// on makes a rule of a function of the method's request.
func on[Req any](check func(p *permit, req *Req) error) rule {
	return func(p *permit, req any) error { return check(p, req.(*Req)) }
}

// authorise holds guests and tokens to the rule of the method that they call.
func authorise(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		caller := access.CallerOf(ctx)
		if caller == nil {
			return next(ctx, spec, stream)
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		p := &permit{ServerStream: stream, caller: caller, rule: rules[spec.Procedure], cancel: cancel, unary: !sendsStream(spec)}
		defer caller.Watch(p.review)()
		if _, err := caller.Grants(); err != nil {
			return err
		}
		if p.rule == nil {
			return api.Errorf(api.ErrDenied, "permission denied: only a member may call %s, and no grant allows it", spec.Procedure)
		}
		err := next(ctx, spec, p)
		// A write that was under way when its grant ended may have been applied.
		if refusal := p.refusal(); err != nil && refusal != nil && !errors.Is(err, api.ErrUnknown) || refusal != nil && !p.unary {
			return refusal
		}
		return err
	}
}

func sendsStream(spec connect.Spec) bool {
	return spec.StreamType == connect.StreamTypeServer || spec.StreamType == connect.StreamTypeBidi
}

// permit is the stream of one call by a guest or token. It passes the handler only
// the requests that the rule accepts, and ends the call when a grant that it
// needed is taken away.
type permit struct {
	connect.ServerStream
	caller *access.Caller
	rule   rule
	cancel context.CancelFunc
	unary  bool // it has one response

	mu       sync.Mutex
	needs    []func(access.Grants) error
	accepted bool
	refused  error
}

// require checks the caller's grants now, and again whenever they change.
func (p *permit) require(check func(access.Grants) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.needs = append(p.needs, check)
	grants, err := p.caller.Grants()
	if err != nil {
		return err
	}
	return check(grants)
}

// need requires a grant that covers the name.
func (p *permit) need(kind access.Kind, group, name string) error {
	return p.require(func(grants access.Grants) error { return grants.Check(kind, group, name) })
}

// own makes a request id the caller's own, if there is one.
func (p *permit) own(requestID *string) (err error) {
	*requestID, err = p.caller.RequestID(*requestID)
	return err
}

func (p *permit) review() {
	p.mu.Lock()
	defer p.mu.Unlock()
	grants, err := p.caller.Grants()
	for i := 0; err == nil && i < len(p.needs); i++ {
		err = p.needs[i](grants)
	}
	if err != nil && p.refused == nil {
		p.refused = err
		p.cancel()
	}
}

func (p *permit) refusal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refused
}

func (p *permit) Receive(msg any) error {
	if err := p.ServerStream.Receive(msg); err != nil {
		return err
	}
	err := p.rule(p, msg)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refused == nil {
		p.refused, p.accepted = err, p.accepted || err == nil
	}
	return p.refused
}

func (p *permit) Send(msg any) error {
	p.mu.Lock()
	accepted, refused := p.accepted, p.refused
	p.mu.Unlock()
	switch {
	case !accepted:
		return api.Errorf(api.ErrDenied, "permission denied: no request has been accepted")
	case refused != nil && !p.unary:
		return refused
	}
	return p.ServerStream.Send(msg)
}
