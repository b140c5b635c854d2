// Package simnet is TCP in memory, over links that a test can slow and block. It
// opens no socket, so it works in the virtual time of testing/synctest.
package simnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"example.com/kith/internal/errno"
	"example.com/kith/internal/run"
)

// Link is the way from one address to another, in that direction.
type Link struct {
	Delay time.Duration
	// BytesPerSecond bounds each connection, unless it is 0.
	BytesPerSecond int
	// Blocked holds back what is sent. As with TCP, it arrives once the link
	// opens, unless an end has given up.
	Blocked bool
}

// Network connects hosts.
type Network struct {
	mu      sync.Mutex
	link    func(from, to netip.Addr) Link
	hosts   map[netip.Addr]*Host // the latest at each address
	changed run.Signal           // when links or hosts change
}

// New returns a network with the same link between any two hosts.
func New(everywhere Link) *Network {
	n := &Network{hosts: map[netip.Addr]*Host{}}
	n.SetLinks(func(_, _ netip.Addr) Link { return everywhere })
	return n
}

// SetLinks replaces all links. The answers of link must not change afterwards.
func (n *Network) SetLinks(link func(from, to netip.Addr) Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.link = link
	n.changed.Notify()
}

// Host is one machine from its boot until it loses power. It is a platform.Wire.
type Host struct {
	net       *Network
	ip        netip.Addr
	off       bool
	lastPort  uint16
	listeners map[uint16]*listener
}

// Boot starts a machine at ip, in place of any that had the address.
func (n *Network) Boot(ip netip.Addr) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old := n.hosts[ip]; old != nil {
		old.off = true
	}
	n.hosts[ip] = &Host{net: n, ip: ip, listeners: map[uint16]*listener{}}
	n.changed.Notify()
	return n.hosts[ip]
}

// PowerOff silences the host. The others learn that their connections are gone
// only when they send to a machine that has booted at its address.
func (h *Host) PowerOff() {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	h.off = true
}

// InterfaceAddrs returns the host's one address.
func (h *Host) InterfaceAddrs() ([]net.Addr, error) {
	return []net.Addr{&net.IPNet{IP: h.ip.AsSlice(), Mask: net.CIDRMask(24, 32)}}, nil
}

func (h *Host) addr(port uint16) *net.TCPAddr {
	if port == 0 {
		const firstEphemeral = 32768
		h.lastPort++
		port = firstEphemeral + h.lastPort%firstEphemeral
	}
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(h.ip, port))
}

// Listen accepts connections on the port of addr.
func (h *Host) Listen(addr ma.Multiaddr) (manet.Listener, error) {
	wanted, err := manet.ToNetAddr(addr)
	if err != nil {
		return nil, err
	}
	tcp, ok := wanted.(*net.TCPAddr)
	if !ok {
		return nil, syscall.EPROTONOSUPPORT
	}
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	const backlog = 128
	l := &listener{host: h, addr: h.addr(uint16(tcp.Port)), conns: make(chan *conn, backlog)}
	if h.listeners[l.port()] != nil {
		return nil, errno.AddressInUse
	}
	h.listeners[l.port()] = l
	return manet.WrapNetListener(l)
}

// DialContext connects in one round trip, once the links are open both ways.
func (h *Host) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	for {
		h.net.mu.Lock()
		far, changed := h.net.hosts[to.Addr()], h.net.changed.Next()
		there, back := h.net.link(h.ip, to.Addr()), h.net.link(to.Addr(), h.ip)
		var answered <-chan time.Time
		if !h.off && far != nil && !far.off && !there.Blocked && !back.Blocked {
			answered = time.After(there.Delay + back.Delay)
		}
		h.net.mu.Unlock()
		select {
		case <-answered:
			return h.connect(far, to.Port())
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (h *Host) connect(far *Host, port uint16) (net.Conn, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	l := far.listeners[port]
	if l == nil || len(l.conns) == cap(l.conns) {
		return nil, errno.Refused
	}
	dialer, accepter := newConn(h, h.addr(0)), newConn(far, l.addr)
	dialer.far, accepter.far = accepter, dialer
	l.conns <- accepter
	return dialer, nil
}

type listener struct {
	host  *Host
	addr  *net.TCPAddr
	conns chan *conn
}

func (l *listener) port() uint16 { return uint16(l.addr.Port) }

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.conns; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	if l.host.listeners[l.port()] == l {
		delete(l.host.listeners, l.port())
		close(l.conns)
		for c := range l.conns {
			c.close()
		}
	}
	return nil
}
