package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/guesses"
)

const (
	maxConnections = 4096
	// strangerBytes is about how much is read of a connection that has shown nothing.
	strangerBytes = 64 << 10
)

// listener does the TLS, and bounds what strangers and each token can keep open.
type listener struct {
	net.Listener
	tls       atomic.Pointer[tls.Config] // nil for plain text
	strangers guesses.Strangers
}

func listen(addr string, withTLS bool) (*listener, error) {
	local, err := net.ResolveTCPAddr("tcp", addr)
	if err == nil && !withTLS && !local.IP.IsLoopback() {
		return nil, api.Errorf(api.ErrInvalid, "the etcd API on %s would be open to other machines; give --etcd-cert and --etcd-key, or an address such as 127.0.0.1:2379", addr)
	}
	var socket net.Listener
	if err == nil {
		socket, err = net.ListenTCP("tcp", local)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot serve the etcd API: %w; choose another --etcd address", err)
	}
	return &listener{Listener: descriptors.Process.Listener(socket, descriptors.API, maxConnections)}, nil
}

func (l *listener) useTLS(certFile, keyFile, clientCAFile string) error {
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot load the etcd API's certificate from %q and %q: %w", certFile, keyFile, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS12}
	if clientCAFile != "" {
		pem, err := os.ReadFile(clientCAFile)
		if err != nil {
			return api.Errorf(api.ErrInvalid, "cannot read the authority of the etcd API's clients: %w", err)
		}
		config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(pem) {
			return api.Errorf(api.ErrInvalid, "%s has no certificate in PEM", clientCAFile)
		}
	}
	l.tls.Store(config)
	return nil
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if descriptors.IsSurplus(raw) {
			_ = raw.Close()
			continue
		}
		c := &conn{Conn: raw, known: make(chan struct{}), noStranger: func() {}}
		c.readOn = sync.OnceFunc(func() { close(c.known) })
		config := l.tls.Load()
		if config == nil {
			c.readOn()
			return c, nil
		}
		c.Conn = tls.Server(raw, config)
		c.noStranger = l.strangers.Add(eviction{raw, c.readOn})
		return c, nil
	}
}

// eviction is a stranger's connection, whose reader has to be woken to find it closed.
type eviction struct {
	net.Conn
	wake func()
}

func (e eviction) Close() error {
	defer e.wake()
	return e.Conn.Close()
}

// conn looks like plain text to both servers.
type conn struct {
	net.Conn
	noStranger func()
	// Past strangerBytes, Read waits for known, which readOn closes.
	known       chan struct{}
	readOn      func()
	bytesRead   atomic.Int64
	publicCalls atomic.Int64

	handshake sync.Once
	// certified says that the client has shown a certificate of the operator's authority.
	certified atomic.Bool

	mu sync.Mutex
	// leave is set once a token has been shown, whose quota the connection then counts in.
	leave  func()
	closed bool
}

// localAddr leads a handler to its connection, since that is all of one that gRPC passes on.
type localAddr struct {
	net.Addr
	conn *conn
}

func (c *conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

func (c *conn) isStranger() bool {
	select {
	case <-c.known:
		return false
	default:
		return true
	}
}

func (c *conn) Read(p []byte) (int, error) {
	if c.bytesRead.Load() > strangerBytes {
		<-c.known
	}
	n, err := c.Conn.Read(p)
	c.bytesRead.Add(int64(n))
	c.handshake.Do(func() {
		if secure, is := c.Conn.(*tls.Conn); is && n > 0 && len(secure.ConnectionState().VerifiedChains) > 0 {
			c.certified.Store(true)
			c.noStranger()
			c.readOn()
		}
	})
	return n, err
}

// keepFor lets the connection stay open for the bearer of a token.
func (c *conn) keepFor(ctx context.Context, caller *access.Caller) error {
	c.mu.Lock()
	kept := c.leave != nil
	c.mu.Unlock()
	if kept {
		return nil
	}
	leave, err := caller.Quota.Enter(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leave != nil || c.closed {
		leave()
		return nil
	}
	c.leave = sync.OnceFunc(leave)
	c.noStranger()
	c.readOn()
	return nil
}

func (c *conn) Close() error {
	c.mu.Lock()
	if c.closed = true; c.leave != nil {
		c.leave()
	}
	c.mu.Unlock()
	c.noStranger()
	defer c.readOn()
	return c.Conn.Close()
}
