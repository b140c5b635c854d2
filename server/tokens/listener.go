package tokens

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/guesses"
)

// API is the control API, as callers with grants get it.
type API interface {
	HandlerFor(*access.Caller) http.Handler
	Refusals() *access.Refusals
}

// Listener serves the API on a TCP address to the bearers of tokens. It speaks TLS,
// and on loopback plain text too.
type Listener struct {
	api          API
	verifier     *Verifier
	certificates *certificates
	connections  *connections
	errors       *connecthttp.ErrorWriter
	http         *http.Server
	serving      sync.WaitGroup
}

type connKey struct{}

// Listen opens HOST:PORT. Nothing is answered before Serve.
func Listen(addr string, control API, verifier *Verifier) (*Listener, error) {
	certificates, err := newCertificates(verifier)
	if err != nil {
		return nil, err
	}
	socket, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the API: %w; choose another --api address", err)
	}
	l := &Listener{api: control, verifier: verifier, certificates: certificates, errors: connecthttp.NewErrorWriter()}
	l.connections = &connections{
		Listener:   descriptors.Process.Listener(socket, descriptors.API, maxConnections),
		allowPlain: socket.Addr().(*net.TCPAddr).IP.IsLoopback(), kept: map[*access.Caller]int{},
		// Without tickets every connection is proved for the token that it names.
		tls: &tls.Config{GetCertificate: certificates.choose, NextProtos: []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true},
	}
	l.http = &http.Server{
		Handler:           http.HandlerFunc(l.serve),
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 2 * access.MaxCalls, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
		ReadHeaderTimeout: guesses.StrangerTime,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          slog.NewLogLogger(verifier.cfg.Logger.Handler(), slog.LevelDebug), // strangers can cause any number
	}
	l.http.Protocols.SetHTTP1(true)
	l.http.Protocols.SetUnencryptedHTTP2(true)
	return l, nil
}

// Serve answers until Close.
func (l *Listener) Serve() {
	l.verifier.Follow()
	l.serving.Go(func() { _ = l.http.Serve(l.connections) }) // it ends only with Close: the listener retries after every failure
}

// Addr returns the address that it listens on.
func (l *Listener) Addr() string { return l.connections.Addr().String() }

// Pin returns the key of the peer's own certificate, as curl's --pinnedpubkey takes it.
func (l *Listener) Pin() string { return l.certificates.pin() }

// UseCertificate shows the operator's certificate from now on, or with empty paths the peer's own.
func (l *Listener) UseCertificate(certFile, keyFile string) error {
	if certFile == "" {
		l.certificates.operators.Store(nil)
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot load the API's certificate from %s and %s: %w", certFile, keyFile, err)
	}
	l.certificates.operators.Store(&certificate)
	return nil
}

// Close gives the calls in flight a moment, and then cuts every connection.
func (l *Listener) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if l.http.Shutdown(ctx) != nil {
		_ = l.http.Close() // its only error is the listener's, which Shutdown has closed
	}
	_ = l.connections.Close() // if Serve never ran
	l.serving.Wait()
	return nil
}

func (l *Listener) serve(w http.ResponseWriter, r *http.Request) {
	caller, err := l.verifier.Authenticate(r.Context(), r.RemoteAddr, bearer(r.Header.Get("Authorization")))
	if err != nil {
		l.api.Refusals().Note(r.RemoteAddr, "authentication", err) // not the path, which a stranger chooses
		w.Header().Set("WWW-Authenticate", `Bearer realm="Kith"`)
		w.Header().Set("Connection", "close")
		l.refuse(w, r, connect.NewError(connect.CodeUnauthenticated, err.Error()))
		return
	}
	if !l.connections.keep(r.Context().Value(connKey{}).(*conn), caller) {
		w.Header().Set("Connection", "close")
	}
	l.api.HandlerFor(caller).ServeHTTP(w, r)
}

// refuse answers gRPC in its own way. All else gets the status 401, which Connect's streams understand too.
func (l *Listener) refuse(w http.ResponseWriter, r *http.Request, refusal error) {
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		r = r.Clone(r.Context())
		r.Method, r.Header = http.MethodPost, http.Header{"Content-Type": {"application/json"}}
	}
	_ = l.errors.Write(w, r, refusal) // it fails only if the client has gone
}

// bearer returns the token in an Authorization header, or "".
func bearer(header string) string {
	scheme, token, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
