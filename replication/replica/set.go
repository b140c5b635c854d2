package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/discovery"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// Config names what the replicas run on.
type Config struct {
	Network    *overlay.Network
	Store      *store.Store
	Peers      *peers.View
	Directory  *discovery.Directory
	Routes     Routes
	Operations objects.Operations
	// Workers owns the replicas' goroutines. They stop when it does.
	Workers *run.Group
	Logger  *slog.Logger
	// Fail is told when a replica has stopped for good.
	Fail func(error)
	Seed platform.Seed
}

// Routes holds the latest config that this peer has heard of, by group.
type Routes interface {
	Config(group string) *commitpb.Config
	// Learn takes a committed config, and the members under it whose data is gone.
	Learn(group string, config *commitpb.Config, lost []peer.ID)
}

// Hooks are how the packages above take part in a replica's life. All must be set.
type Hooks struct {
	// Started is told of each replica that begins to run. It must not block.
	Started func(*Replica)
	// Returned may hold up or stop a replica that was on the disk when the peer started.
	Returned func(Startup)
	// CheckRegistration runs before a replica's first command after its peer was away.
	CheckRegistration func(*Replica)
	// Ordering returns what serves a replica of an ordered group, which has yet to run.
	Ordering func(*Replica) Ordering
	// Hindered is told what another peer says of its own replica.
	Hindered func(group string, from peer.ID, what pb.Hindrance)
	// SaveSuperseded saves a key space whose group was started anew, before it is
	// deleted. It reports false if ctx ended first.
	SaveSuperseded func(ctx context.Context, id uint64, old *pb.Superseded) bool
}

// env is what the replicas of a Set share.
type env struct {
	Config
	hooks      Hooks
	channel    *rpc.Channel
	onlyCopies onlyCopies
	slowWrites slowLog
}

// Set is the replicas on this peer, at most one for each group. It is safe for concurrent use.
type Set struct {
	*env

	changing run.Mutex // held while a replica is created, replaced or dropped
	mu       sync.RWMutex
	replicas map[string]*Replica

	// While loading, nothing may be answered with "gone".
	loading atomic.Bool
	// leaving and silenced refuse new replicas.
	leaving, silenced atomic.Bool
	// judged says that the store's stamp has been acted on, and so may be renewed.
	judged  bool
	unwatch []func()
}

// NewSet returns a set that is empty until Start.
func NewSet(cfg Config) *Set {
	s := &Set{env: &env{Config: cfg}, replicas: map[string]*Replica{}}
	s.loading.Store(true)
	return s
}

// Start runs the replicas that the store holds. Call Close even if it fails.
func (s *Set) Start(hooks Hooks) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.hooks = hooks
	s.listen()
	err := s.loadAll()
	s.loading.Store(false)
	if err != nil {
		return fmt.Errorf("loading the replicas: %w", err)
	}
	s.onlyCopies.start(s.Store)
	s.judged = true
	s.Workers.Start(s.replaceDamagedStore)
	s.Workers.Start(s.awaitAdoption)
	return nil
}

// Close stops the Workers, and with them the replicas.
func (s *Set) Close() {
	for _, stop := range s.unwatch {
		stop()
	}
	s.Workers.Stop()
	s.Workers.Wait()
	if s.judged {
		_ = renewStamp(s.Store) // it only exposes copies that were taken while the peer ran
	}
}

// SetLeaving says whether this peer is giving its replicas away, and so takes no new ones.
func (s *Set) SetLeaving(leaving bool) { s.leaving.Store(leaving) }

// Leaving returns what SetLeaving was last told.
func (s *Set) Leaving() bool { return s.leaving.Load() }

// maxReplicas bounds the groups that one peer holds.
const maxReplicas = 256

// Get returns this peer's replica of a group, or nil.
func (s *Set) Get(group string) *Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.replicas[group]
}

// All returns the replicas, in no order.
func (s *Set) All() []*Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.replicas))
}

// start loads a replica and runs it. The caller holds changing.
func (s *Set) start(group string, id uint64) error {
	r, err := load(s.env, group, id, s.loading.Load())
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.replicas[group] = r
	s.mu.Unlock()
	if s.silenced.Load() {
		r.cancel()
	}
	if !s.Workers.Go(func() { r.run(s.restart) }) {
		close(r.stopped)
	}
	if r.ordering != nil {
		s.Workers.Go(func() { r.ordering.Run(r.ctx) })
	}
	s.hooks.Started(r)
	return nil
}

func (s *Set) loadAll() error {
	groups, unreadable, err := StoredGroups(s.Store)
	var ids []uint64
	if err = errors.Join(err, unreadable); err == nil {
		err = judgeStore(s.Store, slices.Collect(maps.Keys(groups)))
	}
	if err == nil {
		ids, err = StoredIDs(s.Store)
	}
	for _, id := range ids {
		if group, held := groups[id]; !held {
			s.discard(id)
		} else if err == nil {
			err = s.start(group, id)
		}
	}
	if errors.Is(err, store.ErrDamaged) {
		return s.startOver(err)
	}
	return err
}

// StopVoting halts this peer's replicas until it is restarted. Their data stays.
func (s *Set) StopVoting(reason string) {
	if s.silenced.Swap(true) {
		return
	}
	s.Logger.Error("this peer's replicas have stopped voting", "reason", reason)
	for _, r := range s.All() {
		r.cancel()
	}
}

// replaceDamagedStore gives up every replica when damage shows. The other
// members then find them gone, and build new ones.
func (s *Set) replaceDamagedStore(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case cause := <-s.Store.Damaged():
			s.changing.Lock()
			if err := s.startOver(cause); err != nil {
				s.Fail(fmt.Errorf("the damaged store could not be replaced: %w", err))
			}
			s.changing.Unlock()
		}
	}
}

func (s *Set) startOver(cause error) error {
	damaged := s.All()
	for _, r := range damaged {
		r.Halt()
	}
	if err := s.Store.Replace(cause); err != nil {
		s.silenced.Store(true)
		return err
	}
	for _, r := range damaged {
		s.unlist(r)
	}
	return renewStamp(s.Store)
}
