package etcd

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
)

const (
	// maxStrangerCalls is how often a connection may try to log in, or ask after the peer's health.
	maxStrangerCalls = 32
	// callBytes is what a call takes of a token's quota, even before its request has arrived.
	callBytes = access.MaxHeldBytes / (2 * access.MaxCalls)
)

// Tokens tells who bears a token that came from HOST:PORT.
type Tokens interface {
	Authenticate(ctx context.Context, remote, token string) (*access.Caller, error)
	// Recognise returns nil where Authenticate would fail or wait.
	Recognise(token string) *access.Caller
}

// door is what every call passes, by gRPC or JSON. It finds out who calls, and holds the
// bearer of a token to its quota. Package keyspace checks its grants.
type door struct {
	group *group
	// open admits those who show nothing, as the peer's operator.
	open     bool
	tokens   Tokens
	refusals *access.Refusals
	streams  *run.Group
	log      *slog.Logger
}

func firstValue(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

func tokenOf(ctx context.Context) string {
	return strings.TrimPrefix(cmp.Or(firstValue(ctx, rpctypes.TokenFieldNameGRPC), firstValue(ctx, rpctypes.TokenFieldNameSwagger)), "Bearer ")
}

func requiresLeader(ctx context.Context) bool {
	return firstValue(ctx, rpctypes.MetadataRequireLeaderKey) == rpctypes.MetadataHasLeader
}

func connOf(ctx context.Context) *conn {
	client, _ := peer.FromContext(ctx)
	return client.LocalAddr.(localAddr).conn
}

func isPublic(method string) bool {
	return method == pb.Auth_Authenticate_FullMethodName || method == healthpb.Health_Check_FullMethodName
}

// screen decides on a call before its request is read. gRPC reads a whole request before
// it runs a handler, and does nothing else on the connection while screen runs.
func (d *door) screen(ctx context.Context, call *tap.Info) (context.Context, error) {
	c, token := connOf(ctx), tokenOf(ctx)
	switch {
	case d.open || c.certified.Load():
		return ctx, nil
	case isPublic(call.FullMethodName):
		if c.isStranger() && c.publicCalls.Add(1) > maxStrangerCalls {
			return ctx, rpctypes.ErrGRPCRequestTooManyRequests
		}
		return ctx, nil
	case token == "":
		d.noteStranger(c, "there is none, and no certificate")
		return ctx, rpctypes.ErrGRPCUserEmpty
	}
	caller := d.tokens.Recognise(token)
	if caller == nil { // at which etcd's clients log in again
		d.noteStranger(c, "it is wrong, has expired or was revoked")
		return ctx, rpctypes.ErrGRPCInvalidAuthToken
	}
	if err := caller.Quota.Hold(callBytes); err != nil {
		return ctx, d.overloaded(caller, "request", err)
	}
	context.AfterFunc(ctx, func() { caller.Quota.Release(callBytes) })
	c.readOn()
	return ctx, nil
}

func (d *door) noteStranger(c *conn, why string) {
	d.refusals.Note(c.RemoteAddr().String(), "authentication", api.Errorf(api.ErrDenied, "%w: %s", access.ErrBadToken, why))
}

// authenticate fails with wrong unless the token is accepted.
func (d *door) authenticate(ctx context.Context, token string, wrong error) (*access.Caller, error) {
	c := connOf(ctx)
	caller, err := d.tokens.Authenticate(ctx, c.RemoteAddr().String(), token)
	if err != nil {
		d.refusals.Note(c.RemoteAddr().String(), "authentication", err)
		return nil, wrong
	}
	if err := c.keepFor(ctx, caller); err != nil {
		return nil, d.overloaded(caller, "connection", err)
	}
	return caller, nil
}

func (d *door) overloaded(caller *access.Caller, request string, refusal error) error {
	d.refusals.Note(caller.String(), request, refusal)
	return rpctypes.ErrGRPCRequestTooManyRequests
}

// pass runs a handler that screen has let through.
func (d *door) pass(ctx context.Context, method string, handle func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			d.log.Error("a call of the etcd API panicked", "method", method, "cause", cause, "stack", string(debug.Stack()))
			err = status.Error(codes.Internal, "the request failed inside the peer; see its log")
		}
	}()
	if isPublic(method) {
		return handle(ctx)
	}
	if err := unimplemented(method); err != nil {
		return err
	}
	if requiresLeader(ctx) && !d.group.hasQuorum() {
		return rpctypes.ErrGRPCNoLeader
	}
	token := tokenOf(ctx)
	if token == "" {
		return handle(ctx)
	}
	caller, err := d.authenticate(ctx, token, rpctypes.ErrGRPCInvalidAuthToken)
	if err != nil {
		return err
	}
	return d.passAs(ctx, caller, method, handle)
}

