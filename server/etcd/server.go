// Package etcd serves the etcd v3 API from an ordered group: as gRPC, and as JSON under /v3/.
// Package keyspace evaluates its requests, and package watch has its watchers.
package etcd

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/access"
	"example.com/kith/internal/grpcsplit"
	"example.com/kith/internal/guesses"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	"example.com/kith/server"
	"example.com/kith/server/etcd/keyspace"
	"example.com/kith/server/etcd/watch"
)

// closeGrace is how long requests in flight may run on after Close.
const closeGrace = time.Second

// Config names what a Server is built on.
type Config struct {
	// Address is a HOST:PORT. Without TLS it must be on loopback.
	Address string
	// TLS says that UseTLS is called before Serve. Every client then needs a certificate or a token.
	TLS   bool
	Group string
	// ProgressEvery is how often an idle watcher that has asked for it hears the revision.
	ProgressEvery time.Duration
	// Network and Name are those of this peer.
	Network, Name string
	Groups        *replication.Service
	Tokens        Tokens
	Refusals      *access.Refusals
	Logger        *slog.Logger
}

// Server is the etcd API on one address.
type Server struct {
	listener *listener
	socket   *grpcsplit.Splitter
	grpc     *grpc.Server
	http     *http.Server
	hub      *watch.Hub
	// streams ends the calls that have no end of their own, and owns their goroutines.
	streams *run.Group
	serving sync.WaitGroup
}

// Listen opens the address. Nothing is answered before Serve.
func Listen(cfg Config) (*Server, error) {
	l, err := listen(cfg.Address, cfg.TLS)
	if err != nil {
		return nil, err
	}
	g := newGroup(cfg)
	s := &Server{listener: l, hub: g.hub}
	s.streams, _ = run.NewGroup()
	door := &door{group: g, open: !cfg.TLS, tokens: cfg.Tokens, refusals: cfg.Refusals, streams: s.streams, log: cfg.Logger}
	s.grpc = newGRPC(door)
	gateway := newGateway(door)
	kv := kvService{group: g}
	line := queue{kv}
	for _, to := range []grpc.ServiceRegistrar{s.grpc, gateway} {
		pb.RegisterKVServer(to, kv)
		pb.RegisterWatchServer(to, watchService{group: g, streams: s.streams})
		pb.RegisterLeaseServer(to, leaseService{group: g, streams: s.streams})
		pb.RegisterClusterServer(to, clusterService{group: g, name: cfg.Name, tls: cfg.TLS})
		pb.RegisterMaintenanceServer(to, maintenanceService{group: g})
		pb.RegisterAuthServer(to, authService{door: door})
		to.RegisterService(lockService(line), nil)
		to.RegisterService(electionService(line), nil)
	}
	healthpb.RegisterHealthServer(s.grpc, health.NewServer())
	s.http = &http.Server{
		Handler:           gateway,
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: guesses.StrangerTime,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug), // strangers can cause any number
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetUnencryptedHTTP2(true) // the listener does the TLS
	return s, nil
}

const maxHeaderBytes = 16 << 10

func newGRPC(d *door) *grpc.Server {
	const (
		// Workers keep their stacks from call to call. Calls beyond them get goroutines.
		workers = 64
		// A fixed window spares the pings by which grpc-go would measure the link.
		window = 1 << 20
	)
	return grpc.NewServer(
		grpc.MaxRecvMsgSize(keyspace.MaxMessageBytes),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(grpcproto.Name)}),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.NumStreamWorkers(workers),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		grpc.InTapHandle(d.screen),
		grpc.UnaryInterceptor(d.unary),
		grpc.StreamInterceptor(d.stream),
	)
}

// codec counts a request's elements before it decodes them.
type codec struct{ encoding.CodecV2 }

func (codec) Unmarshal(data mem.BufferSlice, msg any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return server.Unmarshal(whole.ReadOnlyData(), msg.(proto.Message))
}

// UseTLS shows a certificate from now on, and admits the clients whose own are signed by
// an authority in clientCAFile, unless that is empty.
func (s *Server) UseTLS(certFile, keyFile, clientCAFile string) error {
	return s.listener.useTLS(certFile, keyFile, clientCAFile)
}

// Addr returns the address that it listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Serve answers until Close.
func (s *Server) Serve() {
	s.socket = grpcsplit.New(s.listener)
	// These end only when Close has closed their listeners, which retry after every failure.
	s.serving.Go(func() { _ = s.http.Serve(s.socket.Rest()) })
	s.serving.Go(func() { _ = s.grpc.Serve(s.socket.GRPC()) })
}

// Close ends the streams, gives the other calls a moment, and then cuts every connection.
func (s *Server) Close() (err error) {
	if s.socket != nil {
		err = s.socket.Close()
	} else {
		err = s.listener.Close()
	}
	s.streams.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.serving.Go(s.grpc.GracefulStop)
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // its only error is the listener's, which Shutdown has closed
	}
	s.serving.Wait()
	s.streams.Wait()
	_ = s.hub.Close() // it never fails
	return err
}
