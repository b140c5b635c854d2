// Package overlay is a peer's place in its network: a libp2p host that talks
// to members only. It admits peers by certificate, keeps them connected across
// restarts and NATs, and offers framed channels, calls, pubsub and a DHT.
package overlay

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/internal/trust"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/nat"
	"example.com/kith/overlay/rpc"
)

// Config says where a peer keeps its identity and how it meets the others.
type Config struct {
	// Dir is the data directory.
	Dir string
	// Listen defaults to TCP and QUIC on every interface. Where the port is 0,
	// the one of the last run is used if it is free.
	Listen []ma.Multiaddr
	// Bootstrap lists members to try, each ending in /p2p/ID.
	Bootstrap []ma.Multiaddr
	// Token is needed until the peer has joined.
	Token string
	// Announce adds addresses that the peer cannot discover, such as a DNS
	// name or a proxy in front of it.
	Announce []ma.Multiaddr
	// MDNS looks for members by multicast on the local network.
	MDNS bool
	// PortMapping asks the router, by UPnP, to forward the listen ports.
	PortMapping bool
	// Wire, if set, carries TCP in place of the system.
	Wire   platform.Wire
	Clock  platform.Clock
	Logger *slog.Logger
	// Fail, if set, is told when the peer can no longer accept connections on one of its addresses.
	Fail func(error)
}

// Network is one peer's end of the overlay. It is safe for concurrent use.
type Network struct {
	*rpc.Endpoint
	*nat.Diagnoser
	events

	cfg       Config
	log       *slog.Logger
	self      *identity
	run       uint64 // tells this process from another with the same identity
	token     *trust.Token
	bootstrap []peer.AddrInfo
	ledger    atomic.Pointer[ledger.Ledger]

	host         host.Host
	swarm        *swarm.Swarm
	dht          *dht.IpfsDHT
	topics       *topics
	gate         *gate
	links        *link.Table
	book         *link.Book
	dialer       *link.Dialer
	twins        sync.Map
	news         *rpc.Channel
	redeem       *rpc.Service
	reachability nat.Reachability
	detector     *nat.Detector
	policy       *link.Policy
	relays       *nat.Relays
	upgrader     *nat.Upgrader
	callers      chan network.Conn // members who have dialled this peer before it joined
	joins        chan struct{}     // one entry for each newcomer being served

	ctx     context.Context
	workers *run.Group
	started sync.Once
	closed  func() error
}

