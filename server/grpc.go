package server

import (
	"errors"

	"connectrpc.com/connect/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/kith/internal/socket"
)

// newGRPC serves the same methods with grpc-go, which answers many calls with
// one write where net/http needs several for each.
func newGRPC(rpc *connect.Server) *grpc.Server {
	const (
		// Workers keep their stacks from call to call. Calls beyond them get goroutines.
		workers = 64
		// A fixed window spares the pings by which grpc-go would measure the link.
		window = 1 << 20
	)
	return grpc.NewServer(
		grpc.MaxRecvMsgSize(socket.MaxMessageBytes),
		grpc.NumStreamWorkers(workers),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			procedure, _ := grpc.MethodFromServerStream(stream)
			err := rpc.Call(stream.Context(), procedure, nil, grpcStream{stream})
			if coded, ok := errors.AsType[*connect.Error](err); ok {
				return status.Error(codes.Code(coded.Code()), coded.Message())
			}
			return err
		}))
}

type grpcStream struct{ grpc.ServerStream }

func (s grpcStream) Receive(msg any) error { return s.RecvMsg(msg) }

func (s grpcStream) SendHeaders() error { return s.SendHeader(nil) }

func (s grpcStream) Send(msg any) error { return s.SendMsg(msg) }
