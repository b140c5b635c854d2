package nat

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

const (
	// wantedRelays is two, so that one is ready when the other fails.
	wantedRelays = 2
	maxClients   = 1024
	renewPause   = 20 * time.Minute
	// A relay is probed every probePause, and dropped after probeTimeout.
	probePause   = 3 * time.Second
	probeTimeout = 8 * time.Second

	// Tags that keep a connection from being trimmed, at its two ends.
	relayTag  = "overlay.relay"
	clientTag = "overlay.relay-client"
)

// Relays serves circuits to members and guests, and keeps a hidden peer's reservations.
// Every peer serves, and the hidden ones choose among those they can dial. The
// gate keeps strangers out, so circuits need no limit of time or bytes.
type Relays struct {
	workers      *run.Group
	log          *slog.Logger
	host         host.Host
	links        *link.Table
	book         *link.Book
	reachability *Reachability
	changed      func() // called when the circuits have changed
	server       *relay.Relay
	wake         chan struct{}

	mu      sync.Mutex
	held    map[peer.ID]reservation
	asking  map[peer.ID]bool
	probing map[network.Conn]bool
}

type reservation struct {
	conn    network.Conn
	circuit ma.Multiaddr
	renew   time.Time
}

// membersReserve keeps guests from being reached through a relay. The gate lets them ask it for circuits.
type membersReserve struct{ links *link.Table }

func (m membersReserve) AllowReserve(id peer.ID, _ ma.Multiaddr) bool { return m.links.Connected(id) }

func (membersReserve) AllowConnect(peer.ID, ma.Multiaddr, peer.ID) bool { return true }

// NewRelays begins to serve up to maxCircuits for each member. It reserves nothing until Run.
func NewRelays(cfg Config, maxCircuits int) (*Relays, error) {
	server, err := relay.New(cfg.Host, relay.WithACL(membersReserve{cfg.Links}), relay.WithResources(relay.Resources{
		ReservationTTL: 3 * renewPause, MaxCircuits: maxCircuits, BufferSize: 16 << 10,
		MaxReservations: maxClients, MaxReservationsPerIP: maxClients, MaxReservationsPerASN: maxClients,
	}))
	if err != nil {
		return nil, err
	}
	return &Relays{
		workers: cfg.Workers, log: cfg.Logger, host: cfg.Host, links: cfg.Links, book: cfg.Book,
		reachability: cfg.Reachability, changed: cfg.Dialer.Wake, server: server, wake: make(chan struct{}, 1),
		held: map[peer.ID]reservation{}, asking: map[peer.ID]bool{}, probing: map[network.Conn]bool{},
	}, nil
}

// Close stops serving.
func (r *Relays) Close() error { return r.server.Close() }

// SetClient says whether a member depends on this peer as its relay, and so must stay connected.
func (r *Relays) SetClient(id peer.ID, isClient bool) {
	if isClient {
		r.host.ConnManager().Protect(id, clientTag)
	} else {
		r.host.ConnManager().Unprotect(id, clientTag)
	}
}

// canRelay reports whether members at other sites can probably dial c. Having
// dialled it across the internet or through a NAT is evidence enough.
func canRelay(c link.Contact, l *link.Link) bool {
	dialled := c.LastDialled.Equal(l.Conn.RemoteMultiaddr()) && (!maddr.IsLocal(c.LastDialled) || l.BehindNAT)
	return !l.Relayed() && (c.Reachable || dialled)
}

// Wake says that there may be a new relay to choose.
func (r *Relays) Wake() { run.Wake(r.wake) }

// WantsMore reports whether this peer would use another relay.
func (r *Relays) WantsMore() bool { return r.reachability.needsRelay() && len(r.ids()) < wantedRelays }

func (r *Relays) ids() []peer.ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.held))
}

