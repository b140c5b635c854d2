// Package proxy lets programs that know nothing of Kith reach its services by host
// name, through SOCKS5 and HTTP on one port. It connects to nothing else.
package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"example.com/kith/discovery"
	"example.com/kith/discovery/forward"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/run"
)

const (
	// requestTime is how long a client has to say what it wants.
	requestTime = 10 * time.Second
	// warnEvery bounds how often the log tells of refused connections.
	warnEvery = time.Minute
)

// Config holds what Start needs.
type Config struct {
	// Listen is a HOST:PORT.
	Listen string
	Dialer discovery.Dialer
	// Authenticate says whose an API token is. Every client needs one, unless Listen
	// is on loopback.
	Authenticate func(ctx context.Context, remoteAddr, token string) (*access.Caller, error)
	// Refusals counts those of tokens.
	Refusals *access.Refusals
	Logger   *slog.Logger
}

// Proxy is a running proxy.
type Proxy struct {
	listener *net.TCPListener
	workers  *run.Group
	gate     *gate
	http     *httpProxy
	log      *slog.Logger
	warned   atomic.Int64 // in Unix seconds
}

// Start listens, and serves until Close.
func Start(cfg Config) (*Proxy, error) { return start(cfg, net.IP.IsLoopback) }

func start(cfg Config, needsNoToken func(bound net.IP) bool) (*Proxy, error) {
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the proxy: %w; choose another address with --proxy", err)
	}
	p := &Proxy{listener: listener.(*net.TCPListener), log: cfg.Logger}
	p.workers, _ = run.NewGroup()
	p.gate = &gate{dialer: cfg.Dialer, authenticate: cfg.Authenticate, refusals: cfg.Refusals, open: needsNoToken(listener.Addr().(*net.TCPAddr).IP)}
	p.http = startHTTP(p.workers, p.gate, cfg.Logger)
	p.workers.Go(func() { forward.Accept(p.listener, p.serve, p.warn) })
	cfg.Logger.Info("serving the proxy", "address", listener.Addr().String(), "needs_token", !p.gate.open)
	return p, nil
}

// Close resets every connection.
func (p *Proxy) Close() error {
	p.workers.Stop()
	err := errors.Join(p.listener.Close(), p.http.server.Close())
	p.workers.Wait()
	return err
}

func (p *Proxy) warn(refusal error) {
	if now := time.Now().Unix(); time.Duration(now-p.warned.Load())*time.Second >= warnEvery {
		p.warned.Store(now)
		p.log.Warn("the proxy refuses connections", "error", refusal)
	}
}

// serve tells the protocols apart by the first byte, which in SOCKS is the version.
func (p *Proxy) serve(conn *net.TCPConn) {
	ctx := p.workers.Context()
	connected, disconnect := context.WithCancel(ctx)
	defer disconnect()
	c := &client{Conn: conn, tcp: duplex.TCP(conn), in: bufio.NewReader(conn), pass: p.gate.arrive(connected, conn)}
	defer context.AfterFunc(ctx, func() { _ = c.Reset() })()
	_ = conn.SetDeadline(time.Now().Add(requestTime)) // a broken connection fails below
	first, err := c.in.Peek(1)
	switch {
	case err != nil:
	case first[0] == socksVersion:
		if err := serveSOCKS(ctx, p.gate, c); err != nil {
			p.log.Debug("the proxy refused a SOCKS request", "error", err)
		}
	case first[0] == socks4Version:
		_, _ = c.Write(socks4Refusal()) // it is closed anyway
	default:
		_ = conn.SetDeadline(time.Time{})
		p.http.serve(c)
	}
}

// client is a connection to the proxy, of which some bytes may have been read ahead.
type client struct {
	net.Conn
	tcp  duplex.Stream
	in   *bufio.Reader
	pass *pass
}

func (c *client) Read(p []byte) (int, error) { return c.in.Read(p) }
func (c *client) CloseWrite() error          { return c.tcp.CloseWrite() }
func (c *client) Reset() error               { return c.tcp.Reset() }
