package overlay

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
)

var errOutOfBounds = errors.New("it has no address that may be dialled from here: " +
	"private addresses of another site are not, and a peer that listens only on loopback dials only loopback")

// maxNamed bounds the peers whose addresses the user or mDNS has named.
const maxNamed = 1024

// mayDialPrivate decides whether a member's private address means, at this
// site, that member. Anywhere else a packet to it hits some unrelated machine,
// or leaks to a provider, who takes it for a scan.
func mayDialPrivate(site []netip.Addr, c contact, ip netip.Addr) bool {
	switch {
	case c.near || ip == ipOf(c.proven):
		return true
	case len(site) > 0 && len(c.site) > 0:
		return overlap(site, c.site)
	}
	// What remains is a network that does not span the internet at all.
	return !slices.ContainsFunc(site, isPublic) && len(c.site) == 0 && !slices.ContainsFunc(c.addrs(), spansSites)
}

// spansSites reports whether addr suggests that its owner is reached from other
// sites. A public IPv6 address does not: machines have them unasked.
func spansSites(addr ma.Multiaddr) bool {
	return isRelayed(addr) || (ipOf(addr).Is4() && isPublic(ipOf(addr)))
}

// siteOf returns the IPv4 addresses at which the outside sees this peer.
func siteOf(links []*link) []netip.Addr {
	var site []netip.Addr
	for _, l := range links {
		if ip := ipOf(l.observed); ip.Is4() && !l.relayed() && (isPublic(ip) || l.behindNAT) {
			site = append(site, ip)
		}
	}
	slices.SortFunc(site, netip.Addr.Compare)
	site = slices.Compact(site)
	return site[:min(len(site), maxSiteIPs)]
}

// reach says which private addresses may be dialled.
type reach int

const (
	members     reach = iota // those that mayDialPrivate allows
	thisMachine              // loopback
	ownSubnets               // those that need no router
	anywhere
)

// knockReach says which of a token's private addresses a newcomer tries. It
// does not know its site yet, so it leaves them until the others have failed.
func knockReach(own subnets, inToken, bootstrap []peer.AddrInfo, round int) reach {
	lists := func(infos []peer.AddrInfo, match func(ma.Multiaddr) bool) bool {
		return slices.ContainsFunc(infos, func(i peer.AddrInfo) bool { return slices.ContainsFunc(i.Addrs, match) })
	}
	outside := lists(inToken, func(a ma.Multiaddr) bool { return spansSites(a) || !ipOf(a).IsValid() })
	switch {
	case round == 0 && (outside || len(bootstrap) > 0):
		return thisMachine
	// A machine with a public address is a server, and the token's LAN is elsewhere.
	case outside || len(own.publicIPs()) > 0:
		return ownSubnets
	}
	return anywhere
}

// subnets are a machine's addresses, each with its prefix length.
type subnets []netip.Prefix

// subnetsOn returns this machine's subnets, or those on the wire if there is one.
func subnetsOn(wire Wire) (prefixes subnets) {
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

func (s subnets) publicIPs() (ips []netip.Addr) {
	for _, prefix := range s {
		if ip := prefix.Addr(); ip.Is4() && isPublic(ip) {
			ips = append(ips, ip)
		}
	}
	return ips
}

func (s subnets) hasIP(ip netip.Addr) bool {
	return slices.ContainsFunc(s, func(p netip.Prefix) bool { return p.Addr() == ip })
}

func (s subnets) contain(ip netip.Addr) bool {
	return slices.ContainsFunc(s, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// policy vets each address before it is dialled, whether by Kith or the DHT.
type policy struct {
	net          *Network
	loopbackOnly bool

	mu    sync.Mutex
	reach reach
	named map[peer.ID][]ma.Multiaddr
}

func newPolicy(n *Network) *policy {
	outward := func(a ma.Multiaddr) bool { return !ipOf(a).IsLoopback() }
	return &policy{
		net: n, named: map[peer.ID][]ma.Multiaddr{},
		loopbackOnly: len(n.cfg.Listen) > 0 && !slices.ContainsFunc(n.cfg.Listen, outward),
	}
}

func (p *policy) setReach(r reach) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reach = r
}

// allow lets addresses be dialled whatever site they seem to be at.
func (p *policy) allow(info peer.AddrInfo) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.named[info.ID]; ok || len(p.named) < maxNamed {
		p.named[info.ID] = bestAddrs(slices.Concat(info.Addrs, p.named[info.ID]), maxAddrs)
	}
}

func (p *policy) disallow(id peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.named, id)
}

func (p *policy) allowed(id peer.ID) []ma.Multiaddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.named[id]
}

// InterceptAddrDial sees addresses after their names have been resolved.
func (p *policy) InterceptAddrDial(id peer.ID, addr ma.Multiaddr) bool {
	ip := ipOf(addr)
	switch {
	case isRelayed(addr):
		// The dial of the relay is vetted in its turn.
		return !p.loopbackOnly && relayOf(addr) != p.net.ID()
	case p.loopbackOnly:
		return ip.IsLoopback()
	case !isLocal(addr):
		return true
	case slices.ContainsFunc(p.allowed(id), func(a ma.Multiaddr) bool { return ipOf(a) == ip || !ipOf(a).IsValid() }):
		return true
	}
	p.mu.Lock()
	r := p.reach
	p.mu.Unlock()
	switch r {
	case thisMachine:
		return ip.IsLoopback()
	case ownSubnets:
		return subnetsOn(p.net.cfg.Wire).contain(ip)
	case anywhere:
		return true
	}
	c, _ := p.net.book.get(id)
	site := p.net.book.ownSite()
	if len(site) == 0 {
		site = subnetsOn(p.net.cfg.Wire).publicIPs()
	}
	return mayDialPrivate(site, c, ip)
}

func (p *policy) InterceptPeerDial(id peer.ID) bool { return !p.net.IsRevoked(id) }

// Inbound connections pass: a revoked peer must get as far as being told so.

func (p *policy) InterceptAccept(network.ConnMultiaddrs) bool { return true }

func (p *policy) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return true
}

func (p *policy) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }

// resolver returns the system's, or for a peer on loopback one that asks no server.
func (p *policy) resolver() network.MultiaddrDNSResolver {
	if !p.loopbackOnly {
		return swarm.ResolverFromMaDNS{Resolver: madns.DefaultResolver}
	}
	offline := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errOutOfBounds
	}}
	resolver, _ := madns.NewResolver(madns.WithDefaultResolver(offline)) // that option cannot fail
	return swarm.ResolverFromMaDNS{Resolver: resolver}
}
