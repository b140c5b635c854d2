// Package monitor tells which peers are alive, how busy, how reliable and how
// capable, and what the near ones hold. It drives the gossip protocol, its
// failure detector and non-uniform dissemination over the overlay, and needs
// no quorum.
package monitor

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
	"example.com/kith/monitor/hostload"
	"example.com/kith/overlay/rpc"
)

// Config describes the local peer to Start.
type Config struct {
	Network Overlay
	Store   *store.Store
	Name    string
	Labels  map[string]string
	Logger  *slog.Logger

	// The rest may be left zero for the defaults.

	// Weights are the shares of the ARP figures in a score.
	Weights Weights
	// Suspicion is the least time that a silent peer spends in transit.
	Suspicion time.Duration
	// ForgetAfter is how long a departed peer is listed.
	ForgetAfter time.Duration
	// Dissemination is flooding, unbiased, biased, pdp, csp or adaptive.
	Dissemination string
	Meter         platform.Meter
	Clock         platform.Clock
	Seed          platform.Seed
}

// Weights are the shares of the three figures in a score. Only their ratios matter.
type Weights struct{ Availability, Reliability, Performance float64 }

func (c Config) protocol() gossip.Config {
	p := gossip.Defaults()
	p.Weights = cmp.Or(gossip.Weights(c.Weights), p.Weights)
	p.Suspicion = cmp.Or(c.Suspicion, p.Suspicion)
	p.Forget = cmp.Or(c.ForgetAfter, p.Forget)
	return p
}

// Monitor is the local peer's view of the network.
type Monitor struct {
	// Time is the time of day that this peer and those that it hears agree on.
	Time WallClock
	// Spreader provides Publish, Retract, Nearby, Known and NoteLocated.
	*Spreader

	net      Overlay
	log      *slog.Logger
	protocol gossip.Config
	clock    *clock
	meter    platform.Meter
	saved    *savedMembers
	tasks    atomic.Int64

	channel *rpc.Channel
	intro   *rpc.Service
	inbox   chan incoming
	wake    chan struct{}

	mu       sync.Mutex
	machine  *gossip.Machine
	informed bool // an exchange has brought the table of another peer

	changes     watchers[Member]
	introducers watchers[peer.ID]
	protected   protected

	ctx       context.Context
	unwatch   func()
	workers   *run.Group
	closeOnce sync.Once
}

// Start begins to monitor. Call it before the network joins.
func Start(cfg Config) (*Monitor, error) {
	m := &Monitor{
		net: cfg.Network, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		protocol: cfg.protocol(), clock: newClock(), meter: cfg.Meter, Time: WallClock{Local: cfg.Clock},
		inbox: make(chan incoming, 64), wake: make(chan struct{}, 1),
	}
	m.workers, m.ctx = run.NewGroup()
	if m.meter == nil {
		m.meter = hostMeter()
	}
	var err error
	if m.saved, err = loadSaved(cfg.Store, m.protocol.Forget); err != nil {
		m.workers.Stop()
		return nil, err
	}
	m.saved.dropRevoked(m.net.IsRevoked)
	arp := gossip.ARP{Reliability: m.saved.reliability}
	if arp.Availability, arp.Performance, err = m.measure(); err != nil {
		m.log.Warn("cannot measure this host; its availability and performance show as 0", "error", err)
	}
	profile := &gossippb.Profile{Id: []byte(m.net.ID()), Name: cfg.Name, Labels: maps.Clone(cfg.Labels)}
	describe(m.net)(profile)
	m.machine = gossip.New(m.protocol, gossip.Self{
		Profile: profile, Boots: cfg.Store.Boots(), ARP: arp, Remembered: m.saved.remembered(),
		Contact: func() gossip.ID { return connectedContact(m.net) },
	}, cfg.Seed.Rand("gossip"), m.clock.now())
	m.net.BeginWith(peerIDs(m.machine.Expected()))
	m.Spreader = newSpreader(cfg, m.clock, m.memberAt, m.protected.keepsStream, m.wake)
	m.connect()
	m.workers.Go(m.run)
	m.workers.Go(m.maintain)
	return m, nil
}

// Leave tells the network that this peer has gone for good.
func (m *Monitor) Leave(ctx context.Context) error {
	m.do(func(now time.Duration) { m.machine.Leave(now) })
	m.introduce(ctx, nil)
	return nil
}

// Close stops the monitor. The others will find this peer dead.
func (m *Monitor) Close() (err error) {
	m.closeOnce.Do(func() {
		m.unwatch()
		m.workers.Stop()
		m.workers.Wait()
		err = m.saved.save(m.table(), m.net.ID(), false)
	})
	return err
}

// BeginTask counts a task against this peer's availability until end is called.
func (m *Monitor) BeginTask() (end func()) {
	m.tasks.Add(1)
	return sync.OnceFunc(func() { m.tasks.Add(-1) })
}

// Check makes the failure detector look at a peer now, for a caller whom it
// has failed to answer.
func (m *Monitor) Check(id peer.ID) {
	m.do(func(now time.Duration) { m.machine.Check(now, gossip.ID(id)) })
}

// Large reports whether the network has too many members for all to be connected.
func (m *Monitor) Large() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machine.Large()
}

// AwaitRestarts is for work that each peer does after its start. It returns at once unless a large
// network is restarting. Then it waits for the members, and returns a random pause for work that
// can wait, so that not all ask together.
func (m *Monitor) AwaitRestarts(ctx context.Context) (pause time.Duration) {
	const spreadFactor, maxSpread = 4, 4 * time.Minute
	for {
		m.mu.Lock()
		refilling, took := m.machine.Refilling(), m.machine.RefillTime()
		m.mu.Unlock()
		if !refilling {
			return rand.N(min(spreadFactor*took, maxSpread) + 1)
		}
		if !run.Beat(ctx, m.protocol.Round) {
			return 0
		}
	}
}

// do runs f on the machine, and has run carry out what comes of it.
func (m *Monitor) do(f func(now time.Duration)) {
	m.mu.Lock()
	f(m.clock.now())
	m.mu.Unlock()
	run.Wake(m.wake)
}

func (m *Monitor) measure() (availability, performance float64, err error) {
	return m.meter(int(m.tasks.Load()))
}

func hostMeter() platform.Meter {
	meter := hostload.NewMeter()
	return func(tasks int) (availability, performance float64, err error) {
		reading, err := meter.Read()
		if err != nil {
			return 0, 0, err
		}
		return reading.Availability(tasks), reading.Performance(), nil
	}
}

// seekRounds spaces the dials of lost peers.
const seekRounds = 2

// maintain does the work that may block, away from the protocol's timers.
func (m *Monitor) maintain() {
	for round := 0; run.Beat(m.ctx, m.protocol.Round); round++ {
		m.tendLinks()
		if availability, performance, err := m.measure(); err == nil {
			m.mu.Lock()
			m.machine.Measured(availability, performance)
			m.mu.Unlock()
			m.spreadAvailability(availability)
		}
		if round%seekRounds == 0 {
			m.seekLost()
		}
		if m.saved.due() {
			if err := m.saved.save(m.table(), m.net.ID(), true); err != nil {
				m.log.Warn("cannot store the list of members", "error", err)
			}
		}
	}
}
