// Package locks gives out leases on named locks, with fencing tokens that grow.
//
// A lock is a line of places in a replica group. The first place claims it, and
// renews it; a peer that has seen no renewal for a whole time to live, by its own
// clock, removes that place. A place is either one caller's, or stands for a token
// that peers pass among themselves (package mutex), and renew while they have it.
package locks

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/consensus/mutex"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	pb "example.com/kith/replication/locks/lockpb"
)

const (
	maxStations     = 10_000
	maxMessageBytes = 4 << 10
	signOfLifeEvery = 2 * time.Second
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// Service implements kith.v1.LockService. It does nothing until it is used.
type Service struct {
	self   peer.ID
	ledger ledger
	send   func(to peer.ID, message []byte)
	dead   func(peer.ID) bool
	born   time.Time

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// mu guards the map, and all that changes in a station.
	mu       sync.Mutex
	stations map[key]*station
}

// Start registers the service. Call it before the network joins.
func Start(network *overlay.Network, members *monitor.Monitor, groups Groups, clock platform.Clock) *Service {
	s := newService(network.ID(), ledgerOf(groups, clock))
	s.dead = func(id peer.ID) bool {
		m, known := members.Member(id)
		return known && m.State >= monitor.Dead
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	channel := network.Channel("locks", overlay.ChannelConfig{MaxMessage: maxMessageBytes, Receive: s.receive})
	s.send = func(to peer.ID, message []byte) { channel.Send(to, message) } // a waiter notices a loss
	return s
}

func newService(self peer.ID, l ledger) *Service {
	s := &Service{self: self, ledger: l, born: time.Now(), stations: map[key]*station{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close gives up the places of those who wait, and the tokens that are not in use.
func (s *Service) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

func (s *Service) now() time.Duration { return time.Since(s.born) }

func keyOf(group, name string) (key, error) {
	k := key{cmp.Or(group, api.MainGroup), name}
	return k, cmp.Or(api.CheckName("lock", name), api.CheckName("group", k.group))
}

// Acquire waits for a lock.
func (s *Service) Acquire(ctx context.Context, req *kithv1.AcquireRequest, stream kithv1connect.LockServiceAcquireServerStream) error {
	return s.acquire(ctx, req, stream.Send)
}

func (s *Service) acquire(ctx context.Context, req *kithv1.AcquireRequest, send func(*kithv1.AcquireResponse) error) error {
	k, err := keyOf(req.Group, req.Name)
	ttl, mode := cmp.Or(req.Ttl.AsDuration(), api.DefaultLockTTL), cmp.Or(api.LockMode(req.Mode), api.LockLease)
	switch {
	case err != nil:
		return err
	case ttl < api.MinLockTTL || ttl > api.MaxLockTTL:
		return api.Errorf(api.ErrInvalid, "a lock's time to live is from 1s to 1h, not %v", ttl)
	case mode != api.LockLease && mode != api.LockToken:
		return api.Errorf(api.ErrInvalid, "%.80q is not a mode of locking; choose lease or token", mode)
	}
	// A request for a token cannot be recalled, so one who will not wait takes a lease.
	w := &waiter{place: s.newPlace(ttl, mode == api.LockToken && !req.Try), try: req.Try, arrived: s.now(), news: make(chan struct{}, 1)}
	if err := s.enter(k, w); err != nil {
		return err
	}
	alive := time.NewTicker(signOfLifeEvery)
	defer alive.Stop()
	for {
		select {
		case <-w.news:
		case <-alive.C:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.mu.Lock()
		res, failure := &kithv1.AcquireResponse{Lease: w.lease, Ahead: uint32(w.ahead)}, w.err
		s.mu.Unlock()
		switch {
		case failure != nil:
			return failure
		case s.ctx.Err() != nil:
			err = errClosing
		case ctx.Err() != nil:
			err = api.Errorf(api.ErrUnavailable, "the wait for the lock %q has ended", k.name)
		default:
			err = send(res)
		}
		if err != nil {
			s.abandon(k, w)
		}
		if err != nil || res.Lease != nil {
			return err
		}
	}
}

// station returns the station of a lock, and starts it if need be. The caller holds mu.
func (s *Service) station(k key) (*station, error) {
	switch st := s.stations[k]; {
	case s.ctx.Err() != nil:
		return nil, errClosing
	case st != nil:
		return st, nil
	case len(s.stations) >= maxStations:
		return nil, api.Errorf(api.ErrUnavailable, "this peer is busy with the limit of 10,000 locks")
	}
	st := &station{s: s, key: k, rings: map[uint64]*ring{}, leaving: map[uint64]bool{}, wake: make(chan struct{}, 1)}
	s.stations[k] = st
	s.running.Go(st.run)
	return st, nil
}

func (s *Service) enter(k key, w *waiter) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.station(k)
	if err != nil {
		return err
	}
	if len(st.waiters) >= maxPlaces {
		return errFull(k)
	}
	st.waiters = append(st.waiters, w)
	run.Wake(st.wake)
	return nil
}

func errHeld(k key) error { return api.Errorf(api.ErrCondition, "the lock %q is held", k.name) }

func errFull(k key) error {
	return api.Errorf(api.ErrUnavailable, "the lock %q has the limit of 1,000 waiters", k.name)
}

// abandon undoes a wait whose caller has gone, and the grant that it has not heard of.
func (s *Service) abandon(k key, w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.station(k)
	if err != nil {
		return
	}
	st.dismiss(w, errClosing)
	if r := st.ringOf(w.lease.GetFence().GetToken()); r != nil {
		r.leave()
	}
	run.Wake(st.wake)
}

// Renew extends a lease.
func (s *Service) Renew(ctx context.Context, req *kithv1.RenewRequest) (*kithv1.RenewResponse, error) {
	k, err := keyOf(req.GetFence().GetGroup(), req.GetFence().GetLock())
	if err != nil {
		return nil, err
	}
	fence, began := req.Fence.Token, s.now()
	first, shared := fence, false
	s.withRing(k, fence, func(r *ring) {
		token, _, _ := r.node.Held()
		first, shared = token.First, true
	})
	held := func(r *record) bool { return r.holds(first) && front(r.line).GetToken() == shared }
	after, err := s.ledger.update(ctx, k, func(r *record) {
		if held(r) {
			r.beat()
		}
	})
	if err != nil {
		return nil, err
	}
	ttl := ttlOf(front(after.line))
	if !held(after) || shared && !s.withRing(k, fence, func(r *ring) { r.node.Extend(began + ttl) }) {
		s.withRing(k, fence, func(r *ring) { r.node.Spend() })
		return nil, api.Errorf(api.ErrCondition, "the lock %q is no longer held under the fencing token %d", k.name, fence)
	}
	return &kithv1.RenewResponse{Lease: k.lease(fence, ttl, ttl)}, nil
}

// Release ends a lease.
func (s *Service) Release(ctx context.Context, req *kithv1.ReleaseRequest) (*kithv1.ReleaseResponse, error) {
	k, err := keyOf(req.GetFence().GetGroup(), req.GetFence().GetLock())
	if err == nil && !s.withRing(k, req.Fence.Token, (*ring).leave) {
		_, err = s.ledger.update(ctx, k, func(r *record) {
			if r.holds(req.Fence.Token) && !front(r.line).GetToken() {
				r.remove(front(r.line).GetId())
			}
		})
	}
	return &kithv1.ReleaseResponse{}, err
}

// withRing calls fn with the ring whose token is in use here under the fence, if any.
func (s *Service) withRing(k key, fence uint64, fn func(*ring)) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.stations[k]
	if st == nil || st.ringOf(fence) == nil {
		return false
	}
	fn(st.ringOf(fence))
	run.Wake(st.wake)
	return true
}

func (k key) lease(fence uint64, ttl, validFor time.Duration) *kithv1.Lease {
	return &kithv1.Lease{Fence: &kithv1.Fence{Lock: k.name, Group: k.group, Token: fence}, Ttl: durationpb.New(ttl), ValidFor: durationpb.New(validFor)}
}

func (s *Service) transmit(to peer.ID, k key, place uint64, m mutex.Message[peer.ID]) {
	s.send(to, wire.Encode(&pb.Message{
		Group: k.group, Name: k.name, Place: place, Kind: uint32(m.Kind), Requester: []byte(m.Requester),
		AskedNanos: int64(m.Asked), LeaseNanos: int64(m.Lease), First: m.Token.First, Next: m.Token.Next, End: m.Token.End,
	}))
}

func (s *Service) receive(_ peer.ID, raw []byte) {
	wire := &pb.Message{}
	malformed := proto.Unmarshal(raw, wire)
	k, err := keyOf(wire.Group, wire.Name)
	if errors.Join(malformed, err) != nil {
		return
	}
	m := mutex.Message[peer.ID]{
		Kind: mutex.Kind(wire.Kind), Requester: peer.ID(wire.Requester), Asked: time.Duration(wire.AskedNanos),
		Lease: time.Duration(wire.LeaseNanos), Token: mutex.Token{First: wire.First, Next: wire.Next, End: wire.End},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch st := s.stations[k]; {
	case st != nil && st.rings[wire.Place] != nil:
		st.rings[wire.Place].receive(s.now(), m)
		run.Wake(st.wake)
	case m.Kind == mutex.Request:
		s.transmit(m.Requester, k, wire.Place, mutex.Message[peer.ID]{Kind: mutex.Forgotten, Asked: m.Asked})
	case m.Kind == mutex.Handover: // nobody here wants it, so it goes back to the group
		if st, err := s.station(k); err == nil {
			st.leaving[wire.Place] = true
			run.Wake(st.wake)
		}
	}
}
