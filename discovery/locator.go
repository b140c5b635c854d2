package discovery

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
)

const (
	maxMessage = 1 << 20
	// registrarWait bounds how long Add waits for a registrar to be found and made known.
	registrarWait = 5 * time.Second
)

// locator drives the location machine over pubsub and the overlay.
type locator struct {
	ctx     context.Context
	net     locatorOverlay
	peers   *peers
	monitor *monitor.Monitor
	log     *slog.Logger
	started time.Time
	channel *rpc.Channel
	unwatch []func()

	// joining guards subscriptions. It is taken after registry.mu and before mu.
	joining       sync.Mutex
	subscriptions map[int]*subscription

	mu      sync.Mutex
	machine *locate.Machine
	waiting map[*locate.Lookup]chan struct{}
	timer   *time.Timer
	due     time.Duration
}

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
		tables[i] = locate.Table{ID: locate.ID(t.ID), RTT: t.RTT, Groups: t.Groups, InDHT: t.InDHT}
	}
	return tables
}

// startLocator begins to answer lookups, until ctx ends.
func startLocator(ctx context.Context, cfg Config, p *peers) *locator {
	l := &locator{
		ctx: ctx, net: cfg.Network, peers: p, monitor: cfg.Monitor, log: cfg.Logger, started: time.Now(),
		subscriptions: map[int]*subscription{}, waiting: map[*locate.Lookup]chan struct{}{}, due: locate.Never,
	}
	l.machine = locate.New(locate.Config{
		Self: locate.ID(p.self), Groups: locate.Groups, Table: cmp.Or(cfg.MaxGroups, locate.DefaultTable),
		View: view{cfg.Monitor}, Rand: cfg.Seed.Rand("locate"), DHT: true,
	})
	lost := func(id peer.ID) { l.do(func(time.Duration) { l.machine.Lost(locate.ID(id)) }) }
	l.mu.Lock() // a message may arrive before all is set
	l.timer = time.AfterFunc(locate.Never, func() { l.do(nil) })
	l.channel = l.net.Channel("locate", rpc.ChannelConfig{
		MaxMessage: maxMessage, QueueBytes: 4 * maxMessage, Receive: rpc.Receive(l.receive),
		Lost: func(id peer.ID) {
			l.monitor.Check(id)
			lost(id)
		},
	})
	l.mu.Unlock()
	l.unwatch = []func(){
		l.monitor.WatchIntroductions(func(id peer.ID) {
			l.do(func(now time.Duration) { l.machine.NoteNewcomer(now, locate.ID(id)) })
		}),
		l.monitor.Watch(func(m monitor.Member) {
			if m.State != monitor.Alive {
				lost(m.ID)
			}
		}),
	}
	return l
}

func (l *locator) now() time.Duration { return time.Since(l.started) }

func (l *locator) close() {
	for _, stop := range l.unwatch {
		stop()
	}
	l.joining.Lock()
	defer l.joining.Unlock()
	for _, s := range l.subscriptions {
		s.cancel()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
}

// do runs f, which may be nil, on the machine, and carries out what comes of it.
func (l *locator) do(f func(now time.Duration)) {
	l.mu.Lock()
	now := l.now()
	if f != nil {
		f(now)
	}
	out := l.machine.Drain(now)
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return
	}
	for _, e := range out.Send { // under the lock, to keep their order
		l.channel.Send(peer.ID(e.To), wire.Encode(e.Message))
	}
	l.provide(out.Provide)
	if out.Next != l.due {
		l.due = out.Next
		l.timer.Reset(out.Next - now)
	}
	l.mu.Unlock()
	if out.TableChanged {
		l.resubscribe()
	}
	for _, m := range out.Multicast {
		l.multicast(m)
	}
	for _, id := range out.Check {
		l.monitor.Check(peer.ID(id))
	}
}

// multicast publishes on the group's topic, and sends directly to the members
// that pubsub might miss because they are not connected subscribers.
func (l *locator) multicast(m locate.Multicast) {
	data, subscribers := wire.Encode(m.Message), l.net.TopicPeers(topic(m.Group))
	if len(subscribers) > 0 {
		if err := l.net.Publish(l.ctx, topic(m.Group), data); err != nil {
			l.log.Debug("multicast failed; the members are asked directly", "error", err)
			subscribers = nil
		}
	}
	for _, id := range m.Members {
		if !slices.Contains(subscribers, peer.ID(id)) {
			l.channel.Send(peer.ID(id), data)
		}
	}
}

