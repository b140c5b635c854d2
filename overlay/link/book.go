package link

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
)

const (
	maxKnown      = 16384
	maxRemembered = 512
)

// Book is the address book: the members that this peer knows of. Part of it outlives a restart.
type Book struct {
	dir     string
	self    peer.ID
	revoked func(peer.ID) bool
	saving  sync.Mutex

	mu       sync.Mutex
	contacts map[peer.ID]Contact
	ports    map[string]uint32
	site     []netip.Addr
	dirty    bool
}

// NewBook returns an empty book, which holds neither self nor a peer that is revoked.
func NewBook(dir string, self peer.ID, revoked func(peer.ID) bool) *Book {
	return &Book{
		dir: dir, self: self, revoked: revoked,
		contacts: map[peer.ID]Contact{}, ports: map[string]uint32{},
	}
}

// Get returns what is known of a member.
func (b *Book) Get(id peer.ID) (Contact, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c, ok := b.contacts[id]
	return c, ok
}

func (b *Book) isReachable(id peer.ID) bool {
	c, _ := b.Get(id)
	return c.Reachable
}

// IDs returns the known members, sorted.
func (b *Book) IDs() []peer.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.contacts))
}

func (b *Book) unsorted() []peer.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.contacts))
}

// Len counts the known members.
func (b *Book) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.contacts)
}

// Small reports whether they and this peer are at most SmallNetwork.
func (b *Book) Small() bool { return b.Len() < SmallNetwork }

// Random returns one of them, or "" if there is none.
func (b *Book) Random() peer.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range b.contacts { // Go begins at a random place
		return id
	}
	return ""
}

// Update changes or adds a contact. change reports whether that is worth saving.
func (b *Book) Update(id peer.ID, change func(*Contact) bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c, known := b.contacts[id]
	if id == b.self || id == "" || b.revoked(id) || (!known && len(b.contacts) >= maxKnown) {
		return false
	}
	c.ID = id
	changed := change(&c) || !known
	b.contacts[id] = c
	b.dirty = b.dirty || changed
	return changed
}

// AddGossiped records addresses that another member reported.
func (b *Book) AddGossiped(id peer.ID, addrs []ma.Multiaddr) {
	addrs = maddr.Best(addrs, maddr.MaxAddrs)
	b.Update(id, func(c *Contact) bool {
		if len(addrs) == 0 || maddr.Equal(c.Gossiped, addrs) {
			return false
		}
		c.Gossiped = addrs
		return len(c.Announced) == 0
	})
}

// AddLink records what a new link shows.
func (b *Book) AddLink(l *Link) {
	b.Update(l.Peer(), func(c *Contact) bool {
		before := *c
		c.Admin, c.everConnected, c.Near = l.Admin, true, c.Near || l.Near()
		// A QUIC address that the member never named is a punched hole, which soon closes.
		addr := l.Conn.RemoteMultiaddr()
		punched := maddr.IsQUIC(addr) && len(c.Announced) > 0 && !ma.Contains(c.Announced, addr)
		if l.Conn.Stat().Direction == network.DirOutbound && !l.Relayed() && !punched {
			c.LastDialled, c.overQUIC = addr, maddr.IsQUIC(addr)
		}
		return c.Admin != before.Admin || !before.everConnected || c.Near != before.Near || !c.LastDialled.Equal(before.LastDialled)
	})
}

// Add records a fresh contact, and reports whether it was news.
func (b *Book) Add(fresh Contact) bool {
	return b.Update(fresh.ID, func(c *Contact) bool {
		moved := len(c.Site) > 0 && len(fresh.Site) > 0 && !maddr.Overlap(c.Site, fresh.Site)
		near := fresh.Near || (c.Near && !moved)
		changed := !SameContact(*c, fresh) || c.Near != near
		if moved && maddr.IsLocal(c.LastDialled) {
			c.LastDialled = nil
		}
		c.Announced, c.Gossiped, c.Site = fresh.Announced, nil, fresh.Site
		c.Admin, c.Reachable, c.Near = fresh.Admin, fresh.Reachable, near
		return changed
	})
}

// Forget removes a member.
func (b *Book) Forget(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.contacts, id)
	b.dirty = true
}

// Site returns the IPv4 addresses at which the outside sees this peer.
func (b *Book) Site() []netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.site
}

// SetSite records where the outside sees this peer. If that has changed,
// the members that were near no longer are.
func (b *Book) SetSite(site []netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(site) == 0 || slices.Equal(site, b.site) {
		return
	}
	if len(b.site) > 0 && !maddr.Overlap(site, b.site) {
		for id, c := range b.contacts {
			c.Near = false
			if maddr.IsLocal(c.LastDialled) {
				c.LastDialled = nil
			}
			b.contacts[id] = c
		}
	}
	b.site, b.dirty = site, true
}

func (b *Book) lastPort(listen ma.Multiaddr) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(b.ports[listen.String()])
}

func (b *Book) notePort(listen ma.Multiaddr, port int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ports[listen.String()], b.dirty = uint32(port), true
}

// Neighbours returns the connected members, the reachable ones first.
func (b *Book) Neighbours(links *Table) []Contact {
	var reachable, rest []Contact
	for _, l := range links.Best() {
		c, ok := b.Get(l.Peer())
		c.Near = l.Near()
		if ok && c.Reachable {
			reachable = append(reachable, c)
		} else if ok {
			rest = append(rest, c)
		}
	}
	return append(reachable, rest...)
}
