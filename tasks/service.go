// Package tasks runs commands and operations on the peers that are least busy,
// and again elsewhere when those die.
//
// A task is a record in the main group. Its scheduler, at first the submitting peer,
// finds workers for it and watches them. A worker enters its run in the record,
// and only a run that is listed there can save a checkpoint or commit the result.
// So schedulers need not agree: a second one wastes messages, and does no harm.
package tasks

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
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
	"example.com/kith/overlay/rpc"
	"example.com/kith/plugins"
	"example.com/kith/replication"
	"example.com/kith/tasks/allot"
	"example.com/kith/tasks/external"
	"example.com/kith/tasks/files"
	"example.com/kith/tasks/placement"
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
	files.Groups
	Read(context.Context, replication.Key) (replication.Object, error)
	Follow(ctx context.Context, prefix replication.Key, fn func([]replication.Object, bool) error) error
	Preferred(ctx context.Context, group, purpose string) (peer.ID, error)
	KnownTraits(group string) replication.Traits
	NextIncarnation() <-chan struct{}
	FirstVersion(group string) uint64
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
	// Shortage returns an error while the disk that holds it is nearly full.
	Shortage func() error
	Seed     platform.Seed
}

// Service is one peer's scheduler and worker.
type Service struct {
	store      store
	peers      *peers
	operations *operations
	worker     *worker
	scheduler  *scheduler
	explainer  *explainer
	files      *taskFiles
	running    *run.Group
}

// Start registers the service, which runs nothing until Offer. Call it before the
// network joins.
func Start(cfg Config) (*Service, error) {
	if err := os.RemoveAll(scratchDir(cfg.DataDir)); err != nil { // what a crash has left
		return nil, err
	}
	draining, err := wasDraining(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	running, ctx := run.NewGroup()
	st := store{cfg.Groups}
	p := &peers{self: cfg.Network.ID(), monitor: cfg.Monitor, directory: cfg.Directory}
	ops := &operations{objects: cfg.Objects, library: cfg.Library, store: st}
	w := &worker{
		runEnv:  &runEnv{ctx: ctx, store: st, peers: p, operations: ops, log: cfg.Logger, dataDir: cfg.DataDir, taskFiles: newTaskFiles(cfg)},
		running: running, subscribe: cfg.Network.Subscribe, runs: map[string]*activeRun{}, changed: make(chan struct{}, 1),
		// A random start keeps an offer from before a restart from matching.
		capacity: &capacity{began: time.Now(), table: allot.New[wantKey](allot.ID(cfg.Seed.Rand("offers").Uint64() >> 1))},
	}
	w.external = external.Start(filepath.Join(cfg.DataDir, "jobs"), cfg.Logger)
	w.draining.Store(draining)
	if draining {
		cfg.Logger.Warn("this peer takes no tasks until `peer drain --undo`")
	}
	k := &scheduler{
		ctx: ctx, running: running, store: st, peers: p, operations: ops, log: cfg.Logger,
		topicPeers: cfg.Network.TopicPeers, ownLevel: w.level, mark: newSchedulerMark(cfg.DataDir), began: time.Now(),
		changed: make(chan struct{}, 1), resync: make(chan struct{}, 1),
		placer: placement.New[peer.ID](cfg.Seed.Rand("placement")), jobs: map[string]*job{}, queues: map[queueKey]*queue{},
	}
	p.service = cfg.Network.Service("tasks", maxWireBytes, rpc.Handle(w.handle))
	running.Go(w.announceLevel)
	running.Go(k.dispatch)
	running.Go(k.adoptOrphans)
	running.Go(func() { w.taskFiles.collect(ctx, p.self) })
	return &Service{store: st, peers: p, operations: ops, worker: w, scheduler: k, explainer: newExplainer(p), files: w.taskFiles, running: running}, nil
}

// Close stops this peer's runs. Their tasks go on elsewhere.
func (s *Service) Close() error {
	s.worker.mu.Lock() // so that no slot is reserved for a run that cannot start
	s.running.Stop()
	s.worker.mu.Unlock()
	s.running.Wait()
	return s.worker.external.Close()
}

func scratchDir(dataDir string) string { return filepath.Join(dataDir, "checkpoints") }

// encode cannot fail: every string was checked to be UTF-8 on its way in.
func encode(m proto.Message) []byte {
	raw, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return raw
}

// transient reports whether a request may succeed once there is a quorum.
func transient(err error) bool {
	code := api.Code(err)
	return code == api.Code(api.ErrUnavailable) || code == api.Code(api.ErrUnknown)
}

// retryTransient repeats a step that is safe to repeat until it has a verdict, or ctx ends.
func retryTransient(ctx context.Context, step func() error) error {
	for {
		if err := step(); !transient(err) || !run.Sleep(ctx, retryEvery) {
			return err
		}
	}
}
