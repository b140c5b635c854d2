package rpc

import (
	"context"
	"errors"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	pb "example.com/kith/overlay/overlaypb"
)

type nobody struct{}

func (nobody) Connected(peer.ID) bool { return false }

func (nobody) Conn(context.Context, peer.ID) (network.Conn, <-chan struct{}, error) {
	return nil, nil, errors.New("nobody is there")
}

// newEndpoint returns an endpoint that reaches only itself. Package overlay tests those of a network.
func newEndpoint(t testing.TB) *Endpoint {
	h, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics())
	if err != nil {
		t.Fatal(err)
	}
	workers, _ := run.NewGroup()
	t.Cleanup(func() { _, _ = workers.Close(), h.Close() })
	return NewEndpoint(workers, h, nobody{})
}

func TestTypedCalls(t *testing.T) {
	e := newEndpoint(t)
	ctx, self := t.Context(), e.host.ID()
	s := e.Service("typed", 100, Handle(func(_ context.Context, _ peer.ID, request *pb.Failure) (proto.Message, error) {
		switch request.Message {
		case "fail":
			return request, api.ErrNotFound
		case "nothing":
			return nil, nil
		}
		return request, nil
	}))
	for request, want := range map[string]string{"echo": "echo", "nothing": ""} {
		if reply, err := Call[pb.Failure](ctx, s, self, &pb.Failure{Message: request}); err != nil || reply.Message != want {
			t.Errorf("%q gave %v, %v", request, reply, err)
		}
	}
	if _, err := Call[pb.Failure](ctx, s, self, &pb.Failure{Message: "fail"}); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("the handler's error became %v", err)
	}
	if _, err := Call[pb.Failure](ctx, s, self, &pb.Failure{Message: "\xff"}); !errors.Is(err, ErrNotSent) {
		t.Errorf("a request that cannot be encoded gave %v", err)
	}
	if _, err := s.Call(ctx, self, []byte{0xff}); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a malformed request gave %v", err)
	}
	garbled := e.Service("garbled", 100, func(context.Context, peer.ID, []byte) ([]byte, error) { return []byte{0xff}, nil })
	if _, err := Call[pb.Failure](ctx, garbled, self, &pb.Failure{}); !errors.Is(err, ErrNoReply) {
		t.Errorf("a malformed reply gave %v", err)
	}
}
