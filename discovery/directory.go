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
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/locate"
	"example.com/kith/internal/pb/locatepb"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
)

const storePrefix = "resource/"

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
	unwatch func()
	closed  chan struct{}

	// editing orders changes, so that disk, table and subscriptions agree.
	editing       sync.Mutex
	subscriptions map[int]func()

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
		log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), started: time.Now(), closed: make(chan struct{}),
		subscriptions: map[int]func(){}, table: locate.NewDirectory(), lookups: map[uint64]*lookup{},
	}
	d.channel = d.net.Channel("locate", overlay.ChannelConfig{
		MaxMessage: maxMessage, QueueBytes: 4 * maxMessage, Receive: d.receive, Lost: d.monitor.Check,
	})
	d.unwatch = d.monitor.WatchIntroductions(func(id peer.ID) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.table.NoteNewcomer(d.now(), locate.ID(id))
	})
	if err := d.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("load the stored resources: %w", err), d.Close())
	}
	return d, nil
}

func (d *Directory) load() error {
	d.editing.Lock()
	defer d.editing.Unlock()
	var failed error
	err := d.store.Scan([]byte(storePrefix), nil, func(_, value []byte) bool {
		stored := &locatepb.Resource{}
		if failed = proto.Unmarshal(value, stored); failed == nil {
			_, failed = d.put(userKey(stored.GetName()), stored.GetAttrs())
		}
		return failed == nil
	})
	return errors.Join(err, failed)
}

// Close stops answering, and ends the lookups under way.
func (d *Directory) Close() error {
	d.editing.Lock()
	defer d.editing.Unlock()
	if d.checkOpen() != nil {
		return nil
	}
	close(d.closed)
	d.unwatch()
	for _, cancel := range d.subscriptions {
		cancel()
	}
	return nil
}

// Add makes this peer a holder of name, or replaces the attributes. When it
// returns, the resource is on disk and other peers can locate it.
func (d *Directory) Add(ctx context.Context, name string, attrs map[string]string) error {
	if err := cmp.Or(api.CheckName("resource", name), checkAttrs(attrs)); err != nil {
		return err
	}
	joined, err := d.add(name, maps.Clone(attrs))
	if joined {
		d.monitor.IntroduceTo(ctx, userKey(name).Group())
	}
	return err
}

func (d *Directory) add(name string, attrs map[string]string) (joined bool, err error) {
	d.editing.Lock()
	defer d.editing.Unlock()
	if err := d.checkOpen(); err != nil {
		return false, err
	}
	record := encode(&locatepb.Resource{Name: name, Attrs: attrs})
	if err := d.store.Write(store.Op{Key: []byte(storePrefix + name), Value: record}); err != nil {
		return false, fmt.Errorf("store the resource: %w", err)
	}
	return d.put(userKey(name), attrs)
}

// Remove ends this peer's holding of name.
func (d *Directory) Remove(_ context.Context, name string) error {
	if err := api.CheckName("resource", name); err != nil {
		return err
	}
	d.editing.Lock()
	defer d.editing.Unlock()
	if err := d.checkOpen(); err != nil {
		return err
	}
	if d.own(userKey(name)) == nil {
		return api.Errorf(api.ErrNotFound, "this peer holds no resource %q; `peer locate` shows which peer does", name)
	}
	if err := d.store.Write(store.Op{Key: []byte(storePrefix + name), Delete: true}); err != nil {
		return fmt.Errorf("remove the resource: %w", err)
	}
	d.delete(userKey(name))
	d.monitor.Retract(name)
	return nil
}

// Local lists this peer's resources by name.
func (d *Directory) Local() []Resource {
	d.mu.Lock()
	defer d.mu.Unlock()
	var local []Resource
	for key, at := range d.table.All() {
		if key.Space == locatepb.Space_SPACE_USER {
			local = append(local, resourceAt(key.Name, at))
		}
	}
	slices.SortFunc(local, func(a, b Resource) int { return cmp.Compare(a.Name, b.Name) })
	return local
}

// Announce makes this peer a holder of name in a namespace that users do not
// see. It is not stored, and does not wait for the network.
func (d *Directory) Announce(name string) {
	d.editing.Lock()
	defer d.editing.Unlock()
	if d.checkOpen() != nil {
		return
	}
	if _, err := d.put(systemKey(name), nil); err != nil {
		d.log.Warn("cannot announce", "name", name, "error", err)
	}
}

// Withdraw undoes Announce.
func (d *Directory) Withdraw(name string) {
	d.editing.Lock()
	defer d.editing.Unlock()
	if d.checkOpen() == nil {
		d.delete(systemKey(name))
	}
}

// put enters a name, and joins its group if it is the first there.
func (d *Directory) put(key locate.Key, attrs map[string]string) (joined bool, err error) {
	group := key.Group()
	if joined = d.subscriptions[group] == nil; joined {
		cancel, err := d.net.Subscribe(topic(group), d.receive)
		if err != nil {
			return false, fmt.Errorf("join the location group: %w", err)
		}
		d.subscriptions[group] = cancel
	}
	d.mu.Lock()
	d.table.Put(key, &locatepb.Location{Holder: []byte(d.net.ID()), HolderName: d.name, Attrs: attrs})
	d.mu.Unlock()
	if key.Space == locatepb.Space_SPACE_USER {
		d.monitor.Publish(key.Name, attrs)
	}
	if joined {
		d.monitor.SetGroup(group, true)
	}
	return joined, nil
}

// delete removes a name, and leaves its group if it was the last there.
func (d *Directory) delete(key locate.Key) {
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

func (d *Directory) own(key locate.Key) *locatepb.Location {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.table.Get(key)
}

func (d *Directory) checkOpen() error {
	select {
	case <-d.closed:
		return api.Errorf(api.ErrUnavailable, "the peer is shutting down")
	default:
		return nil
	}
}

func (d *Directory) now() time.Duration { return time.Since(d.started) }

func userKey(name string) locate.Key { return locate.Key{Space: locatepb.Space_SPACE_USER, Name: name} }
func systemKey(name string) locate.Key {
	return locate.Key{Space: locatepb.Space_SPACE_SYSTEM, Name: name}
}
func topic(group int) string { return fmt.Sprintf("locate/%d", group) }

func resourceAt(name string, at *locatepb.Location) Resource {
	return Resource{Name: name, Peer: peer.ID(at.GetHolder()), PeerName: at.GetHolderName(), Attrs: maps.Clone(at.GetAttrs())}
}
