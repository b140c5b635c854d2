// Package overlay connects a peer to its network: a libp2p host that talks
// to members only. It admits peers by certificate, keeps them connected across
// restarts and NATs, and offers framed channels, calls, pubsub and a DHT.
package overlay

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/nat"
	pb "example.com/kith/overlay/overlaypb"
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

// Network is one peer's end of the overlay: it builds the parts and connects them.
// Those that it embeds can be handed to a user that needs nothing else. It is safe
// for concurrent use.
type Network struct {
	*rpc.Endpoint
	*PubSub
	*DHT
	*admission.Admin
	*admission.Leaver
	*admission.Roles
	*nat.Diagnoser
	events

	cfg       Config
	log       *slog.Logger
	self      *admission.Identity
	bootstrap []peer.AddrInfo

	host  host.Host
	swarm *swarm.Swarm
	mesh  mesh

	links  *link.Table
	book   *link.Book
	policy *link.Policy
	dialer *link.Dialer

	reachability nat.Reachability
	detector     *nat.Detector
	relays       *nat.Relays
	upgrader     *nat.Upgrader

	guests     *admission.Guests
	upkeep     *admission.GuestUpkeep
	greeter    *admission.Greeter
	joiner     *admission.Joiner
	duplicates *admission.Duplicates

	ctx     context.Context
	workers *run.Group
	started sync.Once
	closed  func() error
}

// Version returns the version of Kith that this program has.
func Version() string { return admission.SoftwareVersion() }

// Open loads the peer's identity and binds its addresses, but contacts nobody.
// Register channels and services next, and then call Join.
func Open(cfg Config) (*Network, error) {
	n := &Network{cfg: cfg, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))}
	if err := n.load(); err != nil {
		return nil, err
	}
	n.workers, n.ctx = run.NewGroup()
	n.closed = sync.OnceValue(n.shutDown)
	if err := n.build(); err != nil {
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
	if n.self, err = admission.LoadIdentity(n.cfg.Dir, n.cfg.Token); err != nil {
		return err
	}
	n.book = link.NewBook(n.cfg.Dir, n.ID(), n.self.IsRevoked)
	if err := n.book.Load(); err != nil {
		n.log.Warn("cannot read the remembered peers; give --bootstrap if no member finds this one", "error", err)
	}
	return nil
}

// Join spends the token if this peer is not a member yet, trying until it is
// admitted or refused or ctx ends. From then on the peer stays connected by
// itself. For a member Join returns at once, even with nobody reachable.
func (n *Network) Join(ctx context.Context) error {
	if err := n.joiner.Join(ctx); err != nil {
		return err
	}
	n.started.Do(func() {
		n.provideAgain(addressKey(n.ID()))
		n.workers.Start(n.mesh.run)
		n.workers.Start(n.keepProviding)
		if !n.policy.LoopbackOnly {
			n.workers.Start(n.detector.Run)
			n.workers.Go(n.relays.Run)
			n.workers.Go(n.upgrader.Run)
			if n.cfg.MDNS {
				n.workers.Go(n.browseLAN)
			}
		}
		for _, info := range n.bootstrap {
			n.workers.Go(func() { n.tryBootstrap(info) })
		}
	})
	return n.book.Save()
}

func (n *Network) tryBootstrap(info peer.AddrInfo) {
	var once sync.Once
	_ = n.dialer.KeepTrying(n.ctx, info, func(err error) {
		once.Do(func() {
			n.log.Warn("cannot use a bootstrap address", "address", info.Addrs[0], "peer", info.ID, "error", err)
		})
	})
}

// Close disconnects from everyone and waits for the network's goroutines.
func (n *Network) Close() error { return n.closed() }

