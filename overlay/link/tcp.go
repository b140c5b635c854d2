package link

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/errno"
	"example.com/kith/internal/platform"
)

// ErrRefused is the error of a dial whose TCP connections were all refused.
var ErrRefused = errors.New("connection refused: its machine answers, but no peer listens there")

// Transports gives a host with no Dialer the transports of one that has.
func Transports(wire platform.Wire) libp2p.Option {
	return libp2p.ChainOptions(libp2p.Transport(tcp.NewTCPTransport, dialOver(wire)), otherTransports(wire))
}

// dialOver makes a TCP transport dial over a wire, if there is one.
func dialOver(wire platform.Wire) tcp.Option {
	if wire == nil {
		return func(*tcp.TcpTransport) error { return nil }
	}
	return tcp.WithDialerForAddr(func(ma.Multiaddr) (tcp.ContextDialer, error) { return wire, nil })
}

// otherTransports returns those beside TCP, of which a wire has none, and the muxer.
func otherTransports(wire platform.Wire) libp2p.Option {
	if wire != nil {
		return muxer()
	}
	return libp2p.ChainOptions(muxer(), libp2p.Transport(newQUICTransport), libp2p.Transport(websocket.New))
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
	t, err := tcp.NewTCPTransport(u, limits, nil, tcp.DisableReuseport(), dialOver(d.cfg.Wire))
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

// attempt follows the TCP dials that make up one dial of a peer.
type attempt struct {
	open   int
	giveUp *time.Timer
}

// watchRefusals returns a context that ends soon after the last TCP dial of id is refused.
func (b *backoff) watchRefusals(ctx context.Context, id peer.ID) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	a := &attempt{giveUp: time.AfterFunc(time.Hour, func() { cancel(ErrRefused) })}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.attempts[id] = a
	return ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.attempts[id] == a {
			delete(b.attempts, id)
		}
		a.giveUp.Stop()
		cancel(nil)
	}
}

func (b *backoff) beginTCP(id peer.ID) (done func(refused bool)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a, start := b.attempts[id], time.Now()
	if a == nil {
		return func(bool) {}
	}
	a.open++
	a.giveUp.Stop()
	// A firewall may refuse TCP and pass UDP, so now and then QUIC gets longer.
	longer := b.peers[id] != nil && b.peers[id].failures%8 == 7
	return func(refused bool) {
		b.mu.Lock()
		defer b.mu.Unlock()
		a.open--
		if a.open == 0 && refused && b.attempts[id] == a {
			grace := 50*time.Millisecond + 4*time.Since(start)
			if longer {
				grace += time.Second
			}
			a.giveUp.Reset(grace)
		}
	}
}
