package server

import (
	"context"
	"io"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"

	"example.com/kith/internal/access"
	"example.com/kith/internal/socket"
)

// lastWords is how long a call that has been ended may take to send why.
const lastWords = 5 * time.Second

// mount serves the methods as Connect, JSON and gRPC.
func mount(rpc *connect.Server, options ...connecthttp.Option) *http.ServeMux {
	methods, mux := http.NewServeMux(), http.NewServeMux()
	mux.Handle("/", shareResponses(methods))
	connecthttp.Mount(methods, rpc, append([]connecthttp.Option{
		connecthttp.WithCodecs(binaryCodec{connectproto.NewBinaryCodec()}, newJSONCodec()),
		connecthttp.WithReadMaxBytes(socket.MaxMessageBytes),
		connecthttp.WithCompressMinBytes(math.MaxInt32), // compression only costs time on a local socket
	}, options...)...)
	return mux
}

// mountRemote takes no compressed requests, whose size in memory no quota would see.
func mountRemote(rpc *connect.Server) http.Handler {
	return mount(rpc, connecthttp.WithCompressors())
}

// HandlerFor serves the API over HTTP to one guest or token, which must not be nil.
func (s *Server) HandlerFor(caller *access.Caller) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := &remoteCall{caller: caller, body: &chargedBody{ReadCloser: r.Body, quota: caller.Quota}, response: http.NewResponseController(w)}
		defer call.end()
		r = r.WithContext(context.WithValue(access.WithCaller(r.Context(), caller), remoteCallKey{}, call))
		r.Body = call.body
		s.remote.ServeHTTP(w, r)
	})
}

// Refusals counts what guests and tokens were refused.
func (s *Server) Refusals() *access.Refusals { return s.refusals }

// remoteCall is the HTTP side of a call by a guest or token.
type remoteCall struct {
	caller *access.Caller
	body   *chargedBody

	mu       sync.Mutex
	response *http.ResponseController // nil once the handler has returned
}

type remoteCallKey struct{}

// remoteCallOf returns nil for a call by the peer's own operator.
func remoteCallOf(ctx context.Context) *remoteCall {
	call, _ := ctx.Value(remoteCallKey{}).(*remoteCall)
	return call
}

// interrupt frees a handler that waits for a caller which neither sends nor reads.
func (c *remoteCall) interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.response != nil { // these fail only on a connection that is closed already
		_ = c.response.SetWriteDeadline(time.Now().Add(lastWords))
		if !c.body.ended.Load() { // after its end, HTTP/1 would take the deadline for a broken connection
			_ = c.response.SetReadDeadline(time.Now())
		}
	}
}

func (c *remoteCall) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.response = nil
	c.body.end()
}

// chargedBody charges a request to its caller's quota as it arrives.
type chargedBody struct {
	io.ReadCloser
	quota *access.Quota
	ended atomic.Bool

	mu      sync.Mutex
	held    int64
	refused error
}

func (b *chargedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.ended.Store(err != nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refused == nil {
		b.refused = b.quota.Hold(int64(n))
	}
	if b.refused != nil {
		return 0, b.refused
	}
	b.held += int64(n)
	return n, err
}

func (b *chargedBody) refusal() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refused
}

// release gives back all but keep bytes.
func (b *chargedBody) release(keep int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	keep = min(keep, b.held)
	b.quota.Release(b.held - keep)
	b.held = keep
}

// end also keeps a reader that outlives the handler from charging more.
func (b *chargedBody) end() {
	b.mu.Lock()
	b.refused = http.ErrBodyReadAfterClose
	b.mu.Unlock()
	b.release(0)
}
