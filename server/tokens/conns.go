package tokens

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"

	"example.com/kith/internal/access"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/guesses"
)

const (
	maxConnections = 4096
	// maxKeptPerToken bounds the connections that stay open between one token's calls.
	maxKeptPerToken = 256
	// maxPerToken adds those with a call. Any more count as strangers', since a request can stall outside the quota.
	maxPerToken = maxKeptPerToken + access.MaxCalls
)

// connections is a listener that bounds what strangers and each token can keep open.
type connections struct {
	net.Listener
	tls        *tls.Config
	allowPlain bool
	strangers  guesses.Strangers

	mu   sync.Mutex
	kept map[*access.Caller]int
}

func (l *connections) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if descriptors.IsSurplus(raw) {
			_ = raw.Close()
			continue
		}
		c := &conn{Conn: raw, owner: l, noStranger: l.strangers.Add(raw)}
		c.stream = sync.OnceValues(c.open)
		return c, nil
	}
}

// keep notes that a connection has shown a token, and reports whether it may stay
// open after the call.
func (l *connections) keep(c *conn, caller *access.Caller) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.caller == nil && !c.closed && l.kept[caller] < maxPerToken {
		c.noStranger()
		c.caller = caller
		l.kept[caller]++
		c.unwatch = caller.Watch(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.review(c)
		})
		l.review(c)
	}
	return c.caller != nil && l.kept[c.caller] <= maxKeptPerToken
}

// review makes a connection a stranger's again if its token has ended. It needs l.mu.
func (l *connections) review(c *conn) {
	if c.caller == nil {
		return
	}
	if _, ended := c.caller.Grants(); ended != nil {
		l.disown(c)
		c.noStranger = l.strangers.Add(c.Conn)
	}
}

func (l *connections) forget(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.closed = true
	c.noStranger()
	if c.caller != nil {
		l.disown(c)
	}
}

func (l *connections) disown(c *conn) {
	c.unwatch()
	l.kept[c.caller]--
	if l.kept[c.caller] == 0 {
		delete(l.kept, c.caller)
	}
	c.caller = nil
}

// conn is TLS or plain text, as its first byte says. To net/http it is plain, so
// HTTP/2 is known by its preface.
type conn struct {
	net.Conn
	owner  *connections
	stream func() (net.Conn, error)

	// Under the owner's lock.
	noStranger, unwatch func()
	caller              *access.Caller
	closed              bool
}

const plainRefusal = "HTTP/1.0 400 Bad Request\r\n\r\nThis address serves only TLS; use https. If that request had a token, revoke it.\n"

func (c *conn) open() (net.Conn, error) {
	const tlsHandshake = 0x16
	first := make([]byte, 1)
	if _, err := io.ReadFull(c.Conn, first); err != nil {
		return nil, err
	}
	whole := replayed{c.Conn, io.MultiReader(bytes.NewReader(first), c.Conn)}
	switch {
	case first[0] == tlsHandshake:
		return tls.Server(whole, c.owner.tls), nil
	case c.owner.allowPlain:
		return whole, nil
	}
	_, _ = c.Conn.Read(make([]byte, 4<<10)) // closing with unread data would reset the connection, and lose the refusal
	_, _ = io.WriteString(c.Conn, plainRefusal)
	return nil, errors.New("plain text beyond loopback")
}

func (c *conn) Read(p []byte) (int, error) {
	stream, err := c.stream()
	if err != nil {
		return 0, err
	}
	return stream.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	stream, err := c.stream()
	if err != nil {
		return 0, err
	}
	return stream.Write(p)
}

func (c *conn) Close() error {
	c.owner.forget(c)
	return c.Conn.Close()
}

type replayed struct {
	net.Conn
	in io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.in.Read(p) }
