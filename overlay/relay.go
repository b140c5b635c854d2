package overlay

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
)

const (
	// wantedRelays is two, so that one is ready when the other fails.
	wantedRelays = 2
	maxGuests    = 1024
	renewPause   = 20 * time.Minute
	// A relay is probed every relayPulse, and dropped after relaySilence.
	relayPulse   = 3 * time.Second
	relaySilence = 8 * time.Second

	// Tags that keep a connection from being trimmed, at its two ends.
	relayTag = "overlay.relay"
	guestTag = "overlay.guest"
)

// relays serves circuits to members, and keeps a hidden peer's reservations.
// Every peer serves, and the hidden ones choose among those they can dial. The
// gate keeps strangers out, so circuits need no limit of time or bytes.
type relays struct {
	net    *Network
	server *relay.Relay
	wake   chan struct{}

	mu      sync.Mutex
	held    map[peer.ID]reservation
	asking  map[peer.ID]bool
	pulsing map[network.Conn]bool
}

type reservation struct {
	conn    network.Conn
	circuit ma.Multiaddr
	renew   time.Time
}

func newRelays(n *Network) (*relays, error) {
	server, err := relay.New(n.host, relay.WithResources(relay.Resources{
		ReservationTTL: 3 * renewPause, MaxCircuits: 2 * manyConnections, BufferSize: 16 << 10,
		MaxReservations: maxGuests, MaxReservationsPerIP: maxGuests, MaxReservationsPerASN: maxGuests,
	}))
	if err != nil {
		return nil, err
	}
	return &relays{
		net: n, server: server, wake: make(chan struct{}, 1),
		held: map[peer.ID]reservation{}, asking: map[peer.ID]bool{}, pulsing: map[network.Conn]bool{},
	}, nil
}

// canRelay reports whether members at other sites can probably dial c. Having
// dialled it across the internet or through a NAT is evidence enough.
func canRelay(c link.Contact, l *link.Link) bool {
	dialled := c.LastDialled.Equal(l.Conn.RemoteMultiaddr()) && (!maddr.IsLocal(c.LastDialled) || l.BehindNAT)
	return !l.Relayed() && (c.Reachable || dialled)
}

func (r *relays) poke() { run.Wake(r.wake) }

// wanting reports whether this peer would use another relay.
func (r *relays) wanting() bool { return r.net.place.needsRelay() && len(r.ids()) < wantedRelays }

func (r *relays) ids() []peer.ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.held))
}

func (r *relays) run() {
	for {
		r.adjust()
		r.watch()
		select {
		case <-time.After(time.Second):
		case <-r.wake:
		case <-r.net.ctx.Done():
			return
		}
	}
}

// adjust drops the reservations that are lost or needless, and asks for others.
func (r *relays) adjust() {
	n := r.net
	needed := n.place.needsRelay()
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, held := range r.held {
		if !needed || held.conn.IsClosed() {
			delete(r.held, id)
			n.Unprotect(id, relayTag)
			r.publish()
		} else if l, ok := n.links.Get(id); ok && time.Now().After(held.renew) {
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
func (r *relays) candidates() []*link.Link {
	var sure, likely []*link.Link
	all := r.net.links.Best()
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	for _, l := range all {
		if c, _ := r.net.book.Get(l.Peer()); c.Reachable && !l.Relayed() {
			sure = append(sure, l)
		} else if canRelay(c, l) && len(c.Announced) > 0 && maddr.IP(c.LastDialled).Is4() {
			likely = append(likely, l)
		}
	}
	return append(sure, likely...)
}

// reserve asks for a reservation in the background. The caller holds r.mu.
func (r *relays) reserve(l *link.Link) {
	n, id := r.net, l.Peer()
	if r.asking[id] {
		return
	}
	r.asking[id] = true
	n.workers.Go(func() {
		ctx, cancel := context.WithTimeout(n.ctx, link.DialTimeout)
		defer cancel()
		_, err := client.Reserve(ctx, n.host, peer.AddrInfo{ID: id})
		circuit := r.circuitThrough(id)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.asking, id)
		if err != nil || circuit == nil {
			n.log.Debug("no reservation", "relay", id, "error", err)
			return
		}
		r.held[id] = reservation{conn: l.Conn, circuit: circuit, renew: time.Now().Add(renewPause)}
		n.Protect(id, relayTag)
		r.publish()
	})
}

// circuitThrough needs only one of the relay's addresses: members know the rest.
func (r *relays) circuitThrough(id peer.ID) ma.Multiaddr {
	c, _ := r.net.book.Get(id)
	for _, addr := range c.Addrs() {
		if !maddr.IsRelayed(addr) {
			return addr.Encapsulate(ma.StringCast("/p2p/" + id.String() + "/p2p-circuit"))
		}
	}
	return nil
}

func (r *relays) publish() {
	var circuits []ma.Multiaddr
	for _, held := range r.held {
		circuits = append(circuits, held.circuit)
	}
	r.net.place.setCircuits(circuits)
	r.net.dialer.Wake()
}

// watch probes each relay that this peer depends on. Closing the connection to
// a silent one breaks its circuits, which are then dialled through another.
func (r *relays) watch() {
	n, used := r.net, r.ids()
	for _, l := range n.links.Best() {
		if l.Relayed() {
			used = append(used, maddr.Relay(l.Conn.RemoteMultiaddr()))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range used {
		for _, l := range n.links.To(id) {
			if !r.pulsing[l.Conn] {
				r.pulsing[l.Conn] = n.workers.Go(func() { r.pulse(l.Conn) })
			}
		}
	}
}

func (r *relays) pulse(c network.Conn) {
	n := r.net
	if _, _, err := n.probe(n.ctx, c, relaySilence); err != nil {
		n.log.Debug("a relay does not answer", "relay", c.RemotePeer(), "error", err)
		n.links.Close(c)
	}
	run.Sleep(n.ctx, relayPulse)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pulsing, c)
}
