// Package discovery finds which peers hold a named resource. A name hashes to
// a group, which is a pubsub topic; only peers that hold a name of the group
// subscribe to it, and they answer a lookup directly. It needs no quorum.
package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/locate"
	"example.com/kith/internal/pb/locatepb"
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
	store   *store.Store
	monitor *monitor.Monitor
	log     *slog.Logger
	name    string
	started time.Time
	channel *overlay.Channel
	service *overlay.Service
	tunnel  *overlay.Tunnel
	unwatch func()

	ctx      context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	checking chan struct{}

	// editing orders changes, so that disk, table and subscriptions agree.
	editing       sync.Mutex
	subscriptions map[int]func()
	claims        map[string]map[string]Spec // by source and name
	held          map[string]*holding

	mu      sync.Mutex
	table   *locate.Directory
	lookups map[uint64]*lookup
}

// Start loads the stored resources and begins to answer. Call it before the
// network joins.
func Start(cfg Config) (*Directory, error) {
	self, _ := cfg.Monitor.Member(cfg.Network.ID())
	d := &Directory{
		net: cfg.Network, store: cfg.Store, monitor: cfg.Monitor, name: self.Name,
		log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), started: time.Now(),
		checking: make(chan struct{}, maxChecks), claims: map[string]map[string]Spec{stored: {}}, held: map[string]*holding{},
		subscriptions: map[int]func(){}, table: locate.NewDirectory(), lookups: map[uint64]*lookup{},
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.channel = d.net.Channel("locate", overlay.ChannelConfig{
		MaxMessage: maxMessage, QueueBytes: 4 * maxMessage, Receive: d.receive, Lost: d.monitor.Check,
	})
	d.service = d.net.Service("resources", maxReply, d.handle)
	d.tunnel = d.net.Tunnel("forward", d.serveTunnel)
	d.unwatch = d.monitor.WatchIntroductions(func(id peer.ID) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.table.NoteNewcomer(d.now(), locate.ID(id))
	})
	if err := d.edit(d.load); err != nil {
		return nil, errors.Join(fmt.Errorf("load the stored resources: %w", err), d.Close())
	}
	return d, nil
}

// Close stops answering, and ends the lookups and checks under way.
func (d *Directory) Close() error {
	d.editing.Lock()
	d.stop()
	d.unwatch()
	for _, cancel := range d.subscriptions {
		cancel()
	}
	d.editing.Unlock()
	d.workers.Wait()
	return nil
}

// awaitKnown waits, briefly, until a lookup would see the last change of key.
func (d *Directory) awaitKnown(ctx context.Context, key locate.Key) {
	d.monitor.IntroduceTo(ctx, key.Group())
}

// Announce makes this peer a holder of name in a namespace that users do not
// see. It is not stored, and does not wait for the network.
func (d *Directory) Announce(name string) {
	d.editing.Lock()
	defer d.editing.Unlock()
	if d.checkOpen() != nil {
		return
	}
	d.put(&locatepb.Location{Space: locatepb.Space_SPACE_SYSTEM, Name: name, Holder: []byte(d.net.ID())})
}

// Withdraw undoes Announce.
func (d *Directory) Withdraw(name string) {
	d.editing.Lock()
	defer d.editing.Unlock()
	if d.checkOpen() == nil {
		d.delete(systemKey(name), "")
	}
}

// put enters a name, and joins its group if it is the first there.
func (d *Directory) put(at *locatepb.Location) {
	key := locate.Key{Space: at.GetSpace(), Name: at.GetName()}
	group := key.Group()
	d.mu.Lock()
	d.table.Put(key, at)
	d.mu.Unlock()
	if d.subscriptions[group] == nil {
		cancel, err := d.net.Subscribe(topic(group), d.receive)
		if err != nil {
			d.log.Warn("cannot subscribe to a location group; its lookups will come directly", "error", err)
			cancel = func() {}
		}
		d.subscriptions[group] = cancel
		d.monitor.SetGroup(group, true)
	}
}

// delete removes a name, and leaves its group if it was the last there.
func (d *Directory) delete(key locate.Key, _ peer.ID) {
	group := key.Group()
	d.mu.Lock()
	d.table.Delete(key)
	needed := d.table.InGroup(group)
	d.mu.Unlock()
	if cancel := d.subscriptions[group]; cancel != nil && !needed {
		d.monitor.SetGroup(group, false)
		cancel()
		delete(d.subscriptions, group)
	}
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