// Open loads the peer's identity and binds its addresses, but contacts nobody.
// Register channels and services next, and then call Join.
func Open(cfg Config) (*Network, error) {
	n := &Network{cfg: cfg, log: cfg.Logger, run: rand.Uint64()}
	if n.log == nil {
		n.log = slog.New(slog.DiscardHandler)
	}
	if err := n.load(); err != nil {
		return nil, err
	}
	n.workers, n.ctx = run.NewGroup()
	n.closed = sync.OnceValue(n.shutDown)
	n.links, n.joins, n.callers = link.NewTable(n.workers, n.hasConn, n.linkChanged), make(chan struct{}, maxJoins), make(chan network.Conn, 1)
	n.policy = link.NewPolicy(n.ID(), cfg.Listen, cfg.Wire, n.book)
	n.dialer = link.NewDialer(link.DialerConfig{
		Workers: n.workers, Logger: n.log, Wire: cfg.Wire,
		Links: n.links, Book: n.book, Policy: n.policy, MayDial: n.mayDial, LookUp: n.lookUp,
	})
	if err := n.startHost(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Network) load() (err error) {
	for _, addr := range n.cfg.Bootstrap {
		info, err := maddr.ParsePeer(addr)
		if err != nil {
			return err
		}
		n.bootstrap = append(n.bootstrap, info)
	}
	if n.cfg.Token != "" {
		token, err := trust.ParseToken(n.cfg.Token)
		if err != nil {
			return err
		}
		n.token = &token
	}
	if n.self, err = loadIdentity(n.cfg.Dir, n.token); err != nil {
		return err
	}
	n.book = link.NewBook(n.cfg.Dir, n.ID(), n.self.authority.Revoked)
	if err := n.book.Load(); err != nil {
		n.log.Warn("cannot read the remembered peers; give --bootstrap if no member finds this one", "error", err)
	}
	return nil
}

// Close disconnects from everyone and waits for the network's goroutines.
func (n *Network) Close() error { return n.closed() }

func (n *Network) shutDown() error {
	n.workers.Stop()
	var errs []error
	if n.dht != nil {
		errs = append(errs, n.dht.Close())
	}
	if n.relays != nil {
		errs = append(errs, n.relays.Close())
	}
	if n.host != nil {
		errs = append(errs, n.host.Close())
	}
	n.workers.Wait()
	return errors.Join(append(errs, n.book.Save())...)
}

// SetLedger says where an admin keeps invitations and the roster.
func (n *Network) SetLedger(l ledger.Ledger) { n.ledger.Store(&l) }

// ID returns this peer's ID.
func (n *Network) ID() peer.ID { return n.self.id }

// NetworkID returns a short name that all members of the network share.
func (n *Network) NetworkID() string { return networkID(n.self.network) }

// Addrs returns the addresses at which this peer may be dialled, without its ID.
func (n *Network) Addrs() []ma.Multiaddr { return maddr.OfHost(n.host) }

// IsAdmin reports whether id is this peer or a connected one, and has shown
// an admin's certificate.
func (n *Network) IsAdmin(id peer.ID) bool {
	if id == n.ID() {
		return n.self.isAdmin()
	}
	l, ok := n.links.Get(id)
	return ok && l.Admin
}

// IsRevoked reports whether this peer knows that id was revoked, or has left.
func (n *Network) IsRevoked(id peer.ID) bool { return n.self.authority.Revoked(id) }

// Known returns the other members that this peer has learned of or remembers.
func (n *Network) Known() []peer.ID { return n.book.IDs() }

// Learn notes a member's addresses, as another member reported them.
func (n *Network) Learn(id peer.ID, addrs []ma.Multiaddr) { n.book.AddGossiped(id, addrs) }

// Forget stops remembering and redialling a member that has gone for good.
func (n *Network) Forget(id peer.ID) {
	n.book.Forget(id)
	n.twins.Delete(id)
	n.dialer.Forget(id)
	n.dht.RoutingTable().RemovePeer(id)
	n.host.Peerstore().ClearAddrs(id)
}

// Connected reports whether there is a connection on which id was admitted.
func (n *Network) Connected(id peer.ID) bool { return n.links.Connected(id) }

// Drop closes the connections to id, which a heartbeat has found dead.
func (n *Network) Drop(id peer.ID) {
	n.links.Close(n.swarm.ConnsToPeer(id)...)
}

// Protect keeps id connected, however many other connections there are,
// until Unprotect has been called with every tag.
func (n *Network) Protect(id peer.ID, tag string) { n.host.ConnManager().Protect(id, tag) }

// Unprotect undoes Protect.
func (n *Network) Unprotect(id peer.ID, tag string) { n.host.ConnManager().Unprotect(id, tag) }

func (n *Network) linkChanged(id peer.ID, connected bool) {
	if connected {
		n.events.emit(Event{Kind: Connected, Peer: id})
		return
	}
	n.relays.SetClient(id, false)
	if n.ctx.Err() == nil {
		n.events.emit(Event{Kind: Disconnected, Peer: id})
	}
}

func (n *Network) mayDial(id peer.ID) error {
	switch {
	case n.IsRevoked(id):
		return errors.New("it was revoked")
	case !n.self.isMember():
		return errors.New("this peer has not joined a network")
	}
	return nil
}

// Connect makes sure that there is a connection to a member.
func (n *Network) Connect(ctx context.Context, id peer.ID) error {
	if id == n.ID() {
		return nil
	}
	if _, err := n.dialer.Connect(ctx, id); err != nil {
		return api.Errorf(api.ErrUnavailable, "cannot reach %s: %w", id, err)
	}
	return nil
}

// Path returns the path to a member, if it is connected.
func (n *Network) Path(id peer.ID) (link.Path, bool) {
	l, ok := n.links.Get(id)
	if !ok {
		return link.Path{}, false
	}
	return l.Path(), true
}

// IPs returns the addresses of a member's machine, the one in use first. It
// leaves out relays, and loopback unless the member listens on nothing else.
func (n *Network) IPs(id peer.ID) (ips []netip.Addr) {
	addrs := n.Addrs()
	if id != n.ID() {
		known, _ := n.book.Get(id)
		addrs = maddr.Best(known.Addrs(), maddr.MaxAddrs)
	}
	for _, addr := range addrs {
		if ip := maddr.IP(addr); ip.IsValid() && !maddr.IsRelayed(addr) && !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	if path, ok := n.Path(id); ok && path.Relay == "" {
		// An address that the member does not claim is its NAT's.
		if i := slices.Index(ips, maddr.IP(path.Addr)); i > 0 {
			ips[0], ips[i] = ips[i], ips[0]
		}
	}
	if slices.ContainsFunc(addrs, maddr.IsRelayed) || slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !ip.IsLoopback() }) {
		return slices.DeleteFunc(ips, netip.Addr.IsLoopback)
	}
	return ips
}
