package fleet

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/wave"
	"example.com/kith/internal/expr"
	"example.com/kith/internal/run"
	pb "example.com/kith/overlay/fleet/fleetpb"
	"example.com/kith/overlay/rpc"
)

// defaultFanout sends straight to every peer of a network that is a full mesh.
const defaultFanout = 24

// Member is what this peer believes of one, which may be itself.
type Member struct {
	ID         peer.ID
	Name       string
	Dead, Left bool
	Labels     map[string]string
	ARP        expr.ARP
	// RTT is 0 if it was never measured.
	RTT time.Duration
}

// Membership tells who the members are. It must not call the Fleet.
type Membership interface {
	Members() []Member
	Member(peer.ID) (Member, bool)
	// Informed is false in the moment after a start when members may be lacking.
	Informed() bool
}

// Network is the part of the overlay that a Fleet uses.
type Network interface {
	ID() peer.ID
	Channel(name string, cfg rpc.ChannelConfig) *rpc.Channel
	Service(name string, maxMessage int, handle rpc.Handler) *rpc.Service
}

// Config describes the local peer to Start.
type Config struct {
	Network    Network
	Membership Membership
	Name       string
	Responders *Responders
	Logger     *slog.Logger
}

// Fleet is this peer's part in waves and elections. While there are none, it
// has no goroutine and no timer.
type Fleet struct {
	cfg     Config
	self    wave.ID
	epoch   time.Time
	channel *rpc.Channel
	replies *rpc.Service

	ctx     context.Context
	workers *run.Group

	mu        sync.Mutex
	waves     *wave.Machine
	alarm     alarm
	knows     wave.Set // nil when it must be read again
	requests  map[uint64]*sentRequest
	elections map[string]*electionState
	watchers  []*func(Event)
	answering int
}

// Start begins to take part. Tell the Fleet of each change with MemberChanged.
func Start(cfg Config) *Fleet {
	f := &Fleet{cfg: cfg, self: wave.ID(cfg.Network.ID()), epoch: time.Now(), requests: map[uint64]*sentRequest{}, elections: map[string]*electionState{}}
	f.workers, f.ctx = run.NewGroup()
	f.waves = wave.New(f.node(), rand.Uint64()>>16)
	f.alarm.ring = func() { f.do(f.waves.Tick) }
	f.mu.Lock() // messages may come at once
	defer f.mu.Unlock()
	f.channel = cfg.Network.Channel("fleet", rpc.ChannelConfig{QueueBytes: 4 << 20, Receive: rpc.Receive(f.receive), Lost: f.lost})
	f.replies = cfg.Network.Service("fleet-reply", api.MaxReplyBytes+maxErrorBytes+2*api.MaxNameBytes, rpc.Handle(f.receiveReply))
	return f
}

// Close ends the calls in progress, and waits for the responders.
func (f *Fleet) Close() error {
	f.mu.Lock()
	f.workers.Stop()
	f.alarm.set(0, wave.Never)
	for _, e := range f.elections {
		e.alarm.set(0, wave.Never)
	}
	f.mu.Unlock()
	f.workers.Wait()
	return nil
}

var errClosed = api.Errorf(api.ErrUnavailable, "the peer is shutting down; start it again, or use another peer")

// MemberChanged says that a member is new, or has changed its state.
func (f *Fleet) MemberChanged(m Member) {
	id := wave.ID(m.ID)
	f.do(func(now time.Duration) {
		f.knows = nil
		if id == f.self {
			return
		}
		gone := m.Dead || m.Left
		if gone {
			f.waves.Unreachable(now, id)
			for _, q := range f.requests {
				q.giveUp(id)
			}
		}
		for _, e := range f.elections {
			if gone {
				e.machine.Down(now, id)
			} else {
				e.machine.Up(id)
			}
			f.flushElection(now, e)
		}
	})
}

func (f *Fleet) lost(id peer.ID) {
	f.do(func(now time.Duration) {
		f.waves.Unreachable(now, wave.ID(id))
		for _, e := range f.elections {
			e.machine.Unreachable(now, wave.ID(id))
			f.flushElection(now, e)
		}
	})
}