// resubscribe brings pubsub and gossip in line with the machine's table.
func (l *locator) resubscribe() {
	l.joining.Lock()
	defer l.joining.Unlock()
	if l.ctx.Err() != nil {
		return
	}
	l.mu.Lock()
	groups := l.machine.Joined()
	l.mu.Unlock()
	for group, s := range l.subscriptions {
		if !slices.Contains(groups, group) {
			l.monitor.SetGroup(group, false)
			s.cancel()
			delete(l.subscriptions, group)
		}
	}
	for _, group := range groups {
		if l.subscriptions[group] != nil {
			continue
		}
		cancel, err := l.net.Subscribe(topic(group), rpc.Receive(l.receive))
		if err != nil {
			l.log.Warn("cannot subscribe to a location group; its lookups will come directly", "error", err)
			cancel = func() {}
		}
		l.subscriptions[group] = &subscription{cancel: cancel}
		l.monitor.SetGroup(group, true)
	}
}

// receive handles a message from a topic or from the direct channel.
func (l *locator) receive(from peer.ID, msg *locatepb.Message) {
	if from == l.net.ID() {
		return
	}
	l.do(func(now time.Duration) {
		if lookup := l.machine.Receive(now, locate.ID(from), msg); lookup != nil {
			run.Wake(l.waiting[lookup])
		}
	})
}

// awaitKnown waits, briefly, until others' lookups would reach a name of this peer.
func (l *locator) awaitKnown(ctx context.Context, key locate.Key) {
	ctx, cancel := context.WithTimeout(ctx, registrarWait)
	defer cancel()
	group := key.Group(locate.Groups)
	for range run.Tries(ctx, time.Millisecond, stepInterval) {
		if l.ctx.Err() != nil {
			return
		}
		l.mu.Lock()
		registrar, settled := l.machine.Registrar(group)
		l.mu.Unlock()
		if settled {
			request := &locatepb.Request{Body: &locatepb.Request_Introduce{Introduce: uint32(group)}}
			if _, err := l.peers.service.Call(ctx, peer.ID(registrar), wire.Encode(request)); err != nil {
				l.log.Debug("a registrar did not introduce itself; gossip will", "error", err)
			}
			return
		}
	}
}

// introduce tells the peers, once, that this one has joined a group.
func (l *locator) introduce(ctx context.Context, group int) {
	l.resubscribe()
	l.joining.Lock()
	s := l.subscriptions[group]
	l.joining.Unlock()
	if s != nil && !s.introduced.Load() {
		l.monitor.IntroduceTo(ctx, group)
		s.introduced.Store(ctx.Err() == nil)
	}
}

// stage changes the machine, and leaves the output to the next do.
func (l *locator) stage(f func(m *locate.Machine, now time.Duration)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f(l.machine, l.now())
}

// update is stage, and carries out the output at once.
func (l *locator) update(f func(*locate.Machine)) { l.do(func(time.Duration) { f(l.machine) }) }

func (l *locator) lookUp(ctx context.Context, q locate.Query) (found []*locatepb.Location, steps []locate.Step, err error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, maxLookupTime)
	defer cancel()
	answered := make(chan struct{}, 1)
	l.mu.Lock()
	lookup := l.machine.Begin(l.now(), q)
	if lookup != nil {
		l.waiting[lookup] = answered
	}
	l.mu.Unlock()
	if lookup == nil {
		return nil, nil, api.Errorf(api.ErrUnavailable, "too many lookups are already under way; try again")
	}
	ticker := time.NewTicker(stepInterval)
	defer ticker.Stop()
	var done, askDHT, dhtFailed bool
	for ctx.Err() == nil && l.ctx.Err() == nil {
		l.do(func(now time.Duration) { done, askDHT = lookup.Step(now), lookup.TakeDHTQuestion() })
		if done {
			break
		}
		if askDHT {
			asking.Go(func() { l.askDHT(ctx, lookup) })
		}
		select {
		case <-answered:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	l.do(func(now time.Duration) {
		found, steps = lookup.End(now)
		dhtFailed = lookup.DHTFailed()
		delete(l.waiting, lookup)
	})
	switch {
	case len(found) > 0:
	case !done:
		err = cmp.Or(checkOpen(l.ctx),
			api.Errorf(api.ErrUnavailable, "the lookup of %q ended before every peer that may hold it had answered; allow it more time", q.Name))
	case dhtFailed:
		err = api.Errorf(api.ErrUnavailable, "the peers that keep %q in the DHT do not answer; look it up without --strategy", q.Name)
	case q.Strategy == locate.Hint:
		err = api.Errorf(api.ErrNotFound, "no hint leads to %q; look it up without --strategy", q.Name)
	default:
		err = api.Errorf(api.ErrNotFound, "no live peer holds %q; `peer resource list --all` shows what is published, and which checks fail", q.Name)
	}
	return found, steps, err
}
