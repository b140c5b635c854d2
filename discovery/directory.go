// Package discovery finds resources by name or by attributes, checks their
// health, serves them in DNS and connects to those that are services. It drives the state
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
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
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
	// Guests lists the names of the network's guests. It may be nil.
	Guests func(context.Context) (map[peer.ID]string, error)
}

// Resource is a name that one peer holds.
type Resource struct {
	Name     string
	Peer     peer.ID
	PeerName string
	Attrs    map[string]string
	// Port is 0 unless the resource is a service, and for one that a Go program serves.
	Port int
	// Protocol is empty unless the resource is a service.
	Protocol Protocol
	// Endpoints are where the service itself listens, for those that connect without Kith.
	// Only Locate, Look and Watch set them, and not for a guest or token.
	Endpoints []netip.AddrPort

	bound *locatepb.Bound
}

// Directory holds the local peer's resources, and looks up those of others.
type Directory struct {
	// registry provides Add, Remove, Publish and Local.
	*registry
	dialer *dialer
	guests *guestServices
	ips    func(peer.ID) []netip.Addr

	guestConnections atomic.Uint32
}

// Start loads the stored resources and begins to answer. Call it before the
// network joins.
func Start(cfg Config) (*Directory, error) {
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	id := cfg.Network.ID()
	self, _ := cfg.Monitor.Member(id)
	p := &peers{self: id, monitor: cfg.Monitor}
	reg := newRegistry(id, self.Name, savedResources(filepath.Join(filepath.Dir(cfg.Store.Dir()), "resources")), cfg.Logger)
	workers, ctx := reg.workers, reg.ctx
	reg.locator, reg.peers, reg.listing = startLocator(ctx, cfg, p), p, newNetworkListing(reg)
	guests := newGuestServices(reg)
	t := &tunnels{ctx: ctx, peers: p, own: reg, guests: guests, backends: &backends{admits: p.admits, forwards: map[*listening]bool{}}}
	holders := newHolderCache(workers, p, reg.locator, reg.answerQuery, &guestFinder{locator: reg.locator, list: cfg.Guests})
	d := &Directory{registry: reg, dialer: &dialer{workers, holders, t}, guests: guests, ips: cfg.Network.IPs}
	reg.mu.Lock() // a request that goes on to call a peer edits first, so it waits for this
	p.service = cfg.Network.Service("resources", maxReply, rpc.Handle(d.handle))
	t.tunnel = cfg.Network.Tunnel("forward", t.serveTunnel)
	reg.mu.Unlock()
	err := d.edit(func() error {
		if err := d.saved.takeFrom(cfg.Store); err != nil {
			return err
		}
		return d.load()
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("load the stored resources: %w", err), d.Close())
	}
	return d, nil
}

// Dialer returns the way to the network's services.
func (d *Directory) Dialer() Dialer { return d.dialer }

// Close stops answering, and ends the lookups and checks under way.
func (d *Directory) Close() error {
	d.stop()
	d.locator.close()
	d.workers.Wait()
	return nil
}

// Announce makes this peer a holder of name in a namespace that users do not
// see. It is not stored, and does not wait for the network.
func (d *Directory) Announce(name string) { d.AnnounceTo(name, nil, nil) }

// AnnounceTo is Announce for what only some may use, named as in Spec.Allow. HoldersFor heeds that,
// and returns the attributes.
func (d *Directory) AnnounceTo(name string, allow []string, attrs map[string]string) {
	at := &locatepb.Location{Space: locatepb.Space_SPACE_SYSTEM, Name: name, Holder: []byte(d.self), Attrs: attrs}
	if len(allow) > 0 {
		at.Holding = &locatepb.Holding{Allow: allow}
	}
	d.locator.update(func(m *locate.Machine) { m.Put(at) })
}

// Withdraw undoes Announce.
func (d *Directory) Withdraw(name string) {
	d.locator.update(func(m *locate.Machine) { m.Delete(systemKey(name)) })
}

var errShuttingDown = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

func checkOpen(ctx context.Context) error {
	if ctx.Err() != nil {
		return errShuttingDown
	}
	return nil
}

func userKey(name string) locate.Key { return locate.Key{Space: locatepb.Space_SPACE_USER, Name: name} }
func systemKey(name string) locate.Key {
	return locate.Key{Space: locatepb.Space_SPACE_SYSTEM, Name: name}
}
func topic(group int) string { return fmt.Sprintf("locate/%d", group) }

func resourceAt(at *locatepb.Location) Resource {
	r := Resource{
		Name: at.GetName(), Peer: peer.ID(at.GetHolder()), PeerName: at.GetHolderName(), Attrs: maps.Clone(at.GetAttrs()),
		Port: int(at.GetPort()), Protocol: Protocol(at.GetProtocol()), bound: at.GetBound(),
	}
	if r.Port != 0 && r.Protocol == "" {
		r.Protocol = TCP
	}
	return r
}

func locationOf(r Resource) *locatepb.Location {
	return &locatepb.Location{Name: r.Name, Holder: []byte(r.Peer), HolderName: r.PeerName, Attrs: r.Attrs, Port: uint32(r.Port), Protocol: string(r.Protocol)}
}
