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
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication"
	"example.com/kith/replication/topics/multicast"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// maxWireBytes holds a page, which may end with an entry of the largest size.
	maxWireBytes = 4 << 20
	// callTimeout bounds a request that is answered without waiting.
	callTimeout = 2 * time.Second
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
	// Retention is how long the messages that this peer appends are kept. The
	// default is a day.
	Retention time.Duration
}

// Service implements kith.v1.TopicService. It does nothing until it is used.
type Service struct {
	cfg  Config
	self peer.ID
	rpc  *overlay.Service

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// mu guards the maps, and all that changes in a relay.
	mu     sync.Mutex
	queues map[string][]*publication // a group is present while its appender runs
	relays map[string]*relay
}

// Start registers the service. Call it before the network joins.
func Start(cfg Config) *Service {
	cfg.Tree, cfg.Retention = cmp.Or(cfg.Tree, multicast.Nearest), cmp.Or(cfg.Retention, 24*time.Hour)
	s := &Service{cfg: cfg, self: cfg.Network.ID(), queues: map[string][]*publication{}, relays: map[string]*relay{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.rpc = cfg.Network.Service("topics", maxWireBytes, s.handle)
	return s
}

// Close ends the subscriptions and the appends in flight.
func (s *Service) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// root returns the replica that should append for a group, and head its tree.
func (s *Service) root(ctx context.Context, group string) (peer.ID, error) {
	return s.cfg.Groups.Preferred(ctx, group, space)
}

// call gives up after limit, or when the monitor finds the peer dead.
func (s *Service) call(ctx context.Context, to peer.ID, limit time.Duration, req *pb.Request) (*pb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer s.cfg.Monitor.OnDeparture(to, cancel)()
	raw, err := s.rpc.Call(ctx, to, wire.Encode(req))
	if err != nil {
		return nil, err
	}
	res := &pb.Response{}
	return res, proto.Unmarshal(raw, res)
}

func (s *Service) handle(ctx context.Context, from peer.ID, raw []byte) ([]byte, error) {
	req := &pb.Request{}
	if err := proto.Unmarshal(raw, req); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "malformed request about topics: %w", err)
	}
	var res *pb.Response
	var err error
	switch body := req.Body.(type) {
	case *pb.Request_Append:
		res, err = s.onAppend(ctx, req.Group, body.Append)
	case *pb.Request_Join:
		res, err = s.onJoin(ctx, req.Group, from)
	case *pb.Request_Leave:
		s.onLeave(req.Group, from)
	case *pb.Request_Probe:
		res, err = s.onProbe(req.Group, from)
	case *pb.Request_Pull:
		res, err = s.onPull(ctx, req.Group, from, body.Pull)
	default:
		err = api.Errorf(api.ErrUnavailable, "the peer does not know this request about topics; upgrade it")
	}
	return wire.Encode(res), err
}
