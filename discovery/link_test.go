package discovery

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// slowWire is TCP in memory, with one round trip between any two hosts. It
// opens no socket, so it also works in virtual time.
type slowWire struct {
	rtt       time.Duration
	ports     atomic.Uint32
	listeners sync.Map // by address
}

type wireListener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (l *wireListener) Addr() net.Addr { return l.addr }

func (l *wireListener) Close() error {
	l.close()
	return nil
}

func (l *wireListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

type wireConn struct {
	net.Conn
	local, remote net.Addr
}

func (c wireConn) LocalAddr() net.Addr  { return c.local }
func (c wireConn) RemoteAddr() net.Addr { return c.remote }

func (w *slowWire) newAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(w.ports.Add(1))))
}

func (w *slowWire) Listen(ma.Multiaddr) (manet.Listener, error) {
	l := &wireListener{addr: w.newAddr(), conns: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	w.listeners.Store(l.addr.String(), l)
	return manet.WrapNetListener(l)
}

func (w *slowWire) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	time.Sleep(w.rtt) // the handshake
	found, ok := w.listeners.Load(address)
	if !ok {
		return nil, syscall.ECONNREFUSED
	}
	l, from := found.(*wireListener), w.newAddr()
	dialer, near := net.Pipe()
	far, accepter := net.Pipe()
	select {
	case l.conns <- wireConn{accepter, l.addr, from}:
	case <-l.closed:
		return nil, syscall.ECONNREFUSED
	}
	go w.carry(far, near)
	go w.carry(near, far)
	return wireConn{dialer, from, l.addr}, nil
}

func (w *slowWire) carry(to, from net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan chunk, 256)
	defer close(inFlight)
	go func() {
		defer to.Close()
		for c := range inFlight {
			time.Sleep(time.Until(c.due))
			if _, err := to.Write(c.data); err != nil {
				from.Close()
			}
		}
	}()
	for buf := make([]byte, 4<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		inFlight <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(w.rtt / 2)}
	}
}
