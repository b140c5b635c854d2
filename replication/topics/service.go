// Package topics delivers messages reliably and in one total order.
//
// The topics of a replica group share a log of replicated objects, so the quorum
// fixes the order. One replica batches the appends and is the root of a
// multicast tree of the peers that have subscribers. Both roles only save work:
// any peer can append to the log, and any can read from it what it has missed.
package topics

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication"
	"example.com/kith/replication/topics/multicast"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// maxWireBytes holds a page, which may end with an entry of the largest size.
	maxWireBytes = 4 << 20
	// callTimeout bounds a request that is answered without waiting.
	callTimeout = 2 * time.Second
	// pageTimeout bounds a page on a slow link, while its source gives signs of life.
	pageTimeout = 5 * time.Minute
	retryEvery  = 200 * time.Millisecond
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// Groups is what topics need of replication.
type Groups interface {
	Read(context.Context, replication.Key) (replication.Object, error)
	Scan(ctx context.Context, prefix replication.Key, from string, limit uint32) ([]replication.Object, string, error)
	Follow(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
	Transact(context.Context, replication.Update) (replication.Outcome, error)
	Preferred(ctx context.Context, group, purpose string) (peer.ID, error)
	KnownTraits(group string) replication.Traits
}

// Config names what a Service is built on.
type Config struct {
	Network *overlay.Network
	Monitor *monitor.Monitor
	Groups  Groups
	Logger  *slog.Logger
	// Tree is how this peer chooses its parents.
	Tree multicast.Heuristic
	// Retention holds for the messages that this peer appends.
	Retention Retention
}

// Service implements kith.v1.TopicService. It does nothing until it is used.
type Service struct {
	groups   Groups
	peers    *peers
	appender *appender
	relays   *relays

	ctx     context.Context
	workers *run.Group
}

// Start registers the service. Call it before the network joins.
func Start(cfg Config) *Service {
	workers, ctx := run.NewGroup()
	p := &peers{self: cfg.Network.ID(), monitor: cfg.Monitor, groups: cfg.Groups}
	s := &Service{groups: cfg.Groups, peers: p, ctx: ctx, workers: workers}
	s.appender = &appender{
		groups: cfg.Groups, retention: cfg.Retention.withDefaults(), ctx: ctx, workers: workers, queues: map[string][]*publication{},
	}
	s.relays = &relays{
		peers: p, tree: cmp.Or(cfg.Tree, multicast.Nearest), logger: cfg.Logger, ctx: ctx, workers: workers, byGroup: map[string]*relay{},
	}
	p.service = cfg.Network.Service("topics", maxWireBytes, rpc.Handle(s.handle))
	return s
}

// Close ends the subscriptions and the appends in flight.
func (s *Service) Close() error { return s.workers.Close() }

func (s *Service) handle(ctx context.Context, from peer.ID, req *pb.Request) (res *pb.Response, err error) {
	switch body := req.Body.(type) {
	case *pb.Request_Append:
		res, err = s.appender.onAppend(ctx, req.Group, body.Append)
	case *pb.Request_Join:
		res, err = s.relays.onJoin(ctx, req.Group, from)
	case *pb.Request_Leave:
		s.relays.onLeave(req.Group, from)
	case *pb.Request_Probe:
		res, err = s.relays.onProbe(req.Group, from)
	case *pb.Request_Pull:
		res, err = s.relays.onPull(ctx, req.Group, from, body.Pull)
	default:
		err = api.Errorf(api.ErrUnavailable, "the peer does not know this request about topics; upgrade it")
	}
	return res, err
}
