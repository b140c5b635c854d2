package tokens

import (
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/internal/access"
	"example.com/kith/internal/guesses"
)

// pipes is a listener whose connections work in virtual time.
type pipes struct {
	net.Listener
	arrivals chan net.Conn
	closing  sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, open := <-p.arrivals; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error {
	p.closing.Do(func() { close(p.arrivals) })
	return p.Listener.Close()
}

// After a call that is refused unread, net/http waits for the rest of its body, and no quota counts that.
func TestStalledRequestsAreBoundedAndEndWithTheirToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		token := n.create("ci", 0)
		l, err := Listen("127.0.0.1:0", &countingAPI{refusals: access.NewRefusals(slog.New(slog.DiscardHandler))}, n.startMember())
		if err != nil {
			t.Fatal(err)
		}
		wire := &pipes{Listener: l.connections.Listener, arrivals: make(chan net.Conn)}
		l.connections.Listener = wire
		l.Serve()
		defer l.Close()
		var open atomic.Int64
		const limit = maxKeptPerToken + access.MaxCalls
		for range limit + 10 {
			near, far := net.Pipe()
			wire.arrivals <- far
			if _, err := io.WriteString(near, "POST / HTTP/1.1\r\nHost: kith\r\nAuthorization: Bearer "+token+"\r\nContent-Length: 9\r\n\r\n"); err != nil {
				t.Fatal(err)
			}
			synctest.Wait() // for its token to be seen, or later ones would displace it
			open.Add(1)
			go func() {
				defer open.Add(-1)
				_, _ = io.Copy(io.Discard, near) // until the member closes it
			}()
		}
		if time.Sleep(guesses.StrangerTime + time.Second); open.Load() != limit {
			t.Errorf("one token holds %d connections, want %d", open.Load(), limit)
		}
		n.revoke("ci")
		if time.Sleep(2 * guesses.StrangerTime); open.Load() != 0 {
			t.Errorf("a revoked token holds %d connections", open.Load())
		}
	})
}
