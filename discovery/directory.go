// Package discovery finds resources by name or by attributes, checks their
// health, serves them in DNS and forwards TCP to them. It drives the state
// machine of multicast location over pubsub and the overlay, and needs no quorum.
package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
)

// Config holds what Start needs.
type Config struct {
	Network *overlay.Network
	Store   *store.Store
	Monitor *monitor.Monitor
	Logger  *slog.Logger
	// MaxGroups is how many location groups the peer subscribes to. The default is 32.
	MaxGroups int
	Seed      platform.Seed
}

// Resource is a name that one peer holds.
type Resource struct {
	Name     string
	Peer     peer.ID
	PeerName string
	Attrs    map[string]string
	// Port is 0 unless the resource is a service.
	Port int
}

// Directory holds the local peer's resources, and looks up those of others.
type Directory struct {
	net     *overlay.Network
	saved   savedResources
	monitor *monitor.Monitor
	log     *slog.Logger
	name    string
	started time.Time
	channel *overlay.Channel
	service *overlay.Service
	tunnel  *overlay.Tunnel
	unwatch []func()

	ctx      context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	checking chan struct{}

	// editing orders changes, so that disk and machine agree. It is taken before mu.
	editing run.Mutex
	claims  map[string]map[string]Spec // by source and name
	held    map[string]*holding
	moving  map[string]bool
	// forwarding has the service that each address of a Forward leads to.
	forwarding map[netip.AddrPort]string

	// joining guards subscriptions. It is taken after editing and before mu.
	joining       sync.Mutex
	subscriptions map[int]*subscription

	mu      sync.Mutex
	machine *locate.Machine
	waiting map[*locate.Lookup]chan struct{}
	timer   *time.Timer
	due     time.Duration
}

// Start loads the stored resources and begins to answer. Call it before the
// network joins.
func Start(cfg Config) (*Directory, error) {
	self, _ := cfg.Monitor.Member(cfg.Network.ID())
	d := &Directory{
		net: cfg.Network, saved: savedResources(filepath.Join(filepath.Dir(cfg.Store.Dir()), "resources")),
		monitor: cfg.Monitor, name: self.Name,
		log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), started: time.Now(),
		checking: make(chan struct{}, maxChecks), claims: map[string]map[string]Spec{stored: {}}, held: map[string]*holding{},
		moving: map[string]bool{}, forwarding: map[netip.AddrPort]string{},
		subscriptions: map[int]*subscription{}, waiting: map[*locate.Lookup]chan struct{}{}, due: locate.Never,
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.machine = locate.New(locate.Config{
		Self: locate.ID(d.net.ID()), Groups: locate.Groups, Table: cmp.Or(cfg.MaxGroups, locate.DefaultTable),
		View: view{d.monitor}, Rand: cfg.Seed.Rand("locate"),
	})
	d.attach()
	if err := d.edit(func() error { return d.load(cfg.Store) }); err != nil {
		return nil, errors.Join(fmt.Errorf("load the stored resources: %w", err), d.Close())
	}
	return d, nil
}

// Close stops answering, and ends the lookups and checks under way.
func (d *Directory) Close() error {
	d.editing.Lock()
	d.stop()
	d.editing.Unlock()
	d.detach()
	d.workers.Wait()
	return nil
}

// Announce makes this peer a holder of name in a namespace that users do not
// see. It is not stored, and does not wait for the network.
func (d *Directory) Announce(name string) {
	d.do(func(time.Duration) {
		d.machine.Put(&locatepb.Location{Space: locatepb.Space_SPACE_SYSTEM, Name: name, Holder: []byte(d.net.ID())})
	})
}

// Withdraw undoes Announce.
func (d *Directory) Withdraw(name string) {
	d.do(func(time.Duration) { d.machine.Delete(systemKey(name)) })
}

func (d *Directory) checkOpen() error {
	if d.ctx.Err() != nil {
		return api.Errorf(api.ErrUnavailable, "the peer is shutting down")
	}
	return nil
}

func (d *Directory) now() time.Duration { return time.Since(d.started) }

func userKey(name string) locate.Key { return locate.Key{Space: locatepb.Space_SPACE_USER, Name: name} }
func systemKey(name string) locate.Key {
	return locate.Key{Space: locatepb.Space_SPACE_SYSTEM, Name: name}
}
func topic(group int) string { return fmt.Sprintf("locate/%d", group) }

func resourceAt(at *locatepb.Location) Resource {
	return Resource{Name: at.GetName(), Port: int(at.GetPort()), Peer: peer.ID(at.GetHolder()), PeerName: at.GetHolderName(), Attrs: maps.Clone(at.GetAttrs())}
}
