package duplex

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"example.com/kith/internal/run"
)

// pipeBuffer is how much may be written before the other end reads.
const pipeBuffer = 64 << 10

var errReset = errors.New("the connection was reset by the other side")

// Conn is one end of a Pipe. It is a net.Conn and a Stream.
type Conn struct {
	local, remote net.Addr
	other         *Conn
	ended         context.Context // with Close or Reset
	end           context.CancelFunc
	writing       sync.Mutex // keeps the bytes of one Write together

	changed             *sync.Cond // shared by both ends; its lock guards what follows
	unread              bytes.Buffer
	writeClosed, closed bool
	read, write         deadline
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

// Pipe returns the two ends of a connection in memory. Unlike net.Pipe it has
// a buffer and half-closes, which programs that were written for TCP rely on.
func Pipe(addrOfA, addrOfB net.Addr) (a, b *Conn) {
	changed := sync.NewCond(new(sync.Mutex))
	a = &Conn{local: addrOfA, remote: addrOfB, changed: changed}
	b = &Conn{local: addrOfB, remote: addrOfA, changed: changed, other: a}
	a.other = b
	a.ended, a.end = context.WithCancel(context.Background())
	b.ended, b.end = context.WithCancel(context.Background())
	return a, b
}

func (c *Conn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.read.passed():
			return 0, os.ErrDeadlineExceeded
		case c.unread.Len() > 0 || len(p) == 0:
			c.changed.Broadcast()
			return c.unread.Read(p)
		case c.other.writeClosed:
			return 0, io.EOF
		case c.other.closed:
			return 0, errReset
		}
		c.changed.Wait()
	}
}

func (c *Conn) Write(p []byte) (written int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed || c.writeClosed:
			return written, net.ErrClosed
		case c.write.passed():
			return written, os.ErrDeadlineExceeded
		case c.other.closed:
			return written, errReset
		}
		if n := min(len(p)-written, pipeBuffer-c.other.unread.Len()); n > 0 {
			c.other.unread.Write(p[written : written+n])
			written += n
			c.changed.Broadcast()
		}
		if written == len(p) {
			return written, nil
		}
		c.changed.Wait()
	}
}

func (c *Conn) change(f func()) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	f()
	c.changed.Broadcast()
	return nil
}

// CloseWrite makes the other end read io.EOF after what was written.
func (c *Conn) CloseWrite() error { return c.change(func() { c.writeClosed = true }) }

// Close is CloseWrite, and makes the other end's writes fail.
func (c *Conn) Close() error {
	_ = c.CloseWrite() // Reset fails in the same case
	return c.Reset()
}

// Reset makes the other end's writes fail, and its reads too unless CloseWrite came first.
func (c *Conn) Reset() error {
	defer c.end()
	return c.change(func() {
		c.closed, c.unread = true, bytes.Buffer{}
		c.setDeadline(&c.read, time.Time{})
		c.setDeadline(&c.write, time.Time{})
	})
}

// afterOtherCloses calls f once the other end has been closed for a time, unless stop comes first.
func (c *Conn) afterOtherCloses(wait time.Duration, f func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	unwatch := context.AfterFunc(c.other.ended, func() {
		if run.Sleep(ctx, wait) {
			f()
		}
	})
	return func() {
		unwatch()
		cancel()
	}
}

// setDeadline needs the lock.
func (c *Conn) setDeadline(d *deadline, at time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{at: at}
	if wait := time.Until(at); wait > 0 {
		d.timer = time.AfterFunc(wait, func() { _ = c.change(func() {}) })
	}
}

// SetReadDeadline is that of net.Conn.
func (c *Conn) SetReadDeadline(at time.Time) error {
	return c.change(func() { c.setDeadline(&c.read, at) })
}

// SetWriteDeadline is that of net.Conn.
func (c *Conn) SetWriteDeadline(at time.Time) error {
	return c.change(func() { c.setDeadline(&c.write, at) })
}

// SetDeadline is that of net.Conn.
func (c *Conn) SetDeadline(at time.Time) error {
	_ = c.SetReadDeadline(at) // the other fails in the same case
	return c.SetWriteDeadline(at)
}

// LocalAddr is that of net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr is that of net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }
