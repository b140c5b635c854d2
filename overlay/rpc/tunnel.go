package rpc

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

const tunnelPrefix = "/kith/1/tunnel/"

// Stream is a flow of bytes in both directions, with flow control of its own.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Reset aborts both directions.
	Reset() error
	SetDeadline(time.Time) error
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
		return serve(s.Conn().RemotePeer(), s)
	})
	return t
}

// Open connects to another member, and runs use on a new stream, which it then
// ends as Tunnel does. ctx bounds the opening only.
func (t *Tunnel) Open(ctx context.Context, to peer.ID, use func(Stream) error) error {
	conn, _, err := t.endpoint.conns.Conn(ctx, to)
	if err != nil {
		return err
	}
	s, err := openStream(ctx, conn, t.protocol)
	if err != nil {
		return err
	}
	defer t.protect(s)()
	stop := context.AfterFunc(ctx, func() { _ = s.Reset() })
	err = multistream.SelectProtoOrFail(t.protocol, s)
	if inTime := stop(); !inTime {
		return ctx.Err()
	}
	if err == nil {
		err = use(s)
	}
	if err != nil {
		_ = s.Reset()
		return err
	}
	_ = s.Close() // use has read and written all that it wanted
	return nil
}

func (t *Tunnel) protect(s network.Stream) (undo func()) {
	id, tag := s.Conn().RemotePeer(), fmt.Sprint("tunnel/", s.ID())
	t.endpoint.host.ConnManager().Protect(id, tag)
	return func() { t.endpoint.host.ConnManager().Unprotect(id, tag) }
}