// Run keeps the reservations until the peer shuts down.
func (r *Relays) Run() {
	for {
		r.adjust()
		r.watch()
		pause := slowTick
		if r.reachability.needsRelay() && len(r.candidates()) > 0 || slices.ContainsFunc(r.links.Best(), (*link.Link).Relayed) || len(r.ids()) > 0 {
			pause = time.Second
		}
		if !rest(r.workers.Context(), r.wake, pause) {
			return
		}
	}
}

// adjust drops the reservations that are lost or needless, and asks for others.
func (r *Relays) adjust() {
	needed := r.reachability.needsRelay()
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, held := range r.held {
		if !needed || held.conn.IsClosed() {
			delete(r.held, id)
			r.host.ConnManager().Unprotect(id, relayTag)
			r.publish()
		} else if l, ok := r.links.Get(id); ok && time.Now().After(held.renew) {
			r.reserve(l)
		}
	}
	if !needed || len(r.held)+len(r.asking) >= wantedRelays {
		return
	}
	for _, l := range r.candidates() {
		if _, held := r.held[l.Peer()]; !held && len(r.held)+len(r.asking) < wantedRelays {
			r.reserve(l)
		}
	}
}

// candidates returns links to possible relays, the proven ones first and
// otherwise at random, which spreads the load.
func (r *Relays) candidates() []*link.Link {
	var sure, likely []*link.Link
	all := r.links.Best()
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	for _, l := range all {
		if c, _ := r.book.Get(l.Peer()); c.Reachable && !l.Relayed() {
			sure = append(sure, l)
		} else if canRelay(c, l) && len(c.Announced) > 0 && maddr.IP(c.LastDialled).Is4() {
			likely = append(likely, l)
		}
	}
	return append(sure, likely...)
}

// reserve asks for a reservation in the background. The caller holds r.mu.
func (r *Relays) reserve(l *link.Link) {
	id := l.Peer()
	if r.asking[id] {
		return
	}
	r.asking[id] = true
	r.workers.Go(func() {
		ctx, cancel := context.WithTimeout(r.workers.Context(), link.DialTimeout)
		defer cancel()
		_, err := client.Reserve(ctx, r.host, peer.AddrInfo{ID: id})
		circuit := r.circuitThrough(id)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.asking, id)
		if err != nil || circuit == nil {
			r.log.Debug("no reservation", "relay", id, "error", err)
			return
		}
		r.held[id] = reservation{conn: l.Conn, circuit: circuit, renew: time.Now().Add(renewPause)}
		r.host.ConnManager().Protect(id, relayTag)
		r.publish()
	})
}

// circuitThrough needs only one of the relay's addresses: members know the rest.
func (r *Relays) circuitThrough(id peer.ID) ma.Multiaddr {
	c, _ := r.book.Get(id)
	for _, addr := range c.Addrs() {
		if !maddr.IsRelayed(addr) {
			return addr.Encapsulate(ma.StringCast("/p2p/" + id.String() + "/p2p-circuit"))
		}
	}
	return nil
}

func (r *Relays) publish() {
	var circuits []ma.Multiaddr
	for _, held := range r.held {
		circuits = append(circuits, held.circuit)
	}
	r.reachability.setCircuits(circuits)
	r.changed()
}

// watch probes each relay that this peer depends on. Closing the connection to
// a silent one breaks its circuits, which are then dialled through another.
func (r *Relays) watch() {
	used := r.ids()
	for _, l := range r.links.Best() {
		if l.Relayed() {
			used = append(used, maddr.Relay(l.Conn.RemoteMultiaddr()))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range used {
		for _, l := range r.links.To(id) {
			if !r.probing[l.Conn] {
				r.probing[l.Conn] = r.workers.Go(func() { r.probe(l.Conn) })
			}
		}
	}
}

func (r *Relays) probe(c network.Conn) {
	if _, _, err := rpc.Probe(r.workers.Context(), c, probeTimeout); err != nil {
		r.log.Debug("a relay does not answer", "relay", c.RemotePeer(), "error", err)
		r.links.Close(c)
	}
	run.Sleep(r.workers.Context(), probePause)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.probing, c)
}
