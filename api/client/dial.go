package client

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// dialChunk is the most that one message carries to the peer.
const dialChunk = 32 << 10

// Target says which service to connect to.
type Target struct {
	// Name is the service's. Without it, Peer and Port name the service.
	Name string
	// AnyCase takes a name that differs in the case of ASCII letters, if nobody holds the very one.
	AnyCase bool
	// Peer, unless empty, is the only holder that will do: its name or its ID.
	Peer string
	Port int
	// UDP asks for a service of datagrams. Each then follows its length, in two bytes, big-endian.
	UDP bool
}

func (t Target) message() *kithv1.DialTarget {
	return &kithv1.DialTarget{Name: t.Name, AnyCase: t.AnyCase, Peer: t.Peer, Port: clampInt32(t.Port), Udp: t.UDP}
}

// Holders returns those that DialService would try, best first. With none it fails.
func (c *Client) Holders(ctx context.Context, t Target) ([]Resource, error) {
	res, err := read(ctx, c.resources().Locate, &kithv1.LocateRequest{Target: t.message()})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResources(), toResource), nil
}

// Conn is a connection to a service. One goroutine may read while another writes.
type Conn struct {
	// Holder has taken the connection.
	Holder Resource

	ctx    context.Context
	cancel context.CancelFunc
	stream kithv1connect.ResourceServiceDialServiceClientStream
	unread []byte

	sending              sync.Mutex
	readEnded, sendEnded atomic.Bool
	closing              sync.Once
}

// DialService connects to the best holder of a service that takes the connection. ctx
// bounds the connecting only.
func (c *Client) DialService(ctx context.Context, t Target) (*Conn, error) {
	conn := &Conn{}
	conn.ctx, conn.cancel = context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, conn.cancel)
	first, err := read(ctx, func(_ context.Context, req *kithv1.DialServiceRequest) (_ *kithv1.DialServiceResponse, err error) {
		if conn.stream, err = c.resources().DialService(conn.ctx); err != nil {
			return nil, err
		}
		context.AfterFunc(conn.ctx, func() { _ = conn.stream.Close() })
		if err := conn.stream.Send(req); err != nil && !errors.Is(err, io.EOF) { // Receive has the reason for that
			return nil, err
		}
		res, err := conn.stream.Receive()
		if inTime := stop(); err == nil && !inTime {
			return nil, ctx.Err()
		}
		return res, err
	}, &kithv1.DialServiceRequest{Target: t.message()})
	if err != nil {
		conn.cancel()
		return nil, err
	}
	conn.Holder = toResource(first.GetHolder())
	return conn, nil
}

// Read returns io.EOF once the service has closed its side, and another error if
// the connection was cut.
func (c *Conn) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if c.readEnded.Load() {
			return 0, io.EOF
		}
		res, err := c.stream.Receive()
		if err != nil {
			return 0, c.explain(err)
		}
		c.unread = res.GetData()
		c.readEnded.Store(res.GetEnd())
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *Conn) explain(failure error) error {
	if c.ctx.Err() != nil {
		return net.ErrClosed
	}
	_, err := write(c.ctx, func(context.Context, *kithv1.DialServiceRequest) (none struct{}, _ error) { return none, failure }, &kithv1.DialServiceRequest{})
	if errors.Is(err, io.EOF) { // it must not pass for a clean end
		return api.Errorf(api.ErrUnknown, "%v", err)
	}
	return err
}

func (c *Conn) Write(p []byte) (written int, _ error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	for written < len(p) {
		chunk := p[written:min(len(p), written+dialChunk)]
		if err := c.stream.Send(&kithv1.DialServiceRequest{Data: chunk}); err != nil {
			return written, c.explain(err)
		}
		written += len(chunk)
	}
	return written, nil
}

// CloseWrite makes the service read the end of its input, and leaves reading open.
func (c *Conn) CloseWrite() error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.sendEnded.Store(true)
	return c.stream.CloseSend()
}

// Close is Reset, unless both directions have ended. It then waits until the peer
// has passed on all that was written.
func (c *Conn) Close() (err error) {
	defer c.cancel()
	if c.readEnded.Load() && c.sendEnded.Load() {
		c.closing.Do(func() {
			if _, last := c.stream.Receive(); last != nil && !errors.Is(last, io.EOF) {
				err = c.explain(last)
			}
		})
	}
	return err
}

// Reset aborts both directions, and ends the calls under way.
func (c *Conn) Reset() error {
	c.cancel()
	return nil
}
