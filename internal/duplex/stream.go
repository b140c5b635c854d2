// Package duplex joins flows of bytes whose two directions end separately, as
// those of TCP do.
package duplex

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// Stream is a TCP connection, a stream of the overlay, or an end of a Pipe.
type Stream interface {
	io.ReadWriteCloser
	// CloseWrite makes the other side read io.EOF, and leaves reading open.
	CloseWrite() error
	// Reset aborts both directions, so that the other side reads an error. It may
	// be called at any time, and ends the reads and writes under way.
	Reset() error
}

// TCP makes a Stream of a connection.
func TCP(conn *net.TCPConn) Stream { return tcp{conn} }

type tcp struct{ *net.TCPConn }

func (c tcp) Reset() error {
	_ = c.SetLinger(0) // it fails only if the connection is closed already
	return c.Close()
}

// OnEnd returns a stream that calls ended once, after its first Close or Reset.
func OnEnd(s Stream, ended func()) Stream { return watched{s, sync.OnceFunc(ended)} }

type watched struct {
	Stream
	ended func()
}

func (w watched) Close() error {
	defer w.ended()
	return w.Stream.Close()
}

func (w watched) Reset() error {
	defer w.ended()
	return w.Stream.Reset()
}

// closeLinger is how long the far side has to finish once a program has closed
// its end of a Pipe. The system does the same for a socket.
const closeLinger = time.Minute

// Splice copies both ways, passes on the end of each direction, and closes both
// streams. A failure, or the end of ctx, resets both instead, so that neither
// side takes a cut transfer for a whole one.
func Splice(ctx context.Context, a, b Stream) {
	cut := func() { _, _ = a.Reset(), b.Reset() }
	defer context.AfterFunc(ctx, cut)()
	for _, side := range []Stream{a, b} {
		if pipe, ok := side.(*Conn); ok {
			defer pipe.afterOtherCloses(closeLinger, cut)()
		}
	}
	flow := func(to, from Stream) {
		// Between two bare sockets, Go would copy through a pipe, which holds two more descriptors.
		if _, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}); err != nil {
			cut()
			return
		}
		_ = to.CloseWrite() // the other direction will find it broken
	}
	var back sync.WaitGroup
	back.Go(func() { flow(a, b) })
	flow(b, a)
	back.Wait()
	_, _ = a.Close(), b.Close() // both directions have ended
}
