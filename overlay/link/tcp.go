package link

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"example.com/kith/internal/errno"
	"example.com/kith/internal/platform"
)

// ErrRefused is the error of a dial whose TCP connections were all refused.
var ErrRefused = errors.New("connection refused: its machine answers, but no peer listens there")

// Transports gives a host with no Dialer the transports of one that has.
func Transports(wire platform.Wire) libp2p.Option {
	return libp2p.ChainOptions(libp2p.Transport(tcp.NewTCPTransport, dialOver(wire)), otherTransports(wire, newBackoff()))
}

// dialOver makes a TCP transport dial over a wire, if there is one.
func dialOver(wire platform.Wire) tcp.Option {
	if wire == nil {
		return func(*tcp.TcpTransport) error { return nil }
	}
	return tcp.WithDialerForAddr(func(ma.Multiaddr) (tcp.ContextDialer, error) { return wire, nil })
}

// otherTransports returns those beside TCP, of which a wire has none, and the muxer.
func otherTransports(wire platform.Wire, b *backoff) libp2p.Option {
	if wire != nil {
		return muxer()
	}
	return libp2p.ChainOptions(muxer(), libp2p.Transport(b.newQUICTransport), libp2p.Transport(websocket.New))
}

// tcpTransport lets a refused TCP dial cut short the QUIC dial beside it,
// which would wait five seconds for a process that is gone.
type tcpTransport struct {
	*tcp.TcpTransport
	backoff  *backoff
	upgrader transport.Upgrader
	wire     platform.Wire
}

func (d *Dialer) newTCPTransport(u transport.Upgrader, limits network.ResourceManager) (*tcpTransport, error) {
	// With SO_REUSEPORT, a second peer on the same port would start without
	// complaint and take half of the first one's connections.
	t, err := tcp.NewTCPTransport(watchedUpgrader{u, d.backoff}, limits, nil, tcp.DisableReuseport(), dialOver(d.cfg.Wire))
	return &tcpTransport{t, d.backoff, u, d.cfg.Wire}, err
}

func (t *tcpTransport) Listen(addr ma.Multiaddr) (transport.Listener, error) {
	if t.wire == nil {
		return t.TcpTransport.Listen(addr)
	}
	l, err := t.wire.Listen(addr)
	if err != nil {
		return nil, err
	}
	return t.upgrader.UpgradeGatedMaListener(t, t.upgrader.GateMaListener(l)), nil
}

func (t *tcpTransport) DialWithUpdates(ctx context.Context, addr ma.Multiaddr, id peer.ID, updates chan<- transport.DialUpdate) (transport.CapableConn, error) {
	if punching, _, _ := network.GetSimultaneousConnect(ctx); punching {
		return nil, errors.New("holes are punched with QUIC only")
	}
	done := t.backoff.beginTCP(id)
	c, err := t.TcpTransport.DialWithUpdates(ctx, addr, id, updates)
	// A process that dies resets the connections that it had not yet accepted.
	done(errno.IsRefused(err) || errors.Is(err, errno.Reset))
	return c, err
}

// watchedUpgrader tells an attempt of its handshakes. Listeners use the upgrader within.
type watchedUpgrader struct {
	transport.Upgrader
	backoff *backoff
}

func (u watchedUpgrader) Upgrade(ctx context.Context, t transport.Transport, raw manet.Conn, dir network.Direction, id peer.ID, scope network.ConnManagementScope) (transport.CapableConn, error) {
	failed := u.backoff.beginHandshake(id)
	c, err := u.Upgrader.Upgrade(ctx, t, raw, dir, id, scope)
	if err != nil {
		failed()
	}
	return c, err
}
