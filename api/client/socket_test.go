package client

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/socket"
)

// fakePeer answers puts: by their name with a refusal, or once it is told to, or at once.
type fakePeer struct {
	*grpc.Server
	net.Listener
	arrived, proceed chan struct{}
	conns            chan net.Conn
}

func startFakePeer(t *testing.T, dir string) *fakePeer {
	listener, err := socket.Listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	p := &fakePeer{Listener: listener, arrived: make(chan struct{}, 1), proceed: make(chan struct{}), conns: make(chan net.Conn, 8)}
	p.Server = grpc.NewServer(grpc.UnknownServiceHandler(p.put))
	go func() { _ = p.Serve(p) }()
	t.Cleanup(p.Stop)
	return p
}

func (p *fakePeer) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	if err == nil {
		p.conns <- conn
	}
	return conn, err
}

func (p *fakePeer) put(_ any, stream grpc.ServerStream) error {
	var req kithv1.PutRequest
	if err := stream.RecvMsg(&req); err != nil {
		return err
	}
	switch req.Name {
	case "refused":
		return status.Error(codes.Unavailable, "no quorum")
	case "slow":
		p.arrived <- struct{}{}
		select {
		case <-p.proceed:
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
	return stream.SendMsg(&kithv1.PutResponse{Version: 7})
}

func TestOnlyThePeerCanSayThatAWriteWasNotApplied(t *testing.T) {
	dir := t.TempDir()
	c := New(dir)
	defer c.Close()
	put := func(name string) error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := c.Put(ctx, name, nil)
		return err
	}
	expect := func(when string, err, kind error, text string) {
		t.Helper()
		if !errors.Is(err, kind) || err != nil && !strings.Contains(err.Error(), text) {
			t.Fatalf("%s: got %v, want %v with %q", when, err, kind, text)
		}
	}
	expect("before the start", put("a"), api.ErrUnavailable, "no peer is running")
	peer := startFakePeer(t, dir)
	expect("just after the start", put("a"), nil, "")
	expect("refused", put("refused"), api.ErrUnavailable, "no quorum")
	expect("not UTF-8", put("\xff"), api.ErrInvalid, "UTF-8")

	slow := make(chan error)
	beginSlow := func() {
		go func() { slow <- put("slow") }()
		<-peer.arrived
	}
	beginSlow()
	_ = (<-peer.conns).Close()
	expect("broken off", <-slow, api.ErrUnknown, "broke")
	expect("after that", put("a"), nil, "")

	beginSlow()
	_ = c.Close()
	peer.proceed <- struct{}{}
	expect("under way at Close", <-slow, nil, "")

	beginSlow()
	go peer.GracefulStop()
	peer.proceed <- struct{}{}
	expect("under way at a shutdown", <-slow, nil, "")
	peer.GracefulStop()
	startFakePeer(t, dir)
	expect("just after a restart", put("a"), nil, "")
}
