package client

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/kith/internal/socket"
)

// connection is gRPC on one connection to the control socket. It never dials another.
type connection struct {
	net.Conn
	grpc *grpc.ClientConn
	// handedOver is set once grpc-go has the connection, and broken before it hears of a failure.
	handedOver, broken atomic.Bool

	mu      sync.Mutex
	calls   int
	retired bool
}

// newConnection returns a connection that has been acquired once.
func newConnection(raw net.Conn) (c *connection, err error) {
	// A fixed window spares the pings by which grpc-go would measure the link.
	const window = 4 << 20
	c = &connection{Conn: raw, calls: 1}
	c.grpc, err = grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(c.handOver),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// How long to wait for a stopped peer is for each call's context to say.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 24 * time.Hour}),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(socket.MaxMessageBytes)))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return c, nil
}

func (c *connection) handOver(context.Context, string) (net.Conn, error) {
	if c.handedOver.Swap(true) {
		c.retire()
		return nil, errors.New("the peer has hung up")
	}
	return c, nil
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.note(err)
	return n, err
}

func (c *connection) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.note(err)
	return n, err
}

// note takes no notice of grpc-go's own closing, which follows the answers to all calls.
func (c *connection) note(err error) {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.broken.Store(true)
		c.retire()
	}
}

// acquire counts a call, unless the connection is retired.
func (c *connection) acquire() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.retired {
		c.calls++
	}
	return !c.retired
}

func (c *connection) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls--
	c.closeIfUnused()
}

// retire takes no more calls, and closes the connection after the last.
func (c *connection) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.retired {
		c.retired = true
		c.closeIfUnused()
	}
}

func (c *connection) closeIfUnused() {
	if c.retired && c.calls == 0 {
		_ = c.Close()
		go c.grpc.Close() // it waits for grpc-go's goroutines, of which this may be one
	}
}
