package kith

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/child"
	"example.com/kith/internal/descriptors"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/fleet"
	"example.com/kith/overlay/guest"
	"example.com/kith/plugins"
	"example.com/kith/plugins/declared"
	"example.com/kith/plugins/local"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
	"example.com/kith/replication/compute"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/locks"
	"example.com/kith/replication/ordered"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/topics"
	"example.com/kith/replication/topics/multicast"
	"example.com/kith/replication/types"
	"example.com/kith/server"
	"example.com/kith/server/etcd"
	"example.com/kith/server/etcd/keyspace"
	"example.com/kith/server/tokens"
	"example.com/kith/server/web"
	"example.com/kith/tasks"
)

// parts build a node, in this order. Each registers how it closes with onClose,
// and its part of the control API with serve.
var parts = []func(*Node, context.Context) error{
	(*Node).withholdSecrets,
	(*Node).watchDescriptors,
	(*Node).inspectStore,
	(*Node).openStore,
	(*Node).saveProfile,
	(*Node).openOverlay,
	(*Node).startMonitor,
	(*Node).startFleet,
	(*Node).startDiscovery,
	(*Node).startReplication,
	(*Node).startPlugins,
	(*Node).startLocalPlugins,
	(*Node).startTopics,
	(*Node).startTasks,
	(*Node).startLocks,
	(*Node).hostGuests,
	(*Node).startTokens,
	(*Node).startStanding,
	(*Node).startAccess,
	(*Node).startForwards,
	(*Node).startAPI,
	(*Node).startProxy,
	(*Node).admitGuests,
	(*Node).listenForTokens,
	(*Node).listenForEtcd,
	(*Node).startWeb,
	(*Node).join,
	(*Node).serveTokens,
	(*Node).serveEtcd,
}

// withholdSecrets comes before any part that runs commands, so it does at a reload too.
func (n *Node) withholdSecrets(context.Context) error {
	withhold := func(cfg Config) error {
		child.Withhold(cfg.Token, cfg.HTTPPassword)
		for _, connector := range cfg.Plugins.Connectors {
			child.Withhold(connector.Secrets()...)
		}
		return nil
	}
	return n.reloadable(withhold, "plugins")
}

func (n *Node) watchDescriptors(context.Context) error {
	n.onStop(descriptors.Process.Watch(func(refusal error) { n.cfg.Logger.Warn("short of descriptors", "error", refusal) }))
	return nil
}

func (n *Node) inspectStore(context.Context) error {
	return replica.InspectUnopened(filepath.Join(n.cfg.DataDir, "store"))
}

func (n *Node) openStore(ctx context.Context) (err error) {
	if n.store, err = openDataDir(ctx, n.cfg.DataDir, n.cfg.Logger); err != nil {
		return err
	}
	n.onClose(n.store.Close)
	return nil
}

func (n *Node) overlayConfig() (cfg overlay.Config, err error) {
	cfg = overlay.Config{Dir: n.cfg.DataDir, Token: n.cfg.Token, MDNS: n.cfg.MDNS, PortMapping: n.cfg.PortMapping, Logger: n.cfg.Logger, Fail: n.fail}
	cfg.Wire, cfg.Clock = n.platform.Wire, n.platform.Clock
	if cfg.Announce, err = parseAddrs("announce", n.cfg.Announce); err != nil {
		return cfg, err
	}
	if cfg.Listen, err = parseAddrs("listen", n.cfg.Listen); err != nil {
		return cfg, err
	}
	cfg.Bootstrap, err = parseAddrs("bootstrap", n.cfg.Bootstrap)
	return cfg, err
}

func (n *Node) openOverlay(context.Context) error {
	cfg, err := n.overlayConfig()
	if err != nil {
		return err
	}
	if n.network, err = overlay.Open(cfg); err != nil {
		return err
	}
	n.onClose(n.network.Close)
	n.checkMembership = n.network.CheckMembership
	return nil
}

