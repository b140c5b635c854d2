package overlay

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	pb "example.com/kith/overlay/overlaypb"
)

const (
	maxKnown      = 16384
	maxRemembered = 512
)

// contact is what is known of how to reach one member. Its slices are
// replaced, never changed in place, so a copy is safe to read.
type contact struct {
	id        peer.ID
	told      []ma.Multiaddr // by the member, or by one connected to it
	heard     []ma.Multiaddr // by gossip, which may be older or newer
	proven    ma.Multiaddr   // where a dial last succeeded
	site      []netip.Addr   // where the outside sees it
	admin     bool
	reachable bool
	near      bool // on a private network with this peer
	met       bool // connected in this run or an earlier one
}

func (c contact) addrs() []ma.Multiaddr {
	return bestAddrs(slices.Concat([]ma.Multiaddr{c.proven}, c.told, c.heard), 2*maxAddrs)
}

func (c contact) encode() *pb.Contact {
	addrs := c.told
	if len(addrs) == 0 {
		addrs = c.heard
	}
	return &pb.Contact{
		Id: []byte(c.id), Addrs: encodeAddrs(addrs), Site: encodeIPs(c.site),
		Admin: c.admin, Reachable: c.reachable, Near: c.near,
	}
}

func decodeContact(m *pb.Contact) (contact, bool) {
	id, err := peer.IDFromBytes(m.GetId())
	return contact{
		id: id, told: decodeAddrs(m.GetAddrs()), site: decodeIPs(m.GetSite()),
		admin: m.GetAdmin(), reachable: m.GetReachable(), near: m.GetNear(),
	}, err == nil
}

// book holds the knows-edges, and the part of them that outlives a restart.
type book struct {
	dir     string
	self    peer.ID
	revoked func(peer.ID) bool
	saving  sync.Mutex

	mu       sync.Mutex
	contacts map[peer.ID]contact
	twins    map[peer.ID]string
	ports    map[string]uint32
	site     []netip.Addr
	dirty    bool
}

func newBook(dir string, self peer.ID, revoked func(peer.ID) bool) *book {
	return &book{
		dir: dir, self: self, revoked: revoked,
		contacts: map[peer.ID]contact{}, twins: map[peer.ID]string{}, ports: map[string]uint32{},
	}
}

func (b *book) get(id peer.ID) (contact, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c, ok := b.contacts[id]
	return c, ok
}

func (b *book) isReachable(id peer.ID) bool {
	c, _ := b.get(id)
	return c.reachable
}

func (b *book) ids() []peer.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.contacts))
}

// update changes or adds a contact. change reports whether that is worth saving.
func (b *book) update(id peer.ID, change func(*contact) bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c, known := b.contacts[id]
	if id == b.self || id == "" || b.revoked(id) || (!known && len(b.contacts) >= maxKnown) {
		return false
	}
	c.id = id
	changed := change(&c) || !known
	b.contacts[id] = c
	b.dirty = b.dirty || changed
	return changed
}

func (b *book) hear(id peer.ID, addrs []ma.Multiaddr) {
	addrs = bestAddrs(addrs, maxAddrs)
	b.update(id, func(c *contact) bool {
		if len(addrs) == 0 || sameAddrs(c.heard, addrs) {
			return false
		}
		c.heard = addrs
		return len(c.told) == 0
	})
}

// meet records what a new link shows.
func (b *book) meet(l *link) {
	b.mu.Lock()
	delete(b.twins, l.conn.RemotePeer()) // a twin that still runs is seen again when it dials
	b.mu.Unlock()
	b.update(l.conn.RemotePeer(), func(c *contact) bool {
		c.admin, c.met, c.near = l.admin, true, c.near || l.near()
		// A QUIC address that the member never named is a punched hole, which soon closes.
		addr := l.conn.RemoteMultiaddr()
		punched := isQUIC(addr) && len(c.told) > 0 && !ma.Contains(c.told, addr)
		if l.conn.Stat().Direction == network.DirOutbound && !l.relayed() && !punched {
			c.proven = addr
		}
		return true
	})
}

// tell records a fresh contact, and reports whether it was news.
func (b *book) tell(fresh contact) bool {
	return b.update(fresh.id, func(c *contact) bool {
		moved := len(c.site) > 0 && len(fresh.site) > 0 && !overlap(c.site, fresh.site)
		near := fresh.near || (c.near && !moved)
		changed := !sameContact(*c, fresh) || c.near != near
		if moved && isLocal(c.proven) {
			c.proven = nil
		}
		c.told, c.heard, c.site = fresh.told, nil, fresh.site
		c.admin, c.reachable, c.near = fresh.admin, fresh.reachable, near
		return changed
	})
}

// sameContact compares what a member says of itself.
func sameContact(a, b contact) bool {
	return sameAddrs(a.told, b.told) && slices.Equal(a.site, b.site) && a.reachable == b.reachable
}

func overlap(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(ip netip.Addr) bool { return slices.Contains(b, ip) })
}

func (b *book) forget(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.contacts, id)
	delete(b.twins, id)
	b.dirty = true
}

// noteTwin records that id is running twice, and reports whether that is news.
func (b *book) noteTwin(id peer.ID, detail string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, known := b.twins[id]
	b.twins[id] = detail
	return !known
}

func (b *book) allTwins() map[peer.ID]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.twins)
}

func (b *book) ownSite() []netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.site
}

// setSite records where the outside sees this peer. If that is a new place,
// the members that were near no longer are.
func (b *book) setSite(site []netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(site) == 0 || slices.Equal(site, b.site) {
		return
	}
	if len(b.site) > 0 && !overlap(site, b.site) {
		for id, c := range b.contacts {
			if c.near = false; isLocal(c.proven) {
				c.proven = nil
			}
			b.contacts[id] = c
		}
	}
	b.site, b.dirty = site, true
}

func (b *book) lastPort(listen ma.Multiaddr) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(b.ports[listen.String()])
}

func (b *book) notePort(listen ma.Multiaddr, port int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ports[listen.String()], b.dirty = uint32(port), true
}
