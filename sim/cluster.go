package sim

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
	"example.com/kith/monitor/spread"
)

const (
	// packetOverhead is charged for each message: the headers of Ethernet, IP,
	// TCP, the cipher and the multiplexer, and an acknowledgement of its own.
	packetOverhead = 170

	// A starved peer stalls for up to maxStall, then runs for starvedSlice.
	maxStall, starvedSlice = 2 * time.Second, 50 * time.Millisecond
)

// cluster is a network of peers that run the gossip protocol.
type cluster struct {
	*engine
	net    Network
	topo   *topology
	config gossip.Config

	sites  []*member // who is at each site now
	byID   map[gossip.ID]*member
	joined int
	bytes  int64
	// cut, if set, tells which messages a partition stops.
	cut func(from, to *member) bool
	// onChange, if set, sees every change in every table.
	onChange func(observer *member, change gossip.Change)
	// strangers lets peers contact those that their tables lack.
	strangers bool
	// spreading gives each peer that starts a dissemination machine too.
	spreading bool
}

// member is a simulated peer.
type member struct {
	id      gossip.ID
	site    int
	boots   uint64
	machine *gossip.Machine
	// spreader is nil unless the cluster disseminates.
	spreader *spread.Machine
	down     bool
	// While it is paused, what arrives waits in backlog.
	paused  bool
	backlog []func()
	offers  int
	// filledAfter is how many exchanges it had started when its table was full.
	filledAfter int
	filled      bool
}

// newCluster starts a peer at each site. None knows another yet.
func newCluster(net Network, config gossip.Config, spreading bool) *cluster {
	c := &cluster{engine: newEngine(net.Seed), net: net, config: config, spreading: spreading, byID: map[gossip.ID]*member{}}
	c.topo = newTopology(net, c.fork())
	c.sites = make([]*member, net.Peers)
	for site := range c.sites {
		c.start(c.newID(), site, 1)
	}
	return c
}

// newID returns an ID as long as a real one.
func (c *cluster) newID() gossip.ID {
	c.joined++
	return gossip.ID(fmt.Sprintf("%016x%022d", c.rng.Uint64(), c.joined))
}

func (c *cluster) start(id gossip.ID, site int, boots uint64) *member {
	m := &member{id: id, site: site, boots: boots}
	// The addresses have the sizes of TCP and QUIC over IPv4 and IPv6.
	profile := &gossippb.Profile{
		Id: []byte(id), Name: fmt.Sprintf("peer-%d", site),
		Addrs: [][]byte{make([]byte, 8), make([]byte, 11), make([]byte, 20), make([]byte, 23)},
	}
	m.machine = gossip.New(c.config, gossip.Self{
		Profile: profile, Boots: boots, Contact: c.contact,
		ARP: gossip.ARP{Availability: c.rng.Float64(), Reliability: 1, Performance: c.rng.Float64()},
	}, c.fork(), c.now)
	c.sites[site], c.byID[id] = m, m
	c.every(c.upTo(gossip.TickInterval), gossip.TickInterval, func() bool {
		if !m.down && !m.paused {
			m.machine.Tick(c.now)
			c.flush(m)
		}
		return !m.down
	})
	if c.spreading {
		c.startSpreading(m)
	}
	return m
}

// startSpreading runs dissemination as an idle peer does: it keeps its links,
// and has nothing to publish.
func (c *cluster) startSpreading(m *member) {
	self := spread.Peer(gossip.KeyOf(m.id))
	m.spreader = spread.New(spread.Defaults(), self, m.boots, c.fork(), c.now)
	c.every(c.upTo(c.config.Round), c.config.Round, func() bool {
		if m.down || m.paused {
			return !m.down
		}
		m.spreader.Follow(c.now, m.machine)
		for _, e := range m.spreader.Tick(c.now) {
			to, _ := m.machine.MemberAt(uint64(e.To))
			c.carry(m, to.ID(), e.Message, func(to *member) { to.spreader.Receive(c.now, self, e.Message) })
		}
		return true
	})
}

