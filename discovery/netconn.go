package discovery

import (
	"context"
	"net"
	"sync"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
)

// backlog bounds the connections that wait for Accept.
const backlog = 128

// Addr is an end of a connection to a service: who has connected, or who holds it.
type Addr struct {
	Caller
	Service string
}

// Network is that of net.Addr.
func (Addr) Network() string { return zone }

// String has the ID for a host and 0 for a port, since programs expect HOST:PORT.
func (a Addr) String() string { return net.JoinHostPort(a.ID, "0") }

// NetConn makes a net.Conn of c, which also has CloseWrite. It calls start with
// work that lasts as long as the connection, and ends early with its context.
func (c *Conn) NetConn(self Caller, start func(work func(context.Context)) bool) (net.Conn, error) {
	holder := Caller{Role: memberRole, ID: c.Holder.Peer.String(), Name: c.Holder.PeerName}
	if isGuests(c.Holder.Attrs) { // it must not pass for the member that holds its service
		holder = Caller{Role: string(access.Guest), ID: c.Holder.Attrs[guestIDAttr], Name: c.Holder.Attrs[guestAttr]}
	}
	user, inner := duplex.Pipe(Addr{self, c.Holder.Name}, Addr{holder, c.Holder.Name})
	if !start(func(ctx context.Context) { duplex.Splice(ctx, inner, c) }) {
		_ = c.Reset()
		return nil, errShuttingDown
	}
	return user, nil
}

// Listener publishes a service with no port. It is a net.Listener, and the
// RemoteAddr of its connections is an Addr.
type Listener struct {
	addr     Addr
	withdraw func()
	stopped  <-chan struct{} // with the peer

	mu      sync.Mutex // orders open against Close
	waiting chan *duplex.Conn
	closed  chan struct{}
}

// Listen publishes the service until the Listener is closed. When it returns,
// others can reach it.
func (d *Directory) Listen(ctx context.Context, spec Spec) (*Listener, error) {
	return d.listen(ctx, d.Self(), spec)
}

func (reg *registry) listen(ctx context.Context, self Caller, spec Spec) (_ *Listener, err error) {
	l := &Listener{addr: Addr{self, spec.Name}, stopped: reg.ctx.Done(), waiting: make(chan *duplex.Conn, backlog), closed: make(chan struct{})}
	spec.Open = l.open
	if l.withdraw, err = reg.hold(ctx, "program", spec); err != nil {
		return nil, err
	}
	return l, nil
}

// Self is this peer as a caller of services.
func (d *Directory) Self() Caller { return Caller{Role: memberRole, ID: d.self.String(), Name: d.name} }

func (l *Listener) open(_ context.Context, caller Caller) (duplex.Stream, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed() {
		return nil, api.Errorf(api.ErrNotFound, "it no longer listens for %.64q", l.addr.Service)
	}
	user, inner := duplex.Pipe(l.addr, Addr{caller, l.addr.Service})
	select {
	case l.waiting <- user:
		return inner, nil
	default:
		return nil, api.Errorf(api.ErrUnavailable, "its program has not accepted the last %d connections", backlog)
	}
}

func (l *Listener) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

// Accept fails with net.ErrClosed once the Listener or the peer is closed.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.waiting:
		return conn, nil
	case <-l.closed:
	case <-l.stopped:
	}
	return nil, net.ErrClosed
}

// Close withdraws the service. The connections that were accepted go on.
func (l *Listener) Close() error {
	l.mu.Lock()
	if l.isClosed() {
		l.mu.Unlock()
		return net.ErrClosed
	}
	close(l.closed)
	l.mu.Unlock()
	l.withdraw()
	for {
		select {
		case conn := <-l.waiting:
			_ = conn.Reset()
		default:
			return nil
		}
	}
}

// Addr returns an Addr.
func (l *Listener) Addr() net.Addr { return l.addr }
