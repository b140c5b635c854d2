package server

import (
	"context"
	"errors"
	"runtime/debug"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/socket"
)

const (
	// defaultTimeout bounds a unary call that came without a deadline.
	defaultTimeout = 10 * time.Second
	// maxReplyMargin is the most that is kept of a caller's time for the reply.
	maxReplyMargin = 500 * time.Millisecond
)

var errStopping = api.Errorf(api.ErrUnavailable, "the peer is shutting down; start it again, or use another peer")

// encodeErrors turns the kind of a handler's error into a status code.
func encodeErrors(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		if err := next(ctx, spec, stream); err != nil {
			return encodeError(err)
		}
		return nil
	}
}

func encodeError(err error) *connect.Error {
	message := strings.ToValidUTF8(err.Error(), "\uFFFD")
	if errors.Is(err, access.ErrBadToken) {
		return connect.NewError(connect.CodeUnauthenticated, message)
	}
	if code, ok := socket.CodeOf(err); ok {
		return connect.NewError(code, message)
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded // the request could not be decoded
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, "the peer ran out of time: "+message)
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, "the call was cut short: "+message)
	}
	return connect.NewError(connect.CodeInternal, message)
}

// contain turns a panic into an error. Only net/http would otherwise keep one
// request's bug from ending the peer. Call it deferred.
func contain(err *error) {
	if r := recover(); r != nil {
		*err = api.Errorf(api.ErrUnknown, "the peer failed on this request, which is a bug: %v\n%s", r, debug.Stack())
	}
}

func containPanics(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) (err error) {
		defer contain(&err)
		return next(ctx, spec, stream)
	}
}

// bound ends a unary call a little before its caller gives up. Only the handler
// knows whether a write that timed out may have been applied, so the caller must
// still be there to hear it.
func bound(ctx context.Context, spec connect.Spec) (context.Context, context.CancelFunc) {
	if spec.StreamType != connect.StreamTypeUnary {
		return context.WithCancel(ctx)
	}
	return withReplyMargin(ctx)
}

func withReplyMargin(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := defaultTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline)
		timeout -= min(timeout/5, maxReplyMargin)
	}
	return context.WithTimeout(ctx, timeout)
}

// refuseSurplus answers the calls on connections that there are no descriptors for.
// It lets through the one that says what is wrong.
func refuseSurplus(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		if err := descriptors.Refusal(ctx); err != nil && spec.Procedure != kithv1connect.LinkServiceDiagnoseProcedure {
			return err
		}
		return next(ctx, spec, stream)
	}
}

// admit runs handlers only between Ready and Close.
func (s *Server) admit(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		if !s.calls.Enter() {
			return errStopping
		}
		defer s.calls.Leave()
		ctx, cancel := bound(ctx, spec)
		defer cancel()
		defer context.AfterFunc(s.stopping, cancel)()
		if err := s.awaitReady(ctx); err != nil {
			return err
		}
		return next(ctx, spec, stream)
	}
}

func (s *Server) awaitReady(ctx context.Context) error {
	if s.IsReady() { // first, so that a ready peer never blames the join
		return nil
	}
	select {
	case <-s.ready:
		return nil
	case <-ctx.Done():
		if s.stopping.Err() != nil {
			return errStopping
		}
		return api.Errorf(api.ErrUnavailable, "the peer has not joined its network yet; its log says what it is waiting for")
	}
}
