// Package replication keeps objects in groups of replicas. It drives the commit
// protocol over the overlay and the store, routes requests to replicas, runs
// PET computations, and repairs groups.
package replication

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/discovery"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/types"
)

// Config names what a Service is built on.
type Config struct {
	Network   *overlay.Network
	Store     *store.Store
	Monitor   *monitor.Monitor
	Directory *discovery.Directory
	Logger    *slog.Logger
	// Operations are offered beside the built-in ones, by TYPE.OP.
	Operations map[string]types.Op
	// Reseeders adapt the features' objects when a group is started anew.
	Reseeders []func(*Seeds) error
	// Fail, if set, is told when a replica has stopped for good.
	Fail func(error)
	Seed platform.Seed
}

// Service is a peer's part in replication, whether or not it holds replicas. It
// implements kith.v1.GroupService; unary calls need a deadline.
type Service struct {
	Config
	self    peer.ID
	client  *objects.Client
	channel *overlay.Channel
	rpc     *overlay.Service

	holdings
	onlyCopies onlyCopies
	routes     routes
	hindrances hindrances
	disputes   disputes
	threads    threads
	traces     traces
	backups    backups

	fragments *fragments.Keeper

	// judged says that the store's stamp has been acted on, and so may be renewed.
	judged bool

	ctx      context.Context
	workers  *run.Group
	unwatch  []func()
	cleanups chan struct{} // bounds the background clean-ups of transactions
}

// Found creates the main group in a new network's first store.
func Found(st *store.Store, founder peer.ID) error {
	id := newReplicaID()
	_, writes := commit.Found(commit.Addr{Peer: string(founder), Replica: id}, commit.FirstEpoch, 0)
	if err := st.SetOnlyCopies([]string{api.MainGroup}); err != nil {
		return err
	}
	return st.Write(append(storeOps(id, writes), holdingOp(api.MainGroup, id))...)
}

// Start starts the replicas that the store holds. Call it before the network joins.
func Start(cfg Config) (*Service, error) {
	ops, err := objects.NewOperations(cfg.Operations)
	if err != nil {
		return nil, err
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	if cfg.Fail == nil {
		cfg.Fail = func(error) {}
	}
	s := &Service{Config: cfg, self: cfg.Network.ID(), cleanups: make(chan struct{}, maxCleanups)}
	s.client = &objects.Client{Cluster: router{s}, Operations: ops, WallClock: cfg.Monitor.Time.Latest, Orphaned: func(group, home string) {
		cfg.Logger.Warn("undid a part of a transaction that was not acknowledged, because the group in which it began was deleted, restored or recovered",
			"group", group, "began_in", home)
	}}
	s.workers, s.ctx = run.NewGroup()
	s.replicas = map[string]*replica{}
	// A superseded replica needs its fragments as soon as it is loaded.
	s.onlyCopies.start(s.Store)
	if err := s.keepFragments(); err != nil {
		_ = s.Close()
		return nil, err
	}
	// Until the replicas are loaded, nothing may be answered with "gone".
	s.changing.Lock()
	s.loading.Store(true)
	s.listen()
	err = s.loadHoldings()
	s.loading.Store(false)
	s.changing.Unlock()
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("loading the replicas: %w", err)
	}
	s.judged = true
	s.start(s.replaceDamagedStore)
	s.start(s.awaitAdoption)
	s.start(s.tellHindrances)
	return s, nil
}

// SetLibrary names what finds the operations that are neither built in nor in
// the Config.
func (s *Service) SetLibrary(library objects.Library) { s.client.Operations.SetLibrary(library) }

// Close stops the replicas. Writes in flight end with an unknown outcome.
func (s *Service) Close() error {
	for _, stop := range s.unwatch {
		stop()
	}
	s.workers.Stop()
	s.workers.Wait()
	if s.judged {
		_ = renewStamp(s.Store) // it only exposes copies that were taken while the peer ran
	}
	return nil
}

// start runs fn until its context ends, unless the service is closing.
func (s *Service) start(fn func(context.Context)) bool { return s.workers.Go(func() { fn(s.ctx) }) }

func (s *Service) requireAdmin(id peer.ID, what string) error {
	if !s.Network.IsAdmin(id) {
		return api.Errorf(api.ErrDenied, "only an admin may %s; run this on a peer that was invited with --role admin, or on the founder", what)
	}
	return nil
}

// nameOf returns a peer's name if it is known, and otherwise its ID.
func (s *Service) nameOf(id peer.ID) string {
	if member, known := s.Monitor.Member(id); known && member.Name != "" {
		return member.Name
	}
	return id.String()
}

func (s *Service) alive(id peer.ID) bool {
	member, known := s.Monitor.Member(id)
	return id == s.self || known && member.State == monitor.Alive
}
