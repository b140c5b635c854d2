package simnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"time"

	"example.com/kith/internal/errno"
	"example.com/kith/internal/run"
)

// conn is one end of a connection. The network's lock guards it. A write never
// waits, since TLS holds a mutex meanwhile, and virtual time stands still while
// a goroutine waits for a mutex. The streams' windows bound what is in flight.
type conn struct {
	host *Host
	addr *net.TCPAddr
	far  *conn

	incoming []segment
	wake     chan struct{}
	deadline time.Time // for reads
	busy     time.Time // until when it is sending
	closed   bool
}

// segment is data, or the end of the connection.
type segment struct {
	due  time.Time
	data []byte
	end  error
}

func newConn(h *Host, addr *net.TCPAddr) *conn {
	return &conn{host: h, addr: addr, wake: make(chan struct{}, 1)}
}

func (c *conn) Read(p []byte) (int, error) {
	network := c.host.net
	network.mu.Lock()
	defer network.mu.Unlock()
	for {
		now, until := time.Now(), c.deadline
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case !until.IsZero() && !now.Before(until):
			return 0, os.ErrDeadlineExceeded
		case len(c.incoming) == 0 || c.host.off || network.link(c.far.host.ip, c.host.ip).Blocked:
		case !now.Before(c.incoming[0].due):
			return c.take(p)
		case until.IsZero() || c.incoming[0].due.Before(until):
			until = c.incoming[0].due
		}
		var timeUp <-chan time.Time
		if !until.IsZero() {
			timeUp = time.After(until.Sub(now))
		}
		changed := network.changed.Next()
		network.mu.Unlock()
		select {
		case <-timeUp:
		case <-changed:
		case <-c.wake:
		}
		network.mu.Lock()
	}
}

func (c *conn) take(p []byte) (int, error) {
	first := &c.incoming[0]
	if first.end != nil {
		return 0, first.end
	}
	n := copy(p, first.data)
	first.data = first.data[n:]
	if len(first.data) == 0 {
		c.incoming = c.incoming[1:]
	}
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	network := c.host.net
	network.mu.Lock()
	defer network.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	link := network.link(c.host.ip, c.far.host.ip)
	if rebooted := c.far.host.off && !network.hosts[c.far.host.ip].off; rebooted && !link.Blocked {
		c.receive(segment{due: time.Now().Add(2 * link.Delay), end: errno.Reset})
	}
	c.send(segment{data: bytes.Clone(p)})
	return len(p), nil
}

func (c *conn) send(s segment) {
	if c.host.off || c.far.host.off || c.far.closed {
		return
	}
	link := c.host.net.link(c.host.ip, c.far.host.ip)
	if now := time.Now(); c.busy.Before(now) {
		c.busy = now
	}
	if link.BytesPerSecond > 0 {
		c.busy = c.busy.Add(time.Duration(len(s.data)) * time.Second / time.Duration(link.BytesPerSecond))
	}
	s.due = c.busy.Add(link.Delay)
	c.far.receive(s)
}

func (c *conn) receive(s segment) {
	c.incoming = append(c.incoming, s)
	if len(c.incoming) == 1 {
		run.Wake(c.wake)
	}
}

func (c *conn) Close() error {
	c.host.net.mu.Lock()
	defer c.host.net.mu.Unlock()
	c.close()
	return nil
}

func (c *conn) close() {
	if !c.closed {
		c.send(segment{end: io.EOF})
		c.closed, c.incoming = true, nil
		close(c.wake)
	}
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.host.net.mu.Lock()
	defer c.host.net.mu.Unlock()
	c.deadline = t
	if !c.closed {
		run.Wake(c.wake)
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return c.addr }
func (c *conn) RemoteAddr() net.Addr             { return c.far.addr }
