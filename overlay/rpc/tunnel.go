package rpc

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"example.com/kith/api"
	"example.com/kith/overlay/link"
)

const tunnelPrefix = "/kith/1/tunnel/"

// ErrTooManyTunnels refuses a tunnel at this peer's own limit. It says nothing of the other peer.
var ErrTooManyTunnels = api.Errorf(api.ErrUnavailable, "this peer has %d connections open through that one, which is the limit", link.MaxTunnels)

// Stream is a flow of bytes in both directions, with flow control of its own.
// Writes are paced with all other bulk traffic. Only one may run at a time.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Reset aborts both directions.
	Reset() error
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Tunnel opens streams to the tunnel of the same name on other members. The
// connection under an open stream is neither trimmed nor retired.
type Tunnel struct {
	endpoint *Endpoint
	protocol protocol.ID
}

// Tunnel registers a tunnel. A stream is closed when serve returns, or reset if it fails.
func (e *Endpoint) Tunnel(name string, serve func(from peer.ID, s Stream) error) *Tunnel {
	t := &Tunnel{e, protocol.ID(tunnelPrefix + name)}
	e.Handle(t.protocol, func(s network.Stream) error {
		defer t.protect(s)()
		return serve(s.Conn().RemotePeer(), newTunnelStream(s, s, e.pacer))
	})
	return t
}

// Dial opens a stream to another member, which the caller must Close or Reset. ctx bounds
// the connecting only. Dial waits for no round trip of its own: a member that is silent,
// or does not serve the tunnel, shows at the first Read.
func (t *Tunnel) Dial(ctx context.Context, to peer.ID) (Stream, error) {
	if counted := t.endpoint.tunnels.add(to, 1); !counted {
		return nil, ErrTooManyTunnels
	}
	raw, err := t.open(ctx, to)
	if err != nil {
		t.endpoint.tunnels.add(to, -1)
		return nil, err
	}
	lazy, unprotect := multistream.NewMSSelect(raw, t.protocol), t.protect(raw)
	s := newTunnelStream(raw, lazy, t.endpoint.pacer)
	s.release = sync.OnceFunc(func() {
		unprotect()
		t.endpoint.tunnels.add(to, -1)
	})
	if err := lazy.Flush(); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return s, nil
}

func (t *Tunnel) open(ctx context.Context, to peer.ID) (network.Stream, error) {
	conn, _, err := t.endpoint.conns.Conn(ctx, to)
	if err != nil {
		return nil, err
	}
	return openStream(ctx, conn, t.protocol)
}

// tunnelCounts counts the tunnels that this peer has open to each other one.
type tunnelCounts struct {
	mu   sync.Mutex
	open map[peer.ID]int
}

// add changes a count, unless that passes the limit.
func (c *tunnelCounts) add(to peer.ID, change int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[peer.ID]int{}
	}
	switch n := c.open[to] + change; {
	case n > link.MaxTunnels:
		return false
	case n == 0:
		delete(c.open, to)
	default:
		c.open[to] = n
	}
	return true
}

func (t *Tunnel) protect(s network.Stream) (undo func()) {
	id, tag := s.Conn().RemotePeer(), fmt.Sprint("tunnel/", s.ID())
	t.endpoint.host.ConnManager().Protect(id, tag)
	return func() { t.endpoint.host.ConnManager().Unprotect(id, tag) }
}
