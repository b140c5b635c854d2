package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"example.com/kith/internal/platform"
	"example.com/kith/overlay/internal/maddr"
)

// ErrOutOfBounds is the error of a dial for which the Policy left no address.
var ErrOutOfBounds = errors.New("it has no address that may be dialled from here: " +
	"private addresses of another site are not, and a peer that listens only on loopback dials only loopback")

// maxNamed bounds the peers whose addresses the user or mDNS has named.
const maxNamed = 1024

// mayDialPrivate decides whether a member's private address means, at this
// site, that member. Anywhere else a packet to it hits some unrelated machine,
// or leaks to a provider, who takes it for a scan.
func mayDialPrivate(site []netip.Addr, c Contact, ip netip.Addr) bool {
	switch {
	case c.Near || ip == maddr.IP(c.LastDialled):
		return true
	case len(site) > 0 && len(c.Site) > 0:
		return maddr.Overlap(site, c.Site)
	}
	// What remains is a network that does not span the internet at all.
	return !slices.ContainsFunc(site, maddr.IsPublic) && len(c.Site) == 0 && !slices.ContainsFunc(c.Addrs(), spansSites)
}

// spansSites reports whether addr suggests that its owner is reached from other
// sites. A public IPv6 address does not: machines have them unasked.
func spansSites(addr ma.Multiaddr) bool {
	return maddr.IsRelayed(addr) || (maddr.IP(addr).Is4() && maddr.IsPublic(maddr.IP(addr)))
}

// SiteOf returns the IPv4 addresses at which the outside sees this peer.
func SiteOf(links []*Link) []netip.Addr {
	var site []netip.Addr
	for _, l := range links {
		if ip := maddr.IP(l.Observed); ip.Is4() && !l.Relayed() && (maddr.IsPublic(ip) || l.BehindNAT) {
			site = append(site, ip)
		}
	}
	slices.SortFunc(site, netip.Addr.Compare)
	site = slices.Compact(site)
	return site[:min(len(site), maddr.MaxSiteIPs)]
}

// Scope says which private addresses may be dialled.
type Scope int

// The scopes.
const (
	SameSite    Scope = iota // those of members at this site, as mayDialPrivate decides
	ThisMachine              // loopback
	OwnSubnets               // those that need no router
	Anywhere
)

// JoinScope says which of a token's private addresses a newcomer tries. It
// does not know its site yet, so it leaves them until the others have failed.
func JoinScope(own Subnets, inToken, bootstrap []peer.AddrInfo, round int) Scope {
	lists := func(infos []peer.AddrInfo, match func(ma.Multiaddr) bool) bool {
		return slices.ContainsFunc(infos, func(i peer.AddrInfo) bool { return slices.ContainsFunc(i.Addrs, match) })
	}
	outside := lists(inToken, func(a ma.Multiaddr) bool { return spansSites(a) || !maddr.IP(a).IsValid() })
	switch {
	case round == 0 && (outside || len(bootstrap) > 0):
		return ThisMachine
	// A machine with a public address is a server, and the token's LAN is elsewhere.
	case outside || len(own.publicIPs()) > 0:
		return OwnSubnets
	}
	return Anywhere
}

// Subnets are a machine's addresses, each with its prefix length.
type Subnets []netip.Prefix

