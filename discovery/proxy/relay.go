package proxy

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync/atomic"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
)

// maxKept bounds the connections that a relay keeps for its client's next requests.
const maxKept = 8

var errSentOnce = errors.New("the connection broke after the request was sent")

// relay passes on the plain HTTP requests of one client connection, one at a time.
// It shares its connections with no other, so each new client may go to another
// holder, and nobody uses a connection that was allowed to someone else.
type relay struct {
	workers   *run.Group
	gate      *gate
	transport *http.Transport
	log       *log.Logger
	caller    *access.Caller // for whom the transport's connections were made
}

// attempt is how far one request has come.
type attempt struct{ sent, reused atomic.Bool }

type attemptKey struct{}

func newRelay(workers *run.Group, g *gate, log *log.Logger) *relay {
	r := &relay{workers: workers, gate: g, log: log}
	r.transport = r.newTransport()
	return r
}

func (r *relay) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: r.dial, DisableCompression: true, MaxIdleConns: maxKept, MaxIdleConnsPerHost: 1, IdleConnTimeout: idleTime,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

func (r *relay) close() { r.transport.CloseIdleConnections() }

func (r *relay) dial(ctx context.Context, _, address string) (net.Conn, error) {
	// The transport would repeat a request that it takes for harmless. That is the client's choice.
	if ctx.Value(attemptKey{}).(*attempt).sent.Load() {
		return nil, errSentOnce
	}
	host, port, ok := discovery.SplitAddress(address)
	if !ok {
		return nil, api.Errorf(api.ErrInvalid, "%.100q has no valid port", address)
	}
	// A guest dials by an HTTP call of its own, which must not report to this request's trace.
	untraced, cancel := context.WithCancel(access.WithCaller(r.workers.Context(), access.CallerOf(ctx)))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	service, err := r.gate.dial(untraced, host, port)
	if err != nil {
		return nil, err
	}
	return service.NetConn(discovery.Caller{}, r.workers.Start)
}

func (r *relay) serve(w http.ResponseWriter, req *http.Request) {
	if caller := access.CallerOf(req.Context()); caller != r.caller {
		r.close()
		r.caller, r.transport = caller, r.newTransport()
		r.transport.MaxIdleConns = 1 // a token's quota counts only the client's connection
	}
	a := &attempt{}
	ctx := httptrace.WithClientTrace(context.WithValue(req.Context(), attemptKey{}, a), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			a.sent.Store(true)
			a.reused.Store(info.Reused)
		},
	})
	w.Header()["Content-Type"] = nil // or net/http would guess one that the service has not given
	reverse := httputil.ReverseProxy{
		Transport: r.transport, FlushInterval: -1, ErrorLog: r.log, Rewrite: keepAsSent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if a.reused.Load() {
				// A client knows what to do when a connection that it has kept breaks.
				panic(http.ErrAbortHandler)
			}
			refuse(w, err)
		},
	}
	reverse.ServeHTTP(w, req.WithContext(ctx))
}

// keepAsSent restores what ReverseProxy takes out for servers that trust their proxy.
func keepAsSent(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery }
