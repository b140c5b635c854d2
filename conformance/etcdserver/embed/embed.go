// Package embed has the names that k8s.io/apiserver's tests use to embed an etcd
// server, and starts the system under test instead. So those tests run unchanged.
package embed

import (
	"context"
	"net/url"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.uber.org/zap"

	"example.com/kith/conformance/cluster"
)

// Config is what the tests set. Only Dir and WatchProgressNotifyInterval have an effect.
type Config struct {
	Dir                         string
	WatchProgressNotifyInterval time.Duration

	Name, InitialCluster                  string
	ListenPeerUrls, AdvertisePeerUrls     []url.URL
	ListenClientUrls, AdvertiseClientUrls []url.URL
	ClientTLSInfo                         transport.TLSInfo
	UnsafeNoFsync                         bool
	QuotaBackendBytes                     int64
	ZapLoggerBuilder                      *zap.Logger
}

// NewConfig returns the defaults.
func NewConfig() *Config { return &Config{} }

// InitialClusterFromName gives a value for InitialCluster.
func (*Config) InitialClusterFromName(name string) string { return name }

// NewZapLoggerBuilder gives a value for ZapLoggerBuilder.
func NewZapLoggerBuilder(log *zap.Logger) *zap.Logger { return log }

// Etcd is a running server.
type Etcd struct {
	Server *Server
	closed chan error
}

// StartEtcd starts one member, as the tests expect, and returns when it is ready.
func StartEtcd(config *Config) (*Etcd, error) {
	started, err := cluster.StartSubject(context.Background(), cluster.Config{Dir: config.Dir, Members: 1, ProgressInterval: config.WatchProgressNotifyInterval})
	if err != nil {
		return nil, err
	}
	return &Etcd{Server: &Server{started}, closed: make(chan error)}, nil
}

// Err is closed by Close.
func (e *Etcd) Err() <-chan error { return e.closed }

// Close stops the server.
func (e *Etcd) Close() {
	e.Server.Stop()
	close(e.closed)
}

// Server is the server's process.
type Server struct{ cluster *cluster.Cluster }

// ReadyNotify returns a closed channel.
func (*Server) ReadyNotify() <-chan struct{} {
	ready := make(chan struct{})
	close(ready)
	return ready
}

// Stop kills the process.
func (s *Server) Stop() { s.cluster.Stop() }

// Cluster returns s, which is the only member.
func (s *Server) Cluster() *Server { return s }

// ClientURLs returns the member's address.
func (s *Server) ClientURLs() []string { return []string{"http://" + s.cluster.Endpoints[0]} }
