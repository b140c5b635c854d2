package monitor

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/spread"
	"example.com/kith/monitor/spread/spreadpb"
	"example.com/kith/overlay/rpc"
)

// A large change of availability is disseminated at once. The change that it
// takes then shrinks, so that noise costs little and a drift is still told.
// A large network leaves drifts to gossip.
const (
	largeChange, smallChange = 0.25, 0.05
	shrinkTime               = 10 * time.Second
	// In a large network, availability is sent less often and in larger batches, by so much for each member.
	gapPerMember, batchPerMember = 100 * time.Millisecond, 20 * time.Millisecond
	maxBatchTime                 = 2 * time.Second
)

// Spreader drives dissemination: it tells the near peers what this one holds, and hears the same of them.
type Spreader struct {
	self     spread.Peer
	clock    *clock
	memberAt func(spread.Peer) (Member, bool) // called without mu
	wake     chan<- struct{}                  // has step called
	channel  *rpc.Channel

	mu      sync.Mutex // taken after Monitor.mu
	machine *spread.Machine
	// ids names the links, some of which gossip may not have mentioned yet.
	ids map[spread.Peer]peer.ID
	// crowd is the number of members if not all are neighbours, and otherwise 0.
	crowd   time.Duration
	first   *spread.Entry // the availability at the start, in a large network
	sent    time.Duration // when updates last went out
	pending bool          // there may be something to send that should not wait for a batch
}

func keyOf(id peer.ID) spread.Peer { return spread.Peer(gossip.KeyOf(gossip.ID(id))) }

func newSpreader(cfg Config, clock *clock, memberAt func(spread.Peer) (Member, bool), keepOpen func(peer.ID) bool, wake chan<- struct{}) *Spreader {
	settings := spread.Defaults()
	settings.Protocol = cmp.Or(spread.Protocol(cfg.Dissemination), settings.Protocol)
	s := &Spreader{self: keyOf(cfg.Network.ID()), clock: clock, memberAt: memberAt, wake: wake, ids: map[spread.Peer]peer.ID{}}
	s.machine = spread.New(settings, s.self, cfg.Store.Boots(), cfg.Seed.Rand("spread"), clock.now())
	s.channel = cfg.Network.Channel("spread", rpc.ChannelConfig{
		MaxMessage: spread.MaxMessage, QueueBytes: 4 * spread.MaxMessage, Receive: rpc.Receive(s.receiveUpdates), Lost: s.lostUpdates, KeepOpen: keepOpen,
	})
	return s
}

// change runs f on the machine, and has step send what comes of it.
func (s *Spreader) change(f func(now time.Duration)) { s.apply(true, f) }

// apply is change, but in a large network leaves what is not urgent for the next batch.
func (s *Spreader) apply(urgent bool, f func(now time.Duration)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f(s.clock.now())
	if !s.pending && (urgent || s.crowd == 0) {
		s.pending = true
		run.Wake(s.wake)
	}
}

func (s *Spreader) receiveUpdates(from peer.ID, msg *spreadpb.Message) {
	isResource := func(u *spreadpb.Update) bool { return u.GetName() != "" }
	s.apply(slices.ContainsFunc(msg.GetUpdates(), isResource), func(now time.Duration) {
		s.ids[keyOf(from)] = from
		s.machine.Receive(now, keyOf(from), msg)
	})
}

func (s *Spreader) lostUpdates(id peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.Lost(keyOf(id))
}

// chooseLinks returns the peers at their other ends.
func (s *Spreader) chooseLinks(now time.Duration, table *gossip.Machine) []peer.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crowd = 0
	if table.Large() {
		s.crowd = time.Duration(table.Len())
	}
	s.machine.Follow(now, table)
	ids := map[spread.Peer]peer.ID{}
	for _, link := range s.machine.Links() {
		row, _ := table.MemberAt(uint64(link))
		if id := cmp.Or(s.ids[link], peer.ID(row.ID())); id != "" {
			ids[link] = id
		}
	}
	s.ids = ids
	return slices.Collect(maps.Values(ids))
}

func (s *Spreader) availabilityOf(key spread.Peer) (spread.Entry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Get(key, "")
}

func (s *Spreader) spreadAvailability(availability float64) {
	s.mu.Lock()
	told, ok := s.machine.Get(s.self, "")
	crowd := s.crowd
	if !ok && crowd > 0 {
		// Gossip has carried the first figure, and all who start together would flood theirs.
		s.first = cmp.Or(s.first, &spread.Entry{Value: availability, Published: s.clock.now()})
		told, ok = *s.first, true
	}
	s.mu.Unlock()
	age := s.clock.now() - told.Published
	notable := largeChange
	if crowd == 0 {
		notable -= min(1, float64(age)/float64(shrinkTime)) * (largeChange - smallChange)
	}
	if !ok || age >= crowd*gapPerMember && math.Abs(told.Value-availability) >= notable {
		s.apply(false, func(now time.Duration) { s.machine.SetMetric(now, availability, spreadpb.Class_CLASS_NORMAL) })
	}
}

// step passes on departures, sends the updates that are due, and returns when more may be.
// The machine's upkeep needs only the calls that gossip's own ticks bring.
func (s *Spreader) step(now time.Duration, changes []gossip.Change) (next time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, change := range changes {
		if change.Member.Departed() && !change.New {
			s.machine.Departed(spread.Peer(change.Member.Key))
		}
	}
	pause := spread.TickInterval
	if !s.pending {
		pause = max(pause, min(s.crowd*batchPerMember, maxBatchTime))
	}
	if now >= s.sent+pause {
		due := s.machine.Tick(max(now, s.clock.now()))
		for _, e := range due {
			if id, ok := s.ids[e.To]; ok && !s.channel.Send(id, wire.Encode(e.Message)) {
				s.machine.Lost(e.To)
			}
		}
		if len(due) > 0 {
			s.sent = now
		}
		s.pending = s.pending && len(due) > 0 // a long queue takes several messages
	}
	if s.pending {
		return s.sent + spread.TickInterval
	}
	return math.MaxInt64
}
