package proxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/run"
)

const (
	// idleTime is how long a client's connection may wait for its next request.
	idleTime       = 2 * time.Minute
	maxHeaderBytes = 256 << 10
)

// httpProxy serves CONNECT, requests for whole URLs, and the auto-config file.
type httpProxy struct {
	workers  *run.Group
	gate     *gate
	log      *slog.Logger
	server   *http.Server
	arrivals *handoff
}

// httpClient is a client that speaks HTTP.
type httpClient struct {
	*client
	relay  *relay
	closed chan struct{}
	once   sync.Once
}

func (c *httpClient) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.client.Close()
}

type clientKey struct{}

func startHTTP(workers *run.Group, g *gate, log *slog.Logger) *httpProxy {
	h := &httpProxy{workers: workers, gate: g, log: log, arrivals: &handoff{make(chan net.Conn), workers.Context().Done()}}
	h.server = &http.Server{
		Handler: h, ReadHeaderTimeout: requestTime, IdleTimeout: idleTime, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return workers.Context() },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, conn)
		},
	}
	workers.Go(func() { _ = h.server.Serve(h.arrivals) }) // it ends with the workers
	return h
}

// serve returns when the connection has been closed.
func (h *httpProxy) serve(c *client) {
	conn := &httpClient{client: c, relay: newRelay(h.workers, h.gate, h.server.ErrorLog), closed: make(chan struct{})}
	defer conn.relay.close()
	select {
	case h.arrivals.conns <- conn:
		<-conn.closed
	case <-h.arrivals.done:
	}
}

// handoff is a net.Listener of connections that have been accepted elsewhere.
type handoff struct {
	conns chan net.Conn
	done  <-chan struct{}
}

func (l *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *handoff) Close() error   { return nil }
func (l *handoff) Addr() net.Addr { return &net.TCPAddr{} }

func (h *httpProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(clientKey{}).(*httpClient)
	if r.Method != http.MethodConnect && !r.URL.IsAbs() {
		serveAutoConfig(w, r, c.LocalAddr())
		return
	}
	ctx, err := h.gate.admit(r.Context(), c.pass, tokenOf(r))
	switch {
	case err != nil:
		refuse(w, err)
	case r.Method == http.MethodConnect:
		h.connect(ctx, w, r, c)
	case r.URL.Scheme != "http":
		refuse(w, api.Errorf(api.ErrInvalid, "a URL must begin with http://; ask for anything else with CONNECT"))
	default:
		c.relay.serve(w, r.WithContext(ctx))
	}
}

// tokenOf takes a bearer token, or the password of basic authentication, or else its user.
func tokenOf(r *http.Request) string {
	credentials := r.Header.Get("Proxy-Authorization")
	if scheme, token, _ := strings.Cut(credentials, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	user, password, _ := (&http.Request{Header: http.Header{"Authorization": {credentials}}}).BasicAuth()
	return cmp.Or(password, user)
}

func (h *httpProxy) connect(ctx context.Context, w http.ResponseWriter, r *http.Request, c *httpClient) {
	host, port, ok := discovery.SplitAddress(r.Host)
	if !ok {
		refuse(w, api.Errorf(api.ErrInvalid, "CONNECT needs a HOST:PORT, such as wiki.kith:443"))
		return
	}
	// The request's context also ends with a half-close, after which the client may still read.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(h.workers.Context(), cancel)()
	service, err := h.gate.dial(ctx, host, port)
	if err != nil {
		w.Header().Set("Connection", "close") // what the client has sent ahead is no request
		refuse(w, err)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err == nil {
		defer conn.Close()
		_, err = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	}
	if err != nil {
		_ = service.Reset()
		return
	}
	ahead := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	duplex.Splice(ctx, &client{Conn: c.Conn, tcp: c.tcp, in: bufio.NewReader(io.MultiReader(ahead, c.in))}, service)
}

// refuse answers in plain text, so that a name in the error stays text.
func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	switch {
	case errors.Is(err, errNoToken):
		w.Header().Set("Proxy-Authenticate", `Basic realm="Kith"`)
		status = http.StatusProxyAuthRequired
	case errors.Is(err, api.ErrDenied):
		status = http.StatusForbidden
	case errors.Is(err, api.ErrInvalid):
		status = http.StatusBadRequest
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, "peer: "+strings.ToValidUTF8(err.Error(), "?"), status)
}

// plainAddress matches a HOST:PORT that can stand in a script as it is.
var plainAddress = regexp.MustCompile(`^([\w.-]+|\[[[:xdigit:]:.]+\]):\d+$`)

// serveAutoConfig sends browsers to the address at which they have just reached the proxy.
func serveAutoConfig(w http.ResponseWriter, r *http.Request, local net.Addr) {
	if r.URL.Path != "/proxy.pac" && r.URL.Path != "/" {
		http.Error(w, "This is the proxy of a Kith peer. Its auto-config file is /proxy.pac.", http.StatusNotFound)
		return
	}
	address := r.Host
	if !plainAddress.MatchString(address) {
		address = local.String()
	}
	w.Header().Set("Content-Type", "application/x-ns-proxy-autoconfig")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	fmt.Fprintf(w, `function FindProxyForURL(url, host) {
  return /\.kith\.?$/i.test(host) ? %q : "DIRECT";
}
`, "PROXY "+address)
}
