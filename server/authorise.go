package server

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/access"
)

// smallResponse is the size up to which a response is sent whatever the caller's quota.
const smallResponse = 64 << 10

// rule decides on one request message of a guest or token, and may rewrite it.
type rule func(p *permit, req any) error

// on makes a rule of a function of the method's request.
func on[Req any](check func(p *permit, req *Req) error) rule {
	return func(p *permit, req any) error { return check(p, req.(*Req)) }
}

// authorise holds guests and tokens to their quota, and to the rule of the method
// that they call.
func (s *Server) authorise(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		call := remoteCallOf(ctx)
		if call == nil {
			return next(ctx, spec, stream)
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(ctx, call.interrupt)()
		p := &permit{ServerStream: stream, remoteCall: call, ctx: ctx, cancel: cancel, spec: spec, refusals: s.refusals}
		defer call.caller.Watch(p.review)()
		leave, err := p.enter()
		if err != nil {
			p.note(err)
			return err
		}
		defer leave()
		return p.outcome(next(ctx, spec, p))
	}
}

// permit is the stream of one call by a guest or token. It passes the handler only
// the requests that the rule accepts, and ends the call when a grant that it
// needed is taken away.
type permit struct {
	connect.ServerStream
	*remoteCall
	ctx      context.Context
	cancel   context.CancelFunc
	spec     connect.Spec
	refusals *access.Refusals
	// amend, which a rule may set, changes each response before it is sent.
	amend func(res any)

	mu       sync.Mutex
	needs    []func(access.Grants) error
	accepted bool
	refused  error
}

func (p *permit) enter() (leave func(), err error) {
	if _, err := p.caller.Grants(); err != nil {
		return nil, err
	}
	if rules[p.spec.Procedure] == nil {
		return nil, api.Errorf(api.ErrDenied, "permission denied: only a member may call %s, and no grant allows it", p.spec.Procedure)
	}
	return p.caller.Quota.Enter(p.ctx)
}

func (p *permit) note(refusal error) { p.refusals.Note(p.caller.String(), p.spec.Procedure, refusal) }

// require checks the caller's grants now, and again whenever they change.
func (p *permit) require(check func(access.Grants) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	grants, err := p.caller.Grants()
	if err == nil {
		err = check(grants)
	}
	if err == nil {
		p.needs = append(p.needs, check)
	}
	return err
}

// need requires a grant that covers the name.
func (p *permit) need(kind access.Kind, group, name string) error {
	return p.require(func(grants access.Grants) error { return grants.Check(kind, group, name) })
}

// needSome requires any grant of the kind, for a method that leaves out the rest.
func (p *permit) needSome(kind access.Kind, group string) error {
	return p.require(func(grants access.Grants) error { return grants.CheckSome(kind, group) })
}

// own makes a request id the caller's own, if there is one.
func (p *permit) own(requestID *string) (err error) {
	*requestID, err = p.caller.RequestID(*requestID)
	return err
}

// pace charges a request that is the work of several.
func (p *permit) pace(requests int) error { return p.caller.Quota.Pace(p.ctx, max(requests-1, 0)) }

func (p *permit) hasAccepted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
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

func (p *permit) sendsOnce() bool {
	return p.spec.StreamType == connect.StreamTypeUnary || p.spec.StreamType == connect.StreamTypeClient
}

// outcome returns the error with which the call ends, given the handler's.
func (p *permit) outcome(err error) error {
	p.mu.Lock()
	accepted, refused := p.accepted, p.refused
	p.mu.Unlock()
	// A write that was under way when its grant ended may have been applied.
	mayHaveApplied := accepted && p.sendsOnce() && (api.Code(err) == 0 || errors.Is(err, api.ErrUnknown))
	if refused != nil && !mayHaveApplied {
		p.note(refused)
		return refused
	}
	if errors.Is(err, api.ErrDenied) {
		p.note(err)
	}
	if owned := p.caller.Owner() + "/"; err != nil && strings.Contains(err.Error(), owned) {
		return api.FromCode(api.Code(err), strings.ReplaceAll(err.Error(), owned, "")) // a request id as the caller knows it
	}
	return err
}

func (p *permit) Receive(msg any) error {
	switch p.spec.StreamType {
	case connect.StreamTypeClient:
		p.body.release(api.MaxValueBytes) // an upload gathers that much before it passes any on
	case connect.StreamTypeBidi:
		p.body.release(0)
	default:
	}
	err := p.ServerStream.Receive(msg)
	switch overdrawn := p.body.refusal(); {
	case err == nil:
		err = rules[p.spec.Procedure](p, msg)
	case overdrawn != nil && !errors.Is(err, io.EOF):
		err = overdrawn
	default:
		return err
	}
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
	case refused != nil && !p.sendsOnce():
		return refused
	case p.amend != nil:
		p.amend(msg)
	}
	// A caller that does not read its responses would otherwise pin any amount of memory.
	if size := int64(proto.Size(msg.(proto.Message))); size > smallResponse {
		if err := p.caller.Quota.Hold(size); err != nil {
			p.note(err)
			return p.unsent(err)
		}
		defer p.caller.Quota.Release(size)
	}
	return p.ServerStream.Send(msg)
}

// unsent returns the error of a call whose response had no room in the quota.
func (p *permit) unsent(refusal error) error {
	if !p.sendsOnce() || onlyReads[p.spec.Procedure] {
		return refusal
	}
	return api.Errorf(api.ErrUnknown, "the request was carried out, but its result cannot be sent: %v", refusal)
}
