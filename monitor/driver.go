package monitor

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/wire"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
)

const (
	protectTag = "monitor"
	maxAddrs   = 32
)

type incoming struct {
	from peer.ID
	msg  *gossippb.Message
}

// connect registers the monitor with the overlay.
func (m *Monitor) connect() {
	m.channel = m.net.Channel("gossip", rpc.ChannelConfig{
		MaxMessage: gossip.MaxMessage,
		QueueBytes: gossip.MaxMessage,
		Receive:    rpc.Receive(m.receive),
		Lost: func(id peer.ID) {
			m.do(func(now time.Duration) { m.machine.Lost(now, gossip.ID(id)) })
		},
	})
	m.intro = m.net.Service("introduce", gossip.MaxMessage, rpc.Handle(m.handleIntroduction))
	m.unwatch = m.net.Watch(m.handleEvent)
}

func (m *Monitor) receive(from peer.ID, msg *gossippb.Message) {
	if msg.UnixMs != 0 {
		m.Time.note(from, time.UnixMilli(msg.UnixMs), m.Time.Local.Now())
	}
	select {
	case m.inbox <- incoming{from, msg}:
	case <-m.ctx.Done():
	}
}

func (m *Monitor) handleEvent(e overlay.Event) {
	id := gossip.ID(e.Peer)
	switch e.Kind {
	case overlay.Connected:
		m.do(func(now time.Duration) { m.machine.Meet(now, id) })
	case overlay.Disconnected:
		m.do(func(now time.Duration) { m.machine.Disconnected(now, id) })
	case overlay.Revoked:
		m.saved.noteChange(e.Peer)
		m.do(func(now time.Duration) { m.machine.Expel(now, id) })
	case overlay.AddrsChanged:
		addrs := m.ownAddrs()
		m.editProfile(func(p *gossippb.Profile) { p.Addrs = addrs })
	}
}

// editProfile publishes the local profile anew if edit changes it.
func (m *Monitor) editProfile(edit func(*gossippb.Profile)) {
	m.do(func(now time.Duration) {
		profile := proto.CloneOf(m.machine.Profile())
		edit(profile)
		if !proto.Equal(profile, m.machine.Profile()) {
			m.machine.SetProfile(now, profile)
		}
	})
}

func (m *Monitor) ownAddrs() [][]byte {
	var addrs [][]byte
	for _, addr := range m.net.Addrs() {
		if transport, _ := peer.SplitAddr(addr); len(transport) > 0 && len(addrs) < maxAddrs {
			addrs = append(addrs, transport.Bytes())
		}
	}
	slices.SortFunc(addrs, slices.Compare)
	return addrs
}

// contact returns a random known peer if it is connected. Reaching the others
// is the overlay's job.
func (m *Monitor) contact() gossip.ID {
	known := m.net.Known()
	if len(known) == 0 {
		return ""
	}
	if id := known[rand.IntN(len(known))]; m.net.Connected(id) {
		return gossip.ID(id)
	}
	return ""
}

// run feeds the machine, and is alone in carrying out its output, which keeps
// changes in order.
func (m *Monitor) run() {
	ticker := time.NewTicker(gossip.TickInterval)
	defer ticker.Stop()
	for {
		step := func(time.Duration) {}
		select {
		case <-m.ctx.Done():
			return
		case <-m.wake:
		case in := <-m.inbox:
			step = func(now time.Duration) { m.deliver(now, in) }
		case <-ticker.C:
			step = m.tick
		}
		m.mu.Lock()
		now := m.clock.now()
		step(now)
		out := m.machine.Drain()
		updates := m.stepSpreading(now, out.Changes)
		m.mu.Unlock()
		// Addresses first: the messages may be for peers that were just learned.
		for _, change := range out.Changes {
			m.apply(change)
		}
		for _, e := range out.Send {
			e.Message.UnixMs = m.Time.Local.Now().UnixMilli()
			m.channel.Send(peer.ID(e.To), wire.Encode(e.Message))
		}
		m.sendUpdates(updates)
	}
}

// tick reads what has arrived first, so that no timer expires over an answer
// that is only waiting its turn.
func (m *Monitor) tick(now time.Duration) {
	for range len(m.inbox) {
		m.deliver(now, <-m.inbox)
	}
	m.machine.Tick(now)
}

func (m *Monitor) deliver(now time.Duration, in incoming) {
	m.machine.Receive(now, gossip.ID(in.from), in.msg)
	m.informed = m.informed || in.msg.GetKind() == gossippb.Kind_KIND_UPDATE &&
		slices.ContainsFunc(in.msg.GetEntries(), func(e *gossippb.Entry) bool { return e.GetProfile() != nil })
}

func (m *Monitor) apply(change gossip.Change) {
	m.mu.Lock()
	member := m.export(change.Member)
	m.mu.Unlock()
	if member.ID != m.net.ID() {
		m.tellOverlay(change)
		m.saved.noteChange(member.ID)
	}
	if change.Forgotten || !change.New && change.Was == change.Member.Status {
		return
	}
	m.log.Info("member is "+member.State.String(), "name", member.Name, "peer", member.ID)
	m.changes.notify(member)
}

// tellOverlay passes on addresses. Those of a dead peer stay, even once it is
// forgotten here, because they are how a long partition heals.
func (m *Monitor) tellOverlay(change gossip.Change) {
	id := peer.ID(change.Member.ID())
	switch status := change.Member.Status; {
	case change.Forgotten:
	case status == gossippb.Status_STATUS_LEFT:
		m.net.Forget(id)
	case status == gossippb.Status_STATUS_DEAD && !change.New:
		m.net.Drop(id)
	case status == gossippb.Status_STATUS_ALIVE || change.New:
		var addrs []ma.Multiaddr
		for _, raw := range change.Member.Profile.GetAddrs() {
			if addr, err := ma.NewMultiaddrBytes(raw); err == nil && len(addrs) < maxAddrs {
				addrs = append(addrs, addr)
			}
		}
		m.net.Learn(id, addrs)
	}
}

// protectNeighbours keeps the overlay from closing the connections in use.
func (m *Monitor) protectNeighbours() {
	m.mu.Lock()
	current := map[peer.ID]bool{}
	for _, n := range m.machine.Neighbours() {
		current[peer.ID(n.ID())] = true
	}
	for _, id := range m.spreader.ids {
		current[id] = true
	}
	m.mu.Unlock()
	for id := range current {
		if !m.protected[id] {
			m.net.Protect(id, protectTag)
		}
	}
	for id := range m.protected {
		if !current[id] {
			m.net.Unprotect(id, protectTag)
		}
	}
	m.protected = current
}