// node is for the machines, which call it with f.mu held.
func (f *Fleet) node() wave.Node {
	return wave.Node{
		Self: f.self,
		Knows: func() wave.Set {
			if f.knows == nil {
				f.knows = living(f.cfg.Membership.Members())
			}
			return f.knows
		},
		RTT: func(id wave.ID) time.Duration {
			if m, _ := f.cfg.Membership.Member(peer.ID(id)); m.RTT > 0 {
				return m.RTT
			}
			return wave.Never
		},
	}
}

func living(members []Member) wave.Set {
	var ids []wave.ID
	for _, m := range members {
		if !m.Dead && !m.Left {
			ids = append(ids, wave.ID(m.ID))
		}
	}
	return wave.NewSet(ids...)
}

// awaitMembership keeps a peer that has just started from taking itself for the whole network.
func (f *Fleet) awaitMembership(ctx context.Context) error {
	for !f.cfg.Membership.Informed() {
		if !run.Sleep(ctx, 10*time.Millisecond) {
			return api.Errorf(api.ErrUnavailable, "the peer has just started, and does not know the members yet; try again")
		}
	}
	return nil
}

func (f *Fleet) nameOf(id wave.ID) string {
	m, _ := f.cfg.Membership.Member(peer.ID(id))
	return m.Name
}

// do runs act under the lock, unless the Fleet is closed, and carries out what
// the waves make of it.
func (f *Fleet) do(act func(now time.Duration)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	now := time.Since(f.epoch)
	act(now)
	for again := true; again; {
		out := f.waves.Take()
		for _, result := range out.Results {
			if q := f.requests[result.Number]; q != nil {
				q.waveEnded(result)
			}
		}
		for _, visit := range out.Visits {
			f.visited(now, visit)
		}
		// Last, so that an echo leaves only once the watchers have the event.
		for _, s := range out.Sends {
			f.send(s.To, encodeWave(s.Message))
		}
		again = len(out.Visits) > 0 // a ballot may start another wave
	}
	f.alarm.set(now, f.waves.Next())
}

// send drops what a full queue refuses. The protocols treat that as any other loss.
func (f *Fleet) send(to wave.ID, frame *pb.Frame) {
	f.channel.SendMessage(frame, peer.ID(to))
}

func (f *Fleet) receive(from peer.ID, frame *pb.Frame) {
	if ballot := frame.GetBallot(); ballot != nil {
		f.do(func(now time.Duration) { f.receiveBallot(now, wave.ID(from), ballot) })
	} else if m, ok := decodeWave(frame); ok {
		f.do(func(now time.Duration) { f.waves.Receive(now, wave.ID(from), m) })
	}
}

func (f *Fleet) visited(now time.Duration, visit wave.Visit) {
	payload := new(pb.Payload)
	if proto.Unmarshal(visit.Payload, payload) != nil {
		return
	}
	switch body := payload.Body.(type) {
	case *pb.Payload_Query:
		f.answer(visit, body.Query)
	case *pb.Payload_Event:
		if f.addressed(visit, body.Event) {
			event := Event{body.Event.GetName(), body.Event.GetData(), peer.ID(visit.Name.Initiator).String(), body.Event.GetSenderName()}
			for _, notify := range f.watchers {
				(*notify)(event)
			}
		}
	case *pb.Payload_Ballot:
		f.receiveBallot(now, visit.Name.Initiator, body.Ballot)
	}
}

// Event is a broadcast that has reached this peer.
type Event struct {
	Name string
	// Payload is shared, and must not be modified.
	Payload []byte
	// From and FromName are the sender's peer ID and name.
	From, FromName string
}

// Watch calls notify with each event, one at a time, until stop is called.
// notify must not block, or call the Fleet.
func (f *Fleet) Watch(notify func(Event)) (stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watchers = append(f.watchers, &notify)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.watchers = slices.DeleteFunc(f.watchers, func(w *func(Event)) bool { return w == &notify })
	}
}

// alarm calls ring when a machine's next timer is due. It may also ring early.
type alarm struct {
	ring  func()
	timer *time.Timer
}

func (a *alarm) set(now, at time.Duration) {
	switch {
	case at != wave.Never && a.timer == nil:
		a.timer = time.AfterFunc(at-now, a.ring)
	case at != wave.Never:
		a.timer.Reset(at - now)
	case a.timer != nil:
		a.timer.Stop()
	}
}
