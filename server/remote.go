package server

import (
	"context"
	"math"
	"net/http"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"

	"example.com/kith/internal/access"
	"example.com/kith/internal/socket"
)

// mount serves the methods as Connect, JSON and gRPC.
func mount(rpc *connect.Server) *http.ServeMux {
	mux := http.NewServeMux()
	connecthttp.Mount(mux, rpc,
		connecthttp.WithCodecs(connectproto.NewBinaryCodec(), newJSONCodec()),
		connecthttp.WithReadMaxBytes(socket.MaxMessageBytes),
		connecthttp.WithCompressMinBytes(math.MaxInt32)) // compression only costs time on a local socket
	return mux
}

// HandlerFor serves the API over HTTP to one guest or token, which must not be nil.
func (s *Server) HandlerFor(caller *access.Caller) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.remote.ServeHTTP(w, r.WithContext(access.WithCaller(r.Context(), caller)))
	})
}

// CallFor serves one call of a guest or token, which must not be nil, on a stream
// of any transport. An error is a *connect.Error.
func (s *Server) CallFor(ctx context.Context, caller *access.Caller, procedure string, stream connect.ServerStream) error {
	return s.rpc.Call(access.WithCaller(ctx, caller), procedure, nil, stream)
}