func (n *Network) shutDown() error {
	n.workers.Stop()
	var errs []error
	if n.DHT != nil {
		errs = append(errs, n.kademlia.Close())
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

// ID returns this peer's ID.
func (n *Network) ID() peer.ID { return n.self.ID() }

// NetworkID returns a short name that all members of the network share.
func (n *Network) NetworkID() string { return n.self.NetworkID() }

// Addrs returns the addresses at which this peer may be dialled, without its ID.
func (n *Network) Addrs() []ma.Multiaddr { return maddr.OfHost(n.host) }

// IsAdmin reports whether id is this peer or a connected one, and has shown
// an admin's certificate.
func (n *Network) IsAdmin(id peer.ID) bool {
	if id == n.ID() {
		return n.self.IsAdmin()
	}
	l, ok := n.links.Get(id)
	return ok && n.self.CountsAsAdmin(id, l.Admin)
}

// IsRevoked reports whether this peer knows that id was revoked, or has left.
func (n *Network) IsRevoked(id peer.ID) bool { return n.self.IsRevoked(id) }

// CheckMembership returns why this peer is no longer a member, or nil if it knows of no reason.
func (n *Network) CheckMembership() error { return n.self.CheckMembership() }

// Duplicated reports whether this peer's identity has been seen running twice
// since it started, and where.
func (n *Network) Duplicated() (detail string, ok bool) { return n.duplicates.Get(n.ID()) }

// Known returns the other members that this peer has learned of or remembers.
func (n *Network) Known() []peer.ID { return n.book.IDs() }

// AnyKnown returns one of Known at random, or "".
func (n *Network) AnyKnown() peer.ID { return n.book.Random() }

// Learn notes a member's addresses, as another member reported them.
func (n *Network) Learn(id peer.ID, addrs []ma.Multiaddr) { n.book.AddGossiped(id, addrs) }

// Description returns this peer's contact without its addresses, for others' LearnDescribed.
func (n *Network) Description() []byte {
	own := n.mesh.ownContact()
	return wire.Encode(&pb.Contact{Site: maddr.EncodeIPs(own.Site), Admin: own.Admin, Reachable: own.Reachable})
}

// LearnDescribed is Learn for a member whose Description was reported too.
func (n *Network) LearnDescribed(id peer.ID, addrs []ma.Multiaddr, description []byte) {
	var d pb.Contact
	if proto.Unmarshal(description, &d) == nil {
		n.mesh.learnDescribed(link.Contact{
			ID: id, Announced: maddr.Best(addrs, maddr.MaxAddrs), Site: maddr.DecodeIPs(d.Site), Admin: d.Admin, Reachable: d.Reachable,
		})
	}
}

// Seek dials a member in the background, unless that has failed too lately.
func (n *Network) Seek(id peer.ID) { n.dialer.Seek(id) }

// BeginWith names the members that Join dials first, and so comes before it.
func (n *Network) BeginWith(ids []peer.ID) { n.dialer.BeginWith(ids) }

// Forget stops remembering and redialling a member that has gone for good.
func (n *Network) Forget(id peer.ID) {
	n.book.Forget(id)
	n.duplicates.Forget(id)
	n.dialer.Forget(id)
	n.NoteStopped(id)
	n.host.Peerstore().ClearAddrs(id)
}

// Connected reports whether there is a connection on which id was admitted.
func (n *Network) Connected(id peer.ID) bool { return n.links.Connected(id) }

// Drop closes the connections to id, which a heartbeat has found dead.
func (n *Network) Drop(id peer.ID) {
	n.links.Close(n.swarm.ConnsToPeer(id)...)
}

// Protect keeps id connected, even when idle, until Unprotect has been called with every tag.
func (n *Network) Protect(id peer.ID, tag string) {
	n.host.ConnManager().Protect(id, tag)
	if !n.Connected(id) {
		n.dialer.Wake()
	}
}

// Unprotect undoes Protect.
func (n *Network) Unprotect(id peer.ID, tag string) { n.host.ConnManager().Unprotect(id, tag) }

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

// Dial connects to the peer at addr, which ends in /p2p/ID, trying until ctx
// ends. The peer may be a member, or a newcomer that has a token but can reach
// no member: it then joins through this connection.
func (n *Network) Dial(ctx context.Context, addr ma.Multiaddr) (peer.ID, error) {
	info, err := maddr.ParsePeer(addr)
	if err != nil {
		return "", err
	}
	if err := n.dialer.KeepTrying(ctx, info, func(error) {}); err != nil {
		return "", api.Errorf(api.ErrUnavailable, "cannot connect to %s: %w", info.Addrs[0], err)
	}
	return info.ID, nil
}