func (d *door) passAs(ctx context.Context, caller *access.Caller, method string, handle func(context.Context) error) error {
	leave, err := caller.Quota.Enter(ctx)
	if err != nil {
		return d.overloaded(caller, method, err)
	}
	defer leave()
	ctx, cancel := context.WithCancelCause(access.WithCaller(ctx, caller))
	defer cancel(nil)
	defer caller.Watch(func() { cancel(rpctypes.ErrGRPCInvalidAuthToken) })()
	if err = d.group.keys.CheckSome(ctx); err == nil {
		err = handle(ctx)
	}
	if errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
		d.refusals.Note(caller.String(), method, api.Errorf(api.ErrDenied, "its grants do not cover these keys of the group %q", d.group.keys.Group))
	}
	return err
}

// lasting is pass for a call that may wait for ever. It ends when the server does.
func (d *door) lasting(ctx context.Context, method string, handle func(context.Context) error) error {
	return d.pass(ctx, method, func(ctx context.Context) error {
		if !d.streams.Enter() {
			return rpctypes.ErrGRPCStopped
		}
		defer d.streams.Leave()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(d.streams.Context(), func() { cancel(rpctypes.ErrGRPCStopped) })()
		err := handle(ctx)
		if cause, is := status.FromError(context.Cause(ctx)); err != nil && ctx.Err() != nil && is {
			return cause.Err()
		}
		return err
	})
}

func (d *door) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (res any, err error) {
	pass := d.pass
	if info.FullMethod == lockMethod || info.FullMethod == campaignMethod {
		pass = d.lasting
	}
	err = pass(ctx, info.FullMethod, func(ctx context.Context) (err error) {
		res, err = handler(ctx, req)
		return err
	})
	return res, err
}

func (d *door) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return d.lasting(stream.Context(), info.FullMethod, func(ctx context.Context) error { return handler(service, admittedStream{stream, ctx}) })
}

// admittedStream charges each of a token's messages as a request.
type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s admittedStream) Context() context.Context { return s.ctx }

func (s admittedStream) RecvMsg(msg any) error {
	if caller := access.CallerOf(s.ctx); caller != nil && caller.Quota.Pace(s.ctx, 1) != nil {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	return s.ServerStream.RecvMsg(msg)
}

// authService trades a password, which is a Kith token, for itself. The user's name does not matter.
type authService struct {
	pb.UnimplementedAuthServer
	door *door
}

func (s authService) Authenticate(ctx context.Context, req *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	// Such a client goes on without a token, so one that has kept its password for etcd still works.
	if (s.door.open || connOf(ctx).certified.Load()) && !strings.HasPrefix(req.Password, access.TokenPrefix) {
		return nil, rpctypes.ErrGRPCAuthNotEnabled
	}
	if _, err := s.door.authenticate(ctx, req.Password, rpctypes.ErrGRPCAuthFailed); err != nil {
		return nil, err
	}
	return &pb.AuthenticateResponse{Header: s.door.group.header(), Token: req.Password}, nil
}

func (s authService) AuthStatus(context.Context, *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	return &pb.AuthStatusResponse{Header: s.door.group.header(), Enabled: !s.door.open, AuthRevision: 1}, nil
}