func (n *Node) startMonitor(context.Context) (err error) {
	tuning := n.cfg.Monitor
	n.monitor, err = monitor.Start(monitor.Config{
		Network: n.network, Store: n.store, Name: n.cfg.Name, Labels: n.cfg.Labels, Logger: n.cfg.Logger,
		Weights: monitor.Weights(tuning.Score), Suspicion: tuning.Suspicion,
		ForgetAfter: tuning.ForgetAfter, Dissemination: tuning.Dissemination,
		Meter: n.platform.Meter, Clock: n.platform.Clock, Seed: n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.onClose(n.monitor.Close)
	n.serve(server.Network(n.network, n.monitor, n.leave))
	return nil
}

func (n *Node) startFleet(context.Context) error {
	if err := server.AnswerQueries(&n.responders, n.network, n.monitor); err != nil {
		return err
	}
	_, err := n.responders.Add(web.StateQuery, func(ctx context.Context, _ fleet.Query) ([]byte, error) { return web.DescribeState(ctx, n.client) })
	if err != nil {
		return err
	}
	roster := n.monitor.Roster()
	n.fleet = fleet.Start(fleet.Config{
		Network: n.network, Membership: roster, Name: n.cfg.Name, Responders: &n.responders, Logger: n.cfg.Logger,
	})
	n.onClose(n.fleet.Close)
	n.onStop(roster.Watch(n.fleet.MemberChanged))
	n.serve(server.Fleet(n.fleet))
	n.serve(server.Monitor(n.network, n.monitor, n.fleet))
	return nil
}

func (n *Node) startDiscovery(context.Context) (err error) {
	n.directory, err = discovery.Start(discovery.Config{
		Network: n.network, Store: n.store, Monitor: n.monitor, Logger: n.cfg.Logger, MaxGroups: n.cfg.LocationGroups,
		Seed: n.platform.Seed, Guests: n.guestNames,
	})
	if err != nil {
		return err
	}
	n.onClose(n.directory.Close)
	n.useDialer(n.directory.Dialer(), n.directory, n.directory.Self())
	n.serve(server.Resources(n.directory))
	if n.cfg.DNS != "" {
		stop, err := n.directory.ServeDNS(n.cfg.DNS, n.fail)
		if err != nil {
			return err
		}
		n.onClose(stop)
	}
	declare := func(cfg Config) error { return n.directory.Publish("configuration", cfg.resourceSpecs()) }
	return n.reloadable(declare, "resources")
}

func (n *Node) startReplication(context.Context) (err error) {
	n.replication, err = replication.Start(replication.Config{
		Network: n.network, Store: n.store, Monitor: n.monitor, Directory: n.directory, Logger: n.cfg.Logger,
		Operations: n.cfg.Operations, Reseeders: []func(*replication.Seeds) error{topics.Reseed, tasks.Reseed, tasks.ReseedStanding, ordered.Reseed, reseedGuests}, Fail: n.fail,
		Ordering: ordered.Driver(n.store, keyspace.Programs(), n.cfg.Logger),
		Seed:     n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.onClose(n.replication.Close)
	n.network.SetLedger(n.replication.Ledger())
	n.causal, err = causal.Start(causal.Config{Network: n.network, Monitor: n.monitor, Store: n.store, Groups: n.replication, Logger: n.cfg.Logger})
	if err != nil {
		return err
	}
	n.onClose(n.causal.Close)
	n.serve(server.Objects(n.replication, n.causal))
	n.serve(server.Audit(n.replication, n.causal, n.monitor))
	n.serve(server.Groups(n.replication, n.causal))
	n.serve(etcd.Importer(n.replication))
	return nil
}

// startPlugins lets computations use the network's WebAssembly types.
func (n *Node) startPlugins(context.Context) error {
	n.library = plugins.New(plugins.Config{
		Ledger: n.replication.Ledger(), Read: n.replication.ReadLedger,
		IsAdmin:  func() bool { return n.network.IsAdmin(n.network.ID()) },
		Reserved: slices.AppendSeq(slices.Collect(maps.Keys(types.Builtins())), maps.Keys(n.cfg.Operations)),
		CacheDir: filepath.Join(n.cfg.DataDir, "plugins"), Logger: n.cfg.Logger,
	})
	n.onClose(n.library.Close)
	n.replication.SetLibrary(n.library)
	n.serve(server.Plugins(n.library))
	return nil
}

// startLocalPlugins runs the probes, connectors, handlers and responders of the
// configuration.
func (n *Node) startLocalPlugins(context.Context) error {
	n.extensions = local.New(local.Config{Publish: n.directory.Publish, Responders: &n.responders, Logger: n.cfg.Logger})
	n.onClose(n.extensions.Close)
	n.onStop(n.extensions.Follow(n.network.ID(), n.monitor, n.fleet))
	n.serve(server.LocalPlugins(n.extensions))
	set := declared.NewSet(n.extensions, n.cfg.DataDir)
	return n.reloadable(func(cfg Config) error { return set.Apply(cfg.Plugins) }, "plugins")
}

func (n *Node) startTopics(context.Context) error {
	service := topics.Start(topics.Config{
		Network: n.network, Monitor: n.monitor, Groups: n.replication, Logger: n.cfg.Logger,
		Tree: multicast.Heuristic(n.cfg.Topics.Tree), Retention: topics.Retention{Time: n.cfg.Topics.Retention, MaxMiB: n.cfg.Topics.MaxMiB},
	})
	n.onClose(service.Close)
	n.serve(server.Topics(service))
	return nil
}

func (n *Node) startTasks(context.Context) error {
	dataDir, err := filepath.Abs(n.cfg.DataDir)
	if err != nil {
		return err
	}
	service, err := tasks.Start(tasks.Config{
		Network: n.network, Monitor: n.monitor, Directory: n.directory, Groups: n.replication, Objects: n.replication.Objects(), Library: n.library,
		Logger: n.cfg.Logger, DataDir: dataDir, Shortage: n.store.Shortage, Seed: n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.tasks = service
	n.onClose(service.Close)
	n.serve(server.Tasks(service))
	n.serve(server.Worker(service, n.replication.Inspector))
	_, err = n.responders.Add(api.TasksQuery, func(context.Context, fleet.Query) ([]byte, error) {
		return []byte(strings.Join(service.Commands(), "\n")), nil
	})
	if err != nil {
		return err
	}
	return n.reloadable(n.offerTasks, "tasks", "task_slots", "task_resources")
}

func (n *Node) startLocks(context.Context) error {
	service := locks.Start(n.network, n.monitor, n.replication, n.platform.Clock)
	n.onClose(service.Close)
	n.serve(server.Locks(service))
	return nil
}

// startStanding serves schedules and kept tasks. It comes after the tokens, whose grants it checks.
func (n *Node) startStanding(context.Context) error {
	n.standing = tasks.StartStanding(n.tasks, tasks.StandingConfig{
		Replicas: func() []peer.ID { return n.replication.KnownTraits(api.MainGroup).Members },
		Grants: func(ctx context.Context, role access.Role, id string) (access.Grants, error) {
			if role == access.Token {
				return n.tokens.Grants(ctx, id)
			}
			return guest.ReadGrants(ctx, n.replication, id)
		},
		Now:    n.monitor.Time.Now,
		Logger: n.cfg.Logger,
	})
	n.onClose(n.standing.Close)
	n.serve(server.StandingTasks(n.standing))
	return nil
}

func (n *Node) startTokens(context.Context) error {
	now := n.platform.Clock.Now
	n.tokens = tokens.NewVerifier(tokens.VerifierConfig{Read: n.replication.ReadLedger, Disk: n.store, Now: now, Logger: n.cfg.Logger})
	n.onClose(n.tokens.Close)
	n.serve(server.Tokens(&tokens.Registry{Ledger: n.replication.Ledger(), IsAdmin: func() bool { return n.network.IsAdmin(n.network.ID()) }, Now: now}))
	return nil
}

// listenForTokens comes before the join, so that a bad address or certificate
// spends no invitation.
func (n *Node) listenForTokens(context.Context) (err error) {
	if n.cfg.API == "" {
		return nil
	}
	if n.tcpAPI, err = tokens.Listen(n.cfg.API, n.api, n.tokens); err != nil {
		return err
	}
	n.onClose(n.tcpAPI.Close)
	return n.reloadable(func(cfg Config) error { return n.tcpAPI.UseCertificate(cfg.APICert, cfg.APIKey) }, "api_cert", "api_key")
}

// serveTokens comes after the join, since the tokens are in the network's ledger.
func (n *Node) serveTokens(context.Context) error {
	if n.tcpAPI != nil {
		n.tcpAPI.Serve()
		n.cfg.Logger.Info("serving the API", "address", n.tcpAPI.Addr(), "pinned_key", n.tcpAPI.Pin())
	}
	return nil
}

// startAccess serves revocation and diagnosis, and acts on what the network
// says of this peer's own identity.
func (n *Node) startAccess(context.Context) error {
	n.serve(server.Access(n.network, n.monitor, n.guests, n.replication.Inspector))
	n.serve(server.Links(n.network, n.monitor, n.replication.Inspector, n.store, n.directory, n.standing))
	n.onStop(n.network.Watch(func(e overlay.Event) {
		if e.Kind == overlay.Revoked || e.Kind == overlay.Duplicated {
			n.checkIdentity()
		}
	}))
	n.checkIdentity() // members may have dialled while the earlier parts started
	return nil
}

func (n *Node) startAPI(context.Context) (err error) {
	var observers []connect.ServerInterceptor
	if n.cfg.HTTP != "" {
		n.meter = web.NewMeter()
		observers = append(observers, n.meter.Intercept)
	}
	if n.platform.NoSocket {
		n.api = server.New(observers, n.services...)
	} else if n.api, err = server.Start(n.cfg.DataDir, n.cfg.Logger, observers, n.services...); err != nil {
		return err
	}
	n.onClose(n.api.Close)
	n.client = client.NewWithTransport(n.api.Transport())
	return nil
}

func (n *Node) startWeb(context.Context) error {
	if n.cfg.HTTP == "" {
		return nil
	}
	n.replication.Tracer.Keep()
	dashboard, err := web.Start(web.Config{
		Access: n.cfg.webAccess(), Client: n.client, Groups: dashboardGroups{n.replication.Inspector, n.replication.Tracer}, Tasks: n.tasks, Disk: n.store,
		Standing: n.standing.Figures, Ready: n.ready, Meter: n.meter, Refusals: n.api.Refusals(), Logger: n.cfg.Logger,
	})
	if err != nil {
		return err
	}
	n.onClose(dashboard.Close)
	n.cfg.Logger.Info("serving the dashboard", "url", dashboard.URL())
	return nil
}

// join comes after the other parts, so that no message arrives before the part that handles it.
func (n *Node) join(ctx context.Context) error {
	if err := n.network.Join(ctx); err != nil {
		return err
	}
	n.cfg.Logger.Info("peer is running", "name", n.cfg.Name, "id", n.network.ID(), "addrs", n.network.Addrs(), "data_dir", n.cfg.DataDir)
	return nil
}

type dashboardGroups struct {
	*groups.Inspector
	*compute.Tracer
}
