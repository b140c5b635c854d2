// Package server serves a peer's control API: as gRPC and Connect on the Unix
// socket in its data directory, and to clients in the same process.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"
	"google.golang.org/grpc"

	"example.com/kith/internal/access"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/grpcsplit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/socket"
)

// closeGrace is how long calls in flight may run on after Close, and again how
// long their answers may take to be sent.
const closeGrace = time.Second

// Service adds the methods of one service to the API. Handlers return errors
// with the kinds of package api, and a unary one always has a deadline.
type Service func(*connect.Server)

// Server is a peer's control API.
type Server struct {
	rpc     *connect.Server
	remote  http.Handler // for guests and tokens, who get no profiles
	http    *http.Server
	grpc    *grpc.Server
	socket  *grpcsplit.Splitter
	dataDir string
	serving sync.WaitGroup

	refusals *access.Refusals

	ready     chan struct{}
	stopping  context.Context // ends the calls in flight
	stopCalls context.CancelFunc
	calls     *run.Group
}

// New serves only clients in this process. Calls wait for Ready. The observers
// see each call's error while it still has its kind.
func New(observers []connect.ServerInterceptor, services ...Service) *Server {
	s := &Server{ready: make(chan struct{}), refusals: access.NewRefusals(slog.New(slog.DiscardHandler))}
	s.calls, _ = run.NewGroup()
	s.stopping, s.stopCalls = context.WithCancel(context.Background())
	s.rpc = connect.NewServer(slices.Insert([]connect.ServerInterceptor{encodeErrors, containPanics, refuseSurplus, s.admit, s.authorise}, 1, observers...)...)
	for _, register := range services {
		register(s.rpc)
	}
	s.remote = mountRemote(s.rpc)
	return s
}

// Start is New with a socket in dataDir, whose lock the caller holds.
func Start(dataDir string, log *slog.Logger, observers []connect.ServerInterceptor, services ...Service) (*Server, error) {
	listener, err := socket.Listen(dataDir)
	if err != nil {
		return nil, fmt.Errorf("cannot create the control socket: %w", err)
	}
	s := New(observers, services...)
	s.refusals = access.NewRefusals(log)
	s.dataDir, s.socket = dataDir, grpcsplit.New(descriptors.Process.Listener(listener, descriptors.Control, 0))
	mux := mount(s.rpc)
	mux.HandleFunc("GET /debug/pprof/{name}", s.serveProfile)
	s.http = &http.Server{
		Handler:           descriptors.CloseSurplus(mux),
		ConnContext:       descriptors.ConnContext,
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: defaultTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetUnencryptedHTTP2(true)
	s.grpc = newGRPC(s.rpc)
	// These end only when Close has closed their listeners, which retry after every failure.
	s.serving.Go(func() { _ = s.http.Serve(s.socket.Rest()) })
	s.serving.Go(func() { _ = s.grpc.Serve(s.socket.GRPC()) })
	return s, nil
}

// Ready lets calls through. Call it once, when the peer has joined its network.
func (s *Server) Ready() { close(s.ready) }

// IsReady reports whether Ready has been called.
func (s *Server) IsReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// Transport reaches the API from within this process.
func (s *Server) Transport() connect.Transport { return connectinprocess.New(s.rpc) }

// Close refuses new calls, gives those in flight a moment to finish, and
// cancels the rest. No handler is running when it returns.
func (s *Server) Close() (err error) {
	s.calls.Stop()
	overdue := time.AfterFunc(closeGrace, s.stopCalls)
	defer overdue.Stop()
	if s.socket != nil {
		err = s.closeSocket()
	}
	s.calls.Wait()
	s.stopCalls()
	return err
}

func (s *Server) closeSocket() error {
	removeErr := os.Remove(socket.Path(s.dataDir))
	if errors.Is(removeErr, os.ErrNotExist) {
		removeErr = nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*closeGrace)
	defer cancel()
	closeErr := s.socket.Close()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.serving.Go(s.grpc.GracefulStop)
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // its only error is the listener's, which Shutdown has closed
	}
	s.serving.Wait()
	return errors.Join(closeErr, removeErr)
}
