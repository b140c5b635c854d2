package monitor

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/wire"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/spread"
	"example.com/kith/monitor/spread/spreadpb"
	"example.com/kith/overlay/rpc"
)

// A large change of availability is disseminated at once. The change that it
// takes then shrinks, so that noise costs little and a drift is still told.
const (
	largeChange, smallChange = 0.25, 0.05
	shrinkTime               = 10 * time.Second
)

// spreader drives dissemination. Monitor.mu guards it.
type spreader struct {
	*spread.Machine
	channel *rpc.Channel
	// ids names the links, some of which gossip may not have mentioned yet.
	ids      map[spread.Peer]peer.ID
	nextTick time.Duration
}

type update struct {
	to  peer.ID
	msg *spreadpb.Message
}

func keyOf(id peer.ID) spread.Peer { return spread.Peer(gossip.KeyOf(gossip.ID(id))) }

func (m *Monitor) startSpreading(protocol spread.Protocol, boots uint64, random *rand.Rand) {
	cfg := spread.Defaults()
	cfg.Protocol = cmp.Or(protocol, cfg.Protocol)
	m.spreader.ids = map[spread.Peer]peer.ID{}
	m.spreader.Machine = spread.New(cfg, keyOf(m.net.ID()), boots, random, m.clock.now())
	m.spreader.channel = m.net.Channel("spread", rpc.ChannelConfig{
		MaxMessage: spread.MaxMessage, QueueBytes: 4 * spread.MaxMessage, Receive: rpc.Receive(m.receiveUpdates), Lost: m.lostUpdates,
	})
}

func (m *Monitor) receiveUpdates(from peer.ID, msg *spreadpb.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spreader.ids[keyOf(from)] = from
	m.spreader.Receive(m.clock.now(), keyOf(from), msg)
}

func (m *Monitor) lostUpdates(id peer.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spreader.Lost(keyOf(id))
}

func (m *Monitor) chooseLinks(now time.Duration) {
	m.spreader.Follow(now, m.machine)
	ids := map[spread.Peer]peer.ID{}
	for _, link := range m.spreader.Links() {
		row, _ := m.machine.MemberAt(uint64(link))
		if id := cmp.Or(m.spreader.ids[link], peer.ID(row.ID())); id != "" {
			ids[link] = id
		}
	}
	m.spreader.ids = ids
}

func (m *Monitor) spreadAvailability(now time.Duration, availability float64) {
	told, ok := m.spreader.Get(keyOf(m.net.ID()), "")
	waited := min(1, float64(now-told.Published)/float64(shrinkTime))
	if !ok || math.Abs(told.Value-availability) >= largeChange-waited*(largeChange-smallChange) {
		m.spreader.SetMetric(now, availability, spreadpb.Class_CLASS_NORMAL)
	}
}

// stepSpreading passes on departures, and returns the updates that are due.
func (m *Monitor) stepSpreading(now time.Duration, changes []gossip.Change) (due []update) {
	for _, change := range changes {
		if change.Member.Departed() && !change.New {
			m.spreader.Departed(spread.Peer(change.Member.Key))
		}
	}
	if now < m.spreader.nextTick {
		return nil
	}
	// Half a tick of slack, or jitter would skip every other turn.
	m.spreader.nextTick = now + spread.TickInterval - gossip.TickInterval/2
	for _, e := range m.spreader.Tick(now) {
		if id, ok := m.spreader.ids[e.To]; ok {
			due = append(due, update{id, e.Message})
		}
	}
	return due
}

func (m *Monitor) sendUpdates(updates []update) {
	for _, u := range updates {
		if !m.spreader.channel.Send(u.to, wire.Encode(u.msg)) {
			m.lostUpdates(u.to)
		}
	}
}
