package discovery

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
)

const (
	maxMessage = 1 << 20
	// keeperWait bounds how long Add waits for a keeper to be found and made known.
	keeperWait = 5 * time.Second
)

// subscription is the local peer's membership of one group.
type subscription struct {
	cancel func()
	// introduced is set once the peers have been told of it, ahead of gossip.
	introduced atomic.Bool
}

// view shows the monitor to the machine.
type view struct{ monitor *monitor.Monitor }

func memberOf(m monitor.Member) locate.Member {
	return locate.Member{ID: locate.ID(m.ID), RTT: m.RTT, Suspect: m.State == monitor.Transit, Departed: m.State >= monitor.Dead, Age: time.Since(m.Since)}
}

func (v view) Group(group int) (members []locate.Member, informed bool) {
	rows, informed := v.monitor.Group(group)
	for _, m := range rows {
		members = append(members, memberOf(m))
	}
	return members, informed
}

func (v view) InGroup(id locate.ID, group int) bool { return v.monitor.InGroup(peer.ID(id), group) }

func (v view) Member(id locate.ID) (locate.Member, bool) {
	m, ok := v.monitor.Member(peer.ID(id))
	return memberOf(m), ok
}

func (v view) Tables() []locate.Table {
	rows := v.monitor.Tables()
	tables := make([]locate.Table, len(rows))
	for i, t := range rows {
		tables[i] = locate.Table{ID: locate.ID(t.ID), RTT: t.RTT, Groups: t.Groups}
	}
	return tables
}

// attach registers the directory with the overlay and the monitor.
func (d *Directory) attach() {
	lost := func(id peer.ID) { d.do(func(time.Duration) { d.machine.Lost(locate.ID(id)) }) }
	d.mu.Lock() // a message may arrive before all is set
	d.timer = time.AfterFunc(locate.Never, func() { d.do(nil) })
	d.channel = d.net.Channel("locate", overlay.ChannelConfig{
		MaxMessage: maxMessage, QueueBytes: 4 * maxMessage, Receive: d.receive,
		Lost: func(id peer.ID) {
			d.monitor.Check(id)
			lost(id)
		},
	})
	d.service = d.net.Service("resources", maxReply, d.handle)
	d.tunnel = d.net.Tunnel("forward", d.serveTunnel)
	d.mu.Unlock()
	d.unwatch = []func(){
		d.monitor.WatchIntroductions(func(id peer.ID) {
			d.do(func(now time.Duration) { d.machine.NoteNewcomer(now, locate.ID(id)) })
		}),
		d.monitor.Watch(func(m monitor.Member) {
			if m.State != monitor.Alive {
				lost(m.ID)
			}
		}),
	}
}

func (d *Directory) detach() {
	for _, stop := range d.unwatch {
		stop()
	}
	d.joining.Lock()
	defer d.joining.Unlock()
	for _, s := range d.subscriptions {
		s.cancel()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer.Stop()
}

// do runs f, which may be nil, on the machine, and carries out what comes of it.
func (d *Directory) do(f func(now time.Duration)) {
	d.mu.Lock()
	now := d.now()
	if f != nil {
		f(now)
	}
	out := d.machine.Drain(now)
	if d.ctx.Err() != nil {
		d.mu.Unlock()
		return
	}
	for _, e := range out.Send { // under the lock, to keep their order
		d.channel.Send(peer.ID(e.To), wire.Encode(e.Message))
	}
	if out.Next != d.due {
		d.due = out.Next
		d.timer.Reset(out.Next - now)
	}
	d.mu.Unlock()
	if out.TableChanged {
		d.resubscribe()
	}
	for _, m := range out.Multicast {
		d.multicast(m)
	}
	for _, id := range out.Check {
		d.monitor.Check(peer.ID(id))
	}
}

// multicast publishes on the group's topic, and sends directly to the members
// that pubsub might miss because they are not connected subscribers.
func (d *Directory) multicast(m locate.Multicast) {
	data, subscribers := wire.Encode(m.Message), d.net.TopicPeers(topic(m.Group))
	if len(subscribers) > 0 {
		if err := d.net.Publish(d.ctx, topic(m.Group), data); err != nil {
			d.log.Debug("multicast failed; the members are asked directly", "error", err)
			subscribers = nil
		}
	}
	for _, id := range m.Members {
		if !slices.Contains(subscribers, peer.ID(id)) {
			d.channel.Send(peer.ID(id), data)
		}
	}
}

// resubscribe brings pubsub and gossip in line with the machine's table.
func (d *Directory) resubscribe() {
	d.joining.Lock()
	defer d.joining.Unlock()
	if d.ctx.Err() != nil {
		return
	}
	d.mu.Lock()
	groups := d.machine.Joined()
	d.mu.Unlock()
	for group, s := range d.subscriptions {
		if !slices.Contains(groups, group) {
			d.monitor.SetGroup(group, false)
			s.cancel()
			delete(d.subscriptions, group)
		}
	}
	for _, group := range groups {
		if d.subscriptions[group] != nil {
			continue
		}
		cancel, err := d.net.Subscribe(topic(group), d.receive)
		if err != nil {
			d.log.Warn("cannot subscribe to a location group; its lookups will come directly", "error", err)
			cancel = func() {}
		}
		d.subscriptions[group] = &subscription{cancel: cancel}
		d.monitor.SetGroup(group, true)
	}
}

// receive handles a message from a topic or from the direct channel.
func (d *Directory) receive(from peer.ID, data []byte) {
	if from == d.net.ID() {
		return
	}
	msg := &locatepb.Message{}
	if err := proto.Unmarshal(data, msg); err != nil {
		d.log.Debug("malformed location message", "peer", from, "error", err)
		return
	}
	d.do(func(now time.Duration) {
		if l := d.machine.Receive(now, locate.ID(from), msg); l != nil {
			run.Wake(d.waiting[l])
		}
	})
}

// awaitKnown waits, briefly, until others' lookups would reach a name of this peer.
func (d *Directory) awaitKnown(ctx context.Context, key locate.Key) {
	ctx, cancel := context.WithTimeout(ctx, keeperWait)
	defer cancel()
	group := key.Group(locate.Groups)
	for pause := time.Millisecond; ctx.Err() == nil && d.ctx.Err() == nil; pause = min(2*pause, stepInterval) {
		d.mu.Lock()
		keeper, settled := d.machine.Keeper(group)
		d.mu.Unlock()
		if settled {
			request := &locatepb.Request{Body: &locatepb.Request_Introduce{Introduce: uint32(group)}}
			if err := d.call(ctx, peer.ID(keeper), request, nil); err != nil {
				d.log.Debug("a keeper did not introduce itself; gossip will", "error", err)
			}
			return
		}
		time.Sleep(pause)
	}
}

// introduce tells the peers, once, that this one has joined a group.
func (d *Directory) introduce(ctx context.Context, group int) {
	d.resubscribe()
	d.joining.Lock()
	s := d.subscriptions[group]
	d.joining.Unlock()
	if s != nil && !s.introduced.Load() {
		d.monitor.IntroduceTo(ctx, group)
		s.introduced.Store(ctx.Err() == nil)
	}
}
