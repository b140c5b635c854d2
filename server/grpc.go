package server

import (
	"errors"

	"connectrpc.com/connect/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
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
		grpc.ForceServerCodecV2(newGRPCCodec()),
		grpc.NumStreamWorkers(workers),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			procedure, _ := grpc.MethodFromServerStream(stream)
			adapted := &grpcStream{ServerStream: stream}
			defer adapted.release()
			err := rpc.Call(stream.Context(), procedure, nil, adapted)
			if coded, ok := errors.AsType[*connect.Error](err); ok {
				return status.Error(codes.Code(coded.Code()), coded.Message())
			}
			return err
		}))
}

type grpcStream struct {
	grpc.ServerStream
	// queued is the last message, which grpc-go may still hold, if that was long.
	queued *sharedCopy
}

func (s *grpcStream) Receive(msg any) error {
	d := &decoding{request: msg.(proto.Message)}
	if err := s.RecvMsg(d); err != nil || d.err == nil {
		return err
	}
	return api.Errorf(api.ErrInvalid, "the request cannot be decoded: %v", d.err)
}

func (s *grpcStream) SendHeaders() error { return s.SendHeader(nil) }

func (s *grpcStream) Send(msg any) error {
	var shared *sharedCopy
	if message, ok := msg.(proto.Message); ok && proto.Size(message) > ownBytes {
		encoded, err := proto.Marshal(message)
		if err != nil {
			return err
		}
		shared = unsent.hold(encoded)
	}
	if shared != nil {
		msg = shared
	}
	err := s.SendMsg(msg) // it waits until the last one has nearly left
	s.release()
	s.queued = shared
	return err
}

func (s *grpcStream) release() {
	if s.queued != nil {
		unsent.release(s.queued)
	}
}
