// Package rpc carries members' traffic on libp2p streams: channels of framed
// messages, services that answer calls, and tunnels of bytes.
package rpc

import (
	"context"
	"strings"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
)

// ErrClosed is the error of work that this peer's shutdown has ended.
var ErrClosed = link.ErrClosed

// Connections finds the way to members.
type Connections interface {
	// Conn returns the best connection to a member, dialling if need be, and a
	// channel that is closed once there is a better one.
	Conn(ctx context.Context, id peer.ID) (_ network.Conn, superseded <-chan struct{}, _ error)
	Connected(id peer.ID) bool
}

// Endpoint registers a peer's channels, services and tunnels. It is safe for concurrent use.
type Endpoint struct {
	ctx     context.Context
	workers *run.Group
	host    host.Host
	conns   Connections
	pacer   *pacer
	tunnels tunnelCounts
}

// NewEndpoint returns an endpoint that runs on workers until they are stopped.
func NewEndpoint(workers *run.Group, h host.Host, conns Connections) *Endpoint {
	e := &Endpoint{ctx: workers.Context(), workers: workers, host: h, conns: conns, pacer: newPacer(workers)}
	e.Handle(paceProtocol, e.pacer.echo)
	return e
}

// Handle serves a libp2p protocol. Each stream is closed afterwards, or reset if serve fails.
func (e *Endpoint) Handle(id protocol.ID, serve func(network.Stream) error) {
	e.host.SetStreamHandler(id, func(s network.Stream) {
		if !e.workers.Enter() {
			_ = s.Reset()
			return
		}
		defer e.workers.Leave()
		if err := serve(s); err != nil {
			_ = s.Reset()
			return
		}
		_ = s.Close()
	})
}

// openStream opens a stream on one particular connection, and does not wait
// for identify as the host would. The protocol is still to be negotiated.
func openStream(ctx context.Context, c network.Conn, id protocol.ID) (network.Stream, error) {
	s, err := c.NewStream(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(id); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return s, nil
}

// InUse reports whether a connection carries a channel or service, and whether a tunnel.
// One with neither has had no message and no open call for some seconds.
func InUse(c network.Conn) (channel, tunnel bool) {
	for _, s := range c.GetStreams() {
		name := string(s.Protocol())
		channel = channel || strings.HasPrefix(name, channelPrefix)
		tunnel = tunnel || strings.HasPrefix(name, tunnelPrefix)
	}
	return channel, tunnel
}
