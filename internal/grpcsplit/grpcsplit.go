// Package grpcsplit serves gRPC and other HTTP on one socket, each with its own server.
package grpcsplit

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/run"
)

// sniffTimeout is how long a connection has to send its first request.
const sniffTimeout = 10 * time.Second

// Splitter makes two listeners of one. A connection whose first request is gRPC
// goes to one, and any other to the other.
type Splitter struct {
	socket     net.Listener
	grpc, rest *branch
	workers    *run.Group
}

// New needs a socket whose Accept fails only when it is closed.
func New(socket net.Listener) *Splitter {
	workers, ctx := run.NewGroup()
	s := &Splitter{socket: socket, grpc: newBranch(ctx, socket), rest: newBranch(ctx, socket), workers: workers}
	workers.Go(func() {
		for ctx.Err() == nil {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			if !workers.Go(func() { s.route(ctx, conn) }) {
				_ = conn.Close()
			}
		}
	})
	return s
}

// GRPC returns the listener of the connections that speak gRPC.
func (s *Splitter) GRPC() net.Listener { return s.grpc }

// Rest returns the listener of the others.
func (s *Splitter) Rest() net.Listener { return s.rest }

// Close closes the socket and both listeners.
func (s *Splitter) Close() error {
	s.workers.Stop()
	defer s.workers.Wait()
	return s.socket.Close()
}

func (s *Splitter) route(ctx context.Context, conn net.Conn) {
	if descriptors.IsSurplus(conn) { // net/http can refuse in every protocol
		s.rest.offer(conn)
		return
	}
	hangUp := func() { _ = conn.Close() }
	keep := context.AfterFunc(ctx, hangUp)
	_ = conn.SetDeadline(time.Now().Add(sniffTimeout))
	whole, isGRPC, err := sniff(conn)
	open := keep()
	if err == nil {
		err = conn.SetDeadline(time.Time{})
	}
	if !open || err != nil {
		hangUp()
		return
	}
	to := s.rest
	if isGRPC {
		to = s.grpc
	}
	to.offer(replayed{conn, whole})
}

// sniff reads up to the first request's headers, and returns all that the client sends.
func sniff(conn net.Conn) (whole io.Reader, isGRPC bool, err error) {
	const maxSniffed = 1 << 20
	var seen bytes.Buffer
	in, whole := bufio.NewReader(io.TeeReader(io.LimitReader(conn, maxSniffed), &seen)), io.MultiReader(&seen, conn)
	if method, err := in.Peek(len("PRI ")); err != nil || string(method) != "PRI " {
		return whole, false, err
	}
	// gRPC clients send no request before they have the server's settings.
	frames := http2.NewFramer(conn, in)
	frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	frames.SetMaxReadFrameSize(maxSniffed)
	_, err = in.Discard(len(http2.ClientPreface))
	if err == nil {
		err = frames.WriteSettings()
	}
	for err == nil {
		var frame http2.Frame
		frame, err = frames.ReadFrame()
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok && err == nil {
			if saysGRPC(headers) {
				return whole, true, nil
			}
			return &ackDropper{from: whole, passing: len(http2.ClientPreface)}, false, nil
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) { // only gRPC clients connect before they have a request
		return whole, true, nil
	}
	return nil, false, err
}

func saysGRPC(headers *http2.MetaHeadersFrame) bool {
	for _, field := range headers.RegularFields() {
		if field.Name == "content-type" {
			return field.Value == "application/grpc" || field.Value == "application/grpc+proto"
		}
	}
	return false
}

// ackDropper removes the acknowledgement of sniff's settings, at which net/http
// would hang up.
type ackDropper struct {
	from    io.Reader
	passing int // the bytes before the next frame
	dropped bool
}

func (d *ackDropper) Read(p []byte) (int, error) {
	if d.passing == 0 && !d.dropped {
		var raw bytes.Buffer
		header, err := http2.ReadFrameHeader(io.TeeReader(d.from, &raw))
		d.dropped = err == nil && header.Type == http2.FrameSettings && header.Flags.Has(http2.FlagSettingsAck)
		if !d.dropped {
			d.from = io.MultiReader(&raw, d.from)
			if err != nil {
				return 0, err
			}
			d.passing = raw.Len() + int(header.Length)
		}
	}
	if d.dropped {
		return d.from.Read(p)
	}
	n, err := d.from.Read(p[:min(len(p), d.passing)])
	d.passing -= n
	return n, err
}

type replayed struct {
	net.Conn
	from io.Reader
}

func (c replayed) Read(p []byte) (int, error) { return c.from.Read(p) }

// branch is a listener that the Splitter feeds.
type branch struct {
	net.Listener
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func newBranch(ctx context.Context, socket net.Listener) *branch {
	b := &branch{Listener: socket, conns: make(chan net.Conn)}
	b.closed, b.close = context.WithCancel(ctx)
	return b
}

func (b *branch) offer(conn net.Conn) {
	select {
	case b.conns <- conn:
	case <-b.closed.Done():
		_ = conn.Close()
	}
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.closed.Done():
		return nil, net.ErrClosed
	}
}

func (b *branch) Close() error {
	b.close()
	return nil
}