func (c *cluster) contact() gossip.ID {
	if !c.strangers {
		return ""
	}
	return c.sites[c.rng.IntN(len(c.sites))].id
}

// fillTables fills every table at once.
func (c *cluster) fillTables() {
	all := &gossippb.Message{Kind: gossippb.Kind_KIND_UPDATE}
	for _, m := range c.sites {
		all.Entries = append(all.Entries, m.machine.Introduction().GetEntries()...)
	}
	for _, m := range c.sites {
		m.machine.Receive(c.now, "", all)
		m.machine.Drain()
	}
}

// flush carries out a machine's output.
func (c *cluster) flush(m *member) {
	out := m.machine.Drain()
	for _, e := range out.Send {
		if e.Message.GetKind() == gossippb.Kind_KIND_OFFER {
			m.offers++
		}
		c.carry(m, e.To, e.Message, func(to *member) { to.machine.Receive(c.now, m.id, e.Message) })
	}
	if !m.filled && m.machine.Len() == len(c.sites) {
		m.filled, m.filledAfter = true, m.offers
	}
	if c.onChange != nil {
		for _, change := range out.Changes {
			c.onChange(m, change)
		}
	}
}

// carry counts a message, and has it received after its delay unless it is lost.
func (c *cluster) carry(from *member, id gossip.ID, msg proto.Message, receive func(to *member)) {
	c.bytes += int64(proto.Size(msg) + packetOverhead)
	to := c.byID[id]
	if to == nil || c.rng.Float64() < c.net.Loss || c.cut != nil && c.cut(from, to) {
		return
	}
	var arrive func()
	arrive = func() {
		switch {
		case to.down:
		case to.paused:
			to.backlog = append(to.backlog, arrive)
		default:
			receive(to)
			c.flush(to)
		}
	}
	c.after(c.topo.delay(from.site, to.site), arrive)
}

// kill stops a peer without a word: no connection is seen to close.
func (c *cluster) kill(m *member) {
	m.down = true
	delete(c.byID, m.id)
}

func (c *cluster) leave(m *member) {
	m.machine.Leave(c.now)
	c.flush(m)
	c.kill(m)
}

// join starts a peer, which contacts a random other once a second until it has a table.
func (c *cluster) join(id gossip.ID, site int, boots uint64) *member {
	m := c.start(id, site, boots)
	c.every(0, time.Second, func() bool {
		if m.down || m.machine.Len() > 1 {
			return false
		}
		if other := c.sites[c.rng.IntN(len(c.sites))]; other != m {
			m.machine.Meet(c.now, other.id)
			c.flush(m)
		}
		return true
	})
	return m
}

// replace has a peer leave or crash, and a new one join in its place.
func (c *cluster) replace(m *member) {
	if c.rng.IntN(2) == 0 {
		c.leave(m)
	} else {
		c.kill(m)
	}
	c.join(c.newID(), m.site, 1)
}

// resume ends a pause. The worst order is chosen: timers fire before the
// waiting messages are read.
func (c *cluster) resume(m *member) {
	m.paused = false
	if m.down {
		return
	}
	m.machine.Tick(c.now)
	c.flush(m)
	backlog := m.backlog
	m.backlog = nil
	for _, arrive := range backlog {
		arrive()
	}
}

// starve lets a peer run for only about a twentieth of the time.
func (c *cluster) starve(m *member) {
	if m.down {
		return
	}
	m.paused = true
	c.after(c.upTo(maxStall), func() {
		c.resume(m)
		c.after(starvedSlice, func() { c.starve(m) })
	})
}

func (c *cluster) running() []*member {
	return slices.DeleteFunc(slices.Clone(c.sites), func(m *member) bool { return m.down })
}

// allSee reports whether every other running peer holds m in the given status.
func (c *cluster) allSee(m *member, status gossippb.Status) bool {
	return !slices.ContainsFunc(c.sites, func(observer *member) bool {
		row, known := observer.machine.Member(m.id)
		return observer != m && !observer.down && (!known || row.Status != status)
	})
}