// SubnetsOn returns this machine's subnets, or those on the wire if there is one.
func SubnetsOn(wire platform.Wire) (prefixes Subnets) {
	list := net.InterfaceAddrs
	if wire != nil {
		list = wire.InterfaceAddrs
	}
	addrs, _ := list() // without them, nothing counts as local
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func (s Subnets) publicIPs() (ips []netip.Addr) {
	for _, prefix := range s {
		if ip := prefix.Addr(); ip.Is4() && maddr.IsPublic(ip) {
			ips = append(ips, ip)
		}
	}
	return ips
}

// HasIP reports whether ip is one of the machine's own.
func (s Subnets) HasIP(ip netip.Addr) bool {
	return slices.ContainsFunc(s, func(p netip.Prefix) bool { return p.Addr() == ip })
}

// Contain reports whether ip is in one of the subnets.
func (s Subnets) Contain(ip netip.Addr) bool {
	return slices.ContainsFunc(s, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// Policy vets each address before it is dialled, whether by Kith or the DHT.
type Policy struct {
	self peer.ID
	wire platform.Wire
	book *Book
	// LoopbackOnly says that the peer listens on nothing else, and so dials nothing else.
	LoopbackOnly bool

	mu    sync.Mutex
	scope Scope
	named map[peer.ID][]ma.Multiaddr
}

// NewPolicy returns the policy of a peer that listens on those addresses, or on the default ones.
func NewPolicy(self peer.ID, listen []ma.Multiaddr, wire platform.Wire, book *Book) *Policy {
	outward := func(a ma.Multiaddr) bool { return !maddr.IP(a).IsLoopback() }
	return &Policy{
		self: self, wire: wire, book: book, named: map[peer.ID][]ma.Multiaddr{},
		LoopbackOnly: len(listen) > 0 && !slices.ContainsFunc(listen, outward),
	}
}

// SetScope says which private addresses may be dialled from now on.
func (p *Policy) SetScope(s Scope) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scope = s
}

// Allow lets addresses be dialled whatever site they seem to be at.
func (p *Policy) Allow(info peer.AddrInfo) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.named[info.ID]; ok || len(p.named) < maxNamed {
		p.named[info.ID] = maddr.Best(slices.Concat(info.Addrs, p.named[info.ID]), maddr.MaxAddrs)
	}
}

// Disallow undoes Allow.
func (p *Policy) Disallow(id peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.named, id)
}

func (p *Policy) allowed(id peer.ID) []ma.Multiaddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.named[id]
}

// Permits reports whether id may be dialled at addr, whose name has been resolved.
func (p *Policy) Permits(id peer.ID, addr ma.Multiaddr) bool {
	ip := maddr.IP(addr)
	switch {
	case maddr.IsRelayed(addr):
		// The dial of the relay is vetted in its turn.
		return !p.LoopbackOnly && maddr.Relay(addr) != p.self
	case p.LoopbackOnly:
		return ip.IsLoopback()
	case !maddr.IsLocal(addr):
		return true
	case slices.ContainsFunc(p.allowed(id), func(a ma.Multiaddr) bool { return maddr.IP(a) == ip || !maddr.IP(a).IsValid() }):
		return true
	}
	p.mu.Lock()
	scope := p.scope
	p.mu.Unlock()
	switch scope {
	case ThisMachine:
		return ip.IsLoopback()
	case OwnSubnets:
		return SubnetsOn(p.wire).Contain(ip)
	case Anywhere:
		return true
	}
	c, _ := p.book.Get(id)
	site := p.book.Site()
	if len(site) == 0 {
		site = SubnetsOn(p.wire).publicIPs()
	}
	return mayDialPrivate(site, c, ip)
}

// gater is a Policy as libp2p asks it.
type gater struct{ *Policy }

func (g gater) InterceptAddrDial(id peer.ID, addr ma.Multiaddr) bool { return g.Permits(id, addr) }

func (g gater) InterceptPeerDial(id peer.ID) bool { return !g.book.revoked(id) }

// Inbound connections pass: a revoked peer must get as far as being told so.

func (gater) InterceptAccept(network.ConnMultiaddrs) bool { return true }

func (gater) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return true
}

func (gater) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }

// resolver returns the system's, or for a peer on loopback one that asks no server.
func (p *Policy) resolver() network.MultiaddrDNSResolver {
	if !p.LoopbackOnly {
		return swarm.ResolverFromMaDNS{Resolver: madns.DefaultResolver}
	}
	offline := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, ErrOutOfBounds
	}}
	resolver, _ := madns.NewResolver(madns.WithDefaultResolver(offline)) // that option cannot fail
	return swarm.ResolverFromMaDNS{Resolver: resolver}
}
