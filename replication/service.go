// Package replication keeps objects in groups of replicas. It connects the packages
// beneath it, and offers the layers above a small API: Read, Scan, Follow, Transact
// and the Ledger for features, and Objects for users' requests.
package replication

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/compute"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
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
	// Ordering serves ordered groups.
	Ordering Ordering
	// Fail, if set, is told when a replica has stopped for good.
	Fail func(error)
	Seed platform.Seed
}

// Service is a peer's part in replication, whether or not it holds replicas: the
// parts below, connected. Their calls need a deadline, unless they stream.
type Service struct {
	Peers    *peers.View
	Replicas *replica.Set
	Routes   *routing.Table
	Caller   *routing.Caller
	Router   *routing.Router
	Client   *objects.Client

	Admin     *groups.Admin
	Inspector *groups.Inspector
	Arbiter   *groups.Arbiter
	Departure *groups.Departure
	Catalog   *groups.Catalog

	Fetcher   *backup.Fetcher
	Restorer  *backup.Restorer
	Submitter *compute.Submitter
	Runner    *compute.Runner
	Tracer    *compute.Tracer

	uploader *fragments.Uploader
	replies  replyBudget
}

// Found creates the main group in a new network's first store.
func Found(st *store.Store, founder peer.ID) error { return replica.FoundMain(st, founder) }

