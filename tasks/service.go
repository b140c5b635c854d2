// Package tasks runs commands and operations on the peers that are least busy,
// and again elsewhere when those die.
//
// A task is a record in the main group. Its keeper, at first the submitting peer,
// finds workers for it and watches them. A worker enters its run in the record,
// and only a run that is listed there can save a checkpoint or commit the result.
// So keepers need not agree: a second one wastes messages, and does no harm.
package tasks

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/discovery"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/plugins"
	"example.com/kith/replication"
	"example.com/kith/tasks/placement"
	pb "example.com/kith/tasks/taskpb"
)

const (
	maxWireBytes = 2*pageBytes + 1<<10
	// holdTime is the longest that a worker holds a request while it has no news.
	holdTime = 2 * time.Second
	// answerTime is how long a worker has beyond that.
	answerTime = 2 * time.Second
	retryEvery = 250 * time.Millisecond
	// parallelism bounds the transactions that one request has under way.
	parallelism = 16
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// Groups is what tasks need of replication.
type Groups interface {
	Read(context.Context, replication.Key) (replication.Object, error)
	Scan(ctx context.Context, prefix replication.Key, from string, limit uint32) ([]replication.Object, string, error)
	Follow(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
	Transact(context.Context, replication.Update) (replication.Outcome, error)
	Preferred(ctx context.Context, group, purpose string) (peer.ID, error)
}

// Objects is what tasks need of users' objects, to run operations on them.
type Objects interface {
	CheckCall(context.Context, *kithv1.TxnRequest) error
	CallHere(context.Context, *kithv1.TxnRequest) ([]byte, error)
	Delete(context.Context, *kithv1.TxnRequest) error
	Result(ctx context.Context, group, requestID string, wait bool) ([]*kithv1.StepResult, error)
}

// Config names what a Service is built on.
type Config struct {
	Network   *overlay.Network
	Monitor   *monitor.Monitor
	Directory *discovery.Directory
	Groups    Groups
	Objects   Objects
	Library   *plugins.Library
	Logger    *slog.Logger
	// DataDir is the peer's, as an absolute path.
	DataDir string
	Seed    platform.Seed
}

// Service implements kith.v1.TaskService.
type Service struct {
	cfg   Config
	self  peer.ID
	rpc   *overlay.Service
	store store

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	worker *worker
	keeper *keeper
}

// Start registers the service, which runs nothing until Offer. Call it before the
// network joins.
func Start(cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, self: cfg.Network.ID(), store: store{cfg.Groups}}
	if err := os.RemoveAll(s.scratchDir()); err != nil { // what a crash has left
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.worker = &worker{Service: s, runs: map[string]*activeRun{}, changed: newBell()}
	s.keeper = &keeper{
		Service: s, began: time.Now(), jobs: map[string]*job{}, changed: newBell(), doubt: newBell(),
		placer: placement.New[peer.ID](cfg.Seed.Rand("placement")),
	}
	s.rpc = cfg.Network.Service("tasks", maxWireBytes, s.worker.handle)
	s.running.Go(s.worker.announceLevel)
	s.running.Go(s.keeper.dispatch)
	s.running.Go(s.keeper.adoptOrphans)
	return s, nil
}

// Close stops this peer's runs. Their tasks go on elsewhere.
func (s *Service) Close() error {
	s.worker.mu.Lock() // so that no run starts during Wait
	s.stop()
	s.worker.mu.Unlock()
	s.running.Wait()
	return nil
}

func (s *Service) scratchDir() string { return filepath.Join(s.cfg.DataDir, "checkpoints") }

func (s *Service) call(ctx context.Context, to peer.ID, limit time.Duration, req *pb.Request) (*pb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	raw, err := s.rpc.Call(ctx, to, encode(req))
	if err != nil {
		return nil, err
	}
	res := &pb.Response{}
	return res, proto.Unmarshal(raw, res)
}

// alert has runs look at their record now. One that is missed does so within recheckEvery.
func (s *Service) alert(ctx context.Context, runs []*pb.Run) {
	var calls sync.WaitGroup
	for _, r := range runs {
		calls.Go(func() {
			_, _ = s.call(ctx, peer.ID(r.Worker), retryEvery, &pb.Request{Token: r.Token, Body: &pb.Request_Recheck{}})
		})
	}
	calls.Wait()
}

// departed reports whether a peer is known to be dead or to have left.
func (s *Service) departed(id peer.ID) bool {
	m, known := s.cfg.Monitor.Member(id)
	return known && m.State >= monitor.Dead
}

// encode cannot fail: every string was checked to be UTF-8 on its way in.
func encode(m proto.Message) []byte {
	raw, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return raw
}

// bell wakes one goroutine, now or when it next waits.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() { run.Wake(b) }

// transient reports whether a request may succeed once there is a quorum.
func transient(err error) bool {
	code := api.Code(err)
	return code == api.Code(api.ErrUnavailable) || code == api.Code(api.ErrUnknown)
}

// persist repeats a step that is safe to repeat until it has a verdict, or ctx ends.
func persist(ctx context.Context, step func() error) error {
	for {
		if err := step(); !transient(err) || !run.Sleep(ctx, retryEvery) {
			return err
		}
	}
}
