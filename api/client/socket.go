package client

import (
	"context"
	"errors"
	"io"
	"sync"

	"connectrpc.com/connect/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/socket"
)

// socketTransport calls a peer through its control socket with grpc-go, which sends
// many calls with one write where net/http needs several for each.
//
// It makes its own connections. grpc-go would back off from a peer that has restarted,
// and would not tell the peer's "unavailable" from a connection that broke.
type socketTransport struct {
	dataDir string

	mu      sync.Mutex
	current *connection // nil until the next call
}

// NewClientStream implements connect.Transport.
func (t *socketTransport) NewClientStream(ctx context.Context, spec connect.Spec) (connect.ClientStream, error) {
	if spec.StreamType == connect.StreamTypeUnary {
		return &unaryCall{transport: t, ctx: ctx, procedure: spec.Procedure}, nil
	}
	stream, err := t.open(ctx, spec)
	if _, undialled := errors.AsType[*dialError](err); err != nil && !undialled && ctx.Err() == nil {
		return t.open(ctx, spec) // the connection had just ended, and nothing was sent
	}
	return stream, err
}

func (t *socketTransport) open(ctx context.Context, spec connect.Spec) (connect.ClientStream, error) {
	conn, err := t.acquire(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	release := sync.OnceFunc(conn.release)
	stream, err := conn.grpc.NewStream(ctx, &grpc.StreamDesc{
		ClientStreams: spec.StreamType == connect.StreamTypeClient || spec.StreamType == connect.StreamTypeBidi,
		ServerStreams: spec.StreamType == connect.StreamTypeServer || spec.StreamType == connect.StreamTypeBidi,
	}, spec.Procedure, grpc.OnFinish(func(error) { release() }))
	if err != nil {
		if ctx.Err() == nil {
			conn.retire()
		}
		cancel()
		release()
		return nil, toConnectError(err)
	}
	return &socketStream{ClientStream: stream, ctx: ctx, cancel: cancel, conn: conn}, nil
}

// acquire returns a connection, which stays open until it is released.
func (t *socketTransport) acquire(ctx context.Context) (*connection, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != nil && t.current.acquire() {
		return t.current, nil
	}
	raw, err := socket.Dial(ctx, t.dataDir) // a Unix socket accepts or refuses at once
	if err != nil {
		return nil, &dialError{t.dataDir, err}
	}
	t.current, err = newConnection(raw)
	return t.current, err
}

// CloseIdleConnections closes the connection once the calls under way have ended.
func (t *socketTransport) CloseIdleConnections() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != nil {
		t.current.retire()
		t.current = nil
	}
}

// unaryCall is made when its response is asked for. As a stream it would cost a goroutine.
type unaryCall struct {
	transport *socketTransport
	ctx       context.Context
	procedure string
	request   any
}

func (*unaryCall) SendHeaders() error { return nil }
func (*unaryCall) CloseSend() error   { return nil }
func (*unaryCall) Close() error       { return nil }

func (u *unaryCall) Send(msg any) error {
	u.request = msg
	return nil
}

func (u *unaryCall) Receive(response any) error {
	again, err := u.try(response)
	if again {
		_, err = u.try(response)
	}
	return err
}

// try reports again if the connection had just ended, and nothing was sent.
func (u *unaryCall) try(response any) (again bool, err error) {
	conn, err := u.transport.acquire(u.ctx)
	if err != nil {
		return false, err
	}
	defer conn.release()
	var reached peer.Peer
	err = conn.grpc.Invoke(u.ctx, u.procedure, u.request, response, grpc.Peer(&reached))
	switch {
	case err == nil:
		return false, nil
	case reached == (peer.Peer{}) && u.ctx.Err() == nil:
		conn.retire()
		return true, toConnectError(err)
	case status.Code(err) == codes.Internal && !isEncodable(u.request):
		return false, toConnectError(err)
	}
	return false, conn.explain(u.ctx, err)
}

func isEncodable(msg any) bool {
	_, err := proto.Marshal(msg.(proto.Message))
	return err == nil
}

// socketStream is a call with several messages.
type socketStream struct {
	grpc.ClientStream
	ctx    context.Context
	cancel context.CancelFunc
	conn   *connection
}

func (*socketStream) SendHeaders() error { return nil } // they left when it was opened

func (s *socketStream) Send(msg any) error {
	err := s.SendMsg(msg)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return toConnectError(err)
}

func (s *socketStream) Receive(msg any) error {
	err := s.RecvMsg(msg)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return s.conn.explain(s.ctx, err)
}

func (s *socketStream) Close() error {
	s.cancel()
	return nil
}

// explain marks a call's failure as the peer's answer, unless it can have arisen here.
func (c *connection) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return toConnectError(err).WithCause(ctx.Err())
	case c.broken.Load():
		return toConnectError(err)
	}
	return toConnectError(err).WithRemote()
}

func toConnectError(err error) *connect.Error {
	s := status.Convert(err)
	return connect.NewError(connect.Code(s.Code()), s.Message())
}
