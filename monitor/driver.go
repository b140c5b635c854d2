package monitor

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/wire"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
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
		KeepOpen:   m.protected.keepsStream,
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
		m.editProfile(describe(m.net))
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

// run feeds the machine, and is alone in carrying out its output, which keeps
// changes in order.
func (m *Monitor) run() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for due := time.Duration(0); ; {
		var in incoming
		select {
		case <-m.ctx.Done():
			return
		case <-m.wake:
		case in = <-m.inbox:
		case <-timer.C:
		}
		m.mu.Lock()
		now := m.clock.now()
		if in.msg != nil {
			m.deliver(now, in)
		}
		if now >= due {
			m.tick(now)
		}
		out := m.machine.Drain()
		due = m.machine.Rest(now)
		m.mu.Unlock()
		// Addresses first: the messages may be for peers that were just learned.
		for _, change := range out.Changes {
			m.apply(change)
		}
		for _, e := range out.Send {
			e.Message.UnixMs = m.Time.Local.Now().UnixMilli()
			m.channel.Send(peer.ID(e.To), wire.Encode(e.Message))
		}
		timer.Reset(min(due, m.step(now, out.Changes)) - m.clock.now())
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
	if change.New {
		member = m.saved.deaths.meet(member)
	}
	if member.ID != m.net.ID() {
		tellOverlay(m.net, change)
		m.saved.noteChange(member.ID)
	}
	if change.Forgotten || !change.New && change.Was == change.Member.Status {
		return
	}
	m.log.Info("member is "+member.State.String(), "name", member.Name, "peer", member.ID)
	m.changes.notify(member)
}

// tendLinks has the overlay keep the connections that gossip and dissemination use.
func (m *Monitor) tendLinks() {
	m.mu.Lock()
	ids := m.chooseLinks(m.clock.now(), m.machine)
	for _, n := range m.machine.Neighbours() {
		ids = append(ids, peer.ID(n.ID()))
	}
	large := m.machine.Large()
	m.mu.Unlock()
	m.protected.set(m.net, ids, large)
}

// seekLost dials a random known peer if it is not alive. So each is dialled as often
// in a network of any size, and the halves of a partition find each other at once.
// During a refill most are only starting, so it dials an expected neighbour instead.
func (m *Monitor) seekLost() {
	m.mu.Lock()
	expected := m.machine.Expected()
	m.mu.Unlock()
	if len(expected) > 0 {
		m.net.Seek(peer.ID(expected[rand.N(len(expected))]))
		return
	}
	id := m.net.AnyKnown()
	if member, known := m.Member(id); id != "" && (!known || member.State != Alive) {
		m.net.Seek(id)
	}
}