// Start builds the parts from the bottom up, and starts the replicas that the store
// holds. Call it before the network joins.
func Start(cfg Config) (*Service, error) {
	ops, err := objects.NewOperations(cfg.Operations)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	if cfg.Fail == nil {
		cfg.Fail = func(error) {}
	}
	workers, _ := run.NewGroup()
	view, routes, disputes := peers.NewView(cfg.Network, cfg.Monitor), &routing.Table{}, groups.NewDisputes()
	replicas := replica.NewSet(replica.Config{
		Network: cfg.Network, Store: cfg.Store, Peers: view, Directory: cfg.Directory, Routes: routes,
		Operations: ops, Workers: workers, Logger: log, Fail: cfg.Fail, Seed: cfg.Seed,
	})
	routes.Held = func(group string) bool { return replicas.Get(group) != nil }

	liveness := &routing.Liveness{Peers: view, Routes: routes, Replicas: replicas}
	caller := &routing.Caller{Peers: view, Routes: routes, Liveness: liveness, Replicas: replicas, Disputes: disputes, Workers: workers}
	locator := &routing.Locator{Peers: view, Routes: routes, Caller: caller, Directory: cfg.Directory, Workers: workers}
	router := &routing.Router{
		Peers: view, Routes: routes, Liveness: liveness, Caller: caller, Locator: locator, Replicas: replicas, Operations: ops, Workers: workers,
	}
	client := &objects.Client{Cluster: router, Operations: ops, WallClock: cfg.Monitor.Time.Latest, Orphaned: func(group, home string) {
		log.Warn("undid a part of a transaction that was not acknowledged, because the group in which it began was deleted, restored or recovered",
			"group", group, "began_in", home)
	}}

	client.Author = objects.Author{ID: view.Self.String(), Name: view.Name(view.Self)}

	registry := &groups.Registry{Client: client, Ledger: groupLedger{client, view, api.MainGroup}}
	locator.Registration = registry.Get // the other groups are found through the main one
	planner := &groups.Planner{Peers: view, Replicas: replicas}
	catalog := &groups.Catalog{Routes: routes, Locator: locator, Registry: registry}
	inspector := &groups.Inspector{
		Peers: view, Replicas: replicas, Routes: routes, Liveness: liveness, Caller: caller, Locator: locator,
		Client: client, Registry: registry, Planner: planner, Disputes: disputes,
	}
	arbiter := &groups.Arbiter{Peers: view, Replicas: replicas, Caller: caller, Inspector: inspector, Disputes: disputes, Logger: log}
	supervisor := &groups.Supervisor{
		Peers: view, Replicas: replicas, Routes: routes, Liveness: liveness, Caller: caller, Registry: registry,
		Planner: planner, Inspector: inspector, Arbiter: arbiter, Client: client, Workers: workers, Logger: log,
	}

	// A superseded replica needs its fragments as soon as it is loaded.
	large, err := (&fragments.Network{
		Peers: view, Store: cfg.Store, Directory: cfg.Directory, Replicas: replicas, Liveness: liveness, Registry: registry, Inspector: inspector, Client: client,
	}).Open(cfg.Network, log)
	if err != nil {
		replicas.Close()
		return nil, err
	}
	networkID := cfg.Network.NetworkID
	archiver := &backup.Archiver{Self: view.Self, Store: cfg.Store, Fragments: large, Logger: log, NetworkID: networkID}
	exporter := &backup.Exporter{Peers: view, Store: cfg.Store, Client: client, Fragments: large, Workers: workers, Logger: log, NetworkID: networkID}
	restorer := &backup.Restorer{
		Peers: view, Store: cfg.Store, Replicas: replicas, Routes: routes, Liveness: liveness, Caller: caller, Client: client, Registry: registry,
		Inspector: inspector, Catalog: catalog, Disputes: disputes, Fragments: large, Logger: log, Network: cfg.Network, Reseed: reseedAll(cfg.Reseeders),
	}
	runner := &compute.Runner{Peers: view, Caller: caller, Locator: locator, Client: client, Workers: workers, Logger: log}
	tracer := &compute.Tracer{}

	caller.Listen(cfg.Network, (&dispatcher{view, replicas, router, inspector, arbiter, exporter, runner}).serve)
	err = replicas.Start(replica.Hooks{
		Started: supervisor.Supervise, Returned: supervisor.CheckIncarnation, CheckRegistration: supervisor.CheckRegistration,
		Ordering: func(r *replica.Replica) replica.Ordering {
			up := func(id peer.ID) bool { return liveness.Up(routes.Get(r.Group), id) }
			canWrite := func() bool { return liveness.CanWrite(routes.Get(r.Group), "") }
			full := func() bool { return cfg.Store.Space() == store.Low && !canWrite() }
			return cfg.Ordering(OrderingEnv{Self: view.Self, Client: client, Up: up, CanWrite: canWrite, Full: full, RTT: view.RTT, Wall: view.Time.Earliest}, r)
		},
		Hindered: liveness.NoteHindrance, SaveSuperseded: archiver.Save,
	})
	if err != nil {
		replicas.Close()
		return nil, err
	}
	workers.Start(large.Run)
	workers.Start(exporter.Run)
	workers.Start(liveness.TellHindrances)

	return &Service{
		Peers: view, Replicas: replicas, Routes: routes, Caller: caller, Router: router, Client: client,
		Inspector: inspector, Arbiter: arbiter, Catalog: catalog, Restorer: restorer, Runner: runner, Tracer: tracer,
		Admin: &groups.Admin{
			Peers: view, Replicas: replicas, Routes: routes, Caller: caller, Client: client, Registry: registry, Planner: planner, Inspector: inspector,
			Ledger: func(group string) ledger.Ledger { return groupLedger{client, view, group} }, Reseed: restorer.SeedEmpty, AwaitFragments: large.SettleAt,
		},
		Departure: &groups.Departure{
			Peers: view, Replicas: replicas, Routes: routes, Liveness: liveness,
			HandOverFragments: func(ctx context.Context) error { return large.Settle(ctx, "") },
		},
		Fetcher:   &backup.Fetcher{Peers: view, Liveness: liveness, Caller: caller, Inspector: inspector, Catalog: catalog, Registry: registry},
		Submitter: &compute.Submitter{Peers: view, Liveness: liveness, Caller: caller, Locator: locator, Client: client, Tracer: tracer},
		uploader:  &fragments.Uploader{Peers: view, Client: client, Liveness: liveness, Fragments: large},
		replies:   newReplyBudget(),
	}, nil
}

// SetLibrary names what finds the operations that are neither built in nor in
// the Config.
func (s *Service) SetLibrary(library objects.Library) { s.Client.Operations.SetLibrary(library) }

// Close stops the replicas. Writes in flight end with an unknown outcome.
func (s *Service) Close() error {
	s.Replicas.Close()
	return nil
}
