// Package locks gives out leases on named locks, with fencing tokens that grow.
//
// A lock is a queue of entries in a replica group. The first entry claims it, and
// renews it; a peer that has seen no renewal for a whole time to live, by its own
// clock, removes that entry. An entry is either one caller's, or stands for a token
// that peers pass among themselves (package mutex), and renew while they have it.
package locks

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/mutex"
	"example.com/kith/internal/access"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/replication/locks/lockpb"
)

const (
	maxLocks        = 10_000
	maxMessageBytes = 4 << 10
	keepAliveEvery  = 2 * time.Second
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// Service implements kith.v1.LockService. It does nothing until it is used.
type Service struct {
	*env
	ctx     context.Context
	workers *run.Group
	nameOf  func(peer.ID) string

	mu    sync.Mutex // is taken before a lockState's
	locks map[Key]*lockState
}

// Start registers the service. Call it before the network joins.
func Start(network *overlay.Network, members *monitor.Monitor, groups Groups, clock platform.Clock) *Service {
	s := newService(network.ID(), storeOf(groups, clock))
	s.dead = func(id peer.ID) bool {
		m, known := members.Member(id)
		return known && m.State >= monitor.Dead
	}
	s.nameOf = func(id peer.ID) string {
		m, _ := members.Member(id)
		return m.Name
	}
	s.mu.Lock() // holds back receive until send is set
	defer s.mu.Unlock()
	channel := network.Channel("locks", rpc.ChannelConfig{MaxMessage: maxMessageBytes, Receive: rpc.Receive(s.receive)})
	s.send = func(to peer.ID, message *pb.Message) { channel.Send(to, wire.Encode(message)) } // a waiter notices a loss
	return s
}

func newService(self peer.ID, l store) *Service {
	s := &Service{env: &env{self: self, store: l, started: time.Now()}, locks: map[Key]*lockState{}}
	s.workers, s.ctx = run.NewGroup()
	return s
}

// Close gives up the waiters' entries, and the tokens that are not in use.
func (s *Service) Close() error { return s.workers.Close() }

// NewKey refuses a name that is malformed. The group "" is main.
func NewKey(group, name string) (Key, error) {
	k := Key{cmp.Or(group, api.MainGroup), name}
	return k, cmp.Or(api.CheckName("lock", name), api.CheckName("group", k.group))
}

// Options say how to take a lock.
type Options struct {
	// TTL is from api.MinLockTTL to api.MaxLockTTL.
	TTL  time.Duration
	Mode api.LockMode
	// Try fails at once if the lock is held.
	Try bool
}

// Acquire waits for a lock. It sends how many are ahead, and in the end the lease. That belongs
// to the caller of ctx, so no other guest or API token can renew or release it.
func (s *Service) Acquire(ctx context.Context, k Key, opts Options, send func(*kithv1.AcquireResponse) error) error {
	// A request for a token cannot be recalled, so a try takes a lease.
	w := &waiter{entry: s.newEntry(opts.TTL, opts.Mode == api.LockToken && !opts.Try), try: opts.Try, arrived: s.now(), updated: make(chan struct{}, 1)}
	if caller := access.CallerOf(ctx); caller != nil {
		w.entry.Caller, w.entry.Owner = caller.String(), caller.Owner()
	}
	st, err := s.addWaiter(k, w)
	if err != nil {
		return err
	}
	alive := time.NewTicker(keepAliveEvery)
	defer alive.Stop()
	for {
		select {
		case <-w.updated:
		case <-alive.C:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		st.mu.Lock()
		res, failure := &kithv1.AcquireResponse{Lease: w.lease, Ahead: uint32(w.ahead)}, w.err
		st.mu.Unlock()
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

// withState calls fn with the state of a lock, under its mutex. If there is none,
// it starts one if create is set, and otherwise does nothing.
func (s *Service) withState(k Key, create bool, fn func(*lockState)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if create && s.ctx.Err() != nil {
		return errClosing
	}
	if st := s.locks[k]; st != nil && st.change(fn) || !create {
		return nil
	}
	delete(s.locks, k)
	if len(s.locks) >= maxLocks {
		return api.Errorf(api.ErrUnavailable, "this peer is busy with the limit of 10,000 locks")
	}
	st := &lockState{env: s.env, key: k, rings: map[uint64]*ring{}, leaving: map[uint64]bool{}, wake: make(chan struct{}, 1)}
	st.change(fn)
	if !s.workers.Go(func() { s.serve(st) }) {
		return errClosing
	}
	s.locks[k] = st
	return nil
}

func (s *Service) serve(st *lockState) {
	st.run(s.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.locks[st.key] == st {
		delete(s.locks, st.key)
	}
}

// addWaiter returns the state whose mutex guards the waiter from then on.
func (s *Service) addWaiter(k Key, w *waiter) (added *lockState, err error) {
	err = s.withState(k, true, func(st *lockState) {
		if len(st.waiters) < maxEntries {
			st.waiters, added = append(st.waiters, w), st
		}
	})
	if err == nil && added == nil {
		err = errFull(k)
	}
	return added, err
}

func errHeld(k Key) error { return api.Errorf(api.ErrCondition, "the lock %q is held", k.name) }

func errFull(k Key) error {
	return api.Errorf(api.ErrUnavailable, "the lock %q has the limit of 1,000 waiters", k.name)
}

// abandon undoes a wait whose caller has gone, and the grant that it has not heard of.
func (s *Service) abandon(k Key, w *waiter) {
	_ = s.withState(k, true, func(st *lockState) { // or what it leaves behind expires
		st.reject(w, errClosing)
		if r := st.ringOf(w.lease.GetFence().GetToken()); r != nil {
			r.leave()
		}
	})
}

// Renew extends a lease.
func (s *Service) Renew(ctx context.Context, k Key, fence uint64) (*kithv1.Lease, error) {
	began := s.now()
	first, shared, foreign := fence, false, false
	s.withRing(k, fence, func(r *ring) {
		token, _, _ := r.node.Held()
		first, shared, foreign = token.First, true, !mayUse(ctx, r.owner)
	})
	if foreign {
		return nil, errLost(k, fence)
	}
	held := func(r *record) bool {
		return r.holds(first) && front(r.queue).GetToken() == shared && (shared || mayUse(ctx, front(r.queue).GetOwner()))
	}
	after, err := s.store.update(ctx, k, func(r *record) {
		if held(r) {
			r.beat(s.self)
		}
	})
	if err != nil {
		return nil, err
	}
	ttl := ttlOf(front(after.queue))
	if !held(after) || shared && !s.withRing(k, fence, func(r *ring) { r.node.Extend(began + ttl) }) {
		s.withRing(k, fence, func(r *ring) { r.node.Spend() })
		return nil, errLost(k, fence)
	}
	return k.lease(fence, ttl, ttl), nil
}

func errLost(k Key, fence uint64) error {
	return api.Errorf(api.ErrCondition, "the lock %q is no longer held under the fencing token %d", k.name, fence)
}

// mayUse reports whether the caller is a lease's owner, or a peer's operator. Fences are
// easy to guess. To anybody else, the lease looks lost.
func mayUse(ctx context.Context, owner string) bool {
	caller := access.CallerOf(ctx)
	return caller == nil || caller.Owner() == owner
}

// Release ends a lease.
func (s *Service) Release(ctx context.Context, k Key, fence uint64) error {
	shared := s.withRing(k, fence, func(r *ring) {
		if mayUse(ctx, r.owner) {
			r.leave()
		}
	})
	if shared {
		return nil
	}
	_, err := s.store.update(ctx, k, func(r *record) {
		if r.holds(fence) && !front(r.queue).GetToken() && mayUse(ctx, front(r.queue).GetOwner()) {
			r.remove(front(r.queue).GetId())
		}
	})
	return err
}

// withRing calls fn with the ring whose token is in use here under the fence, if any.
func (s *Service) withRing(k Key, fence uint64, fn func(*ring)) (found bool) {
	_ = s.withState(k, false, func(st *lockState) { // only creating can fail
		if r := st.ringOf(fence); r != nil {
			fn(r)
			found = true
		}
	})
	return found
}

func (k Key) lease(fence uint64, ttl, validFor time.Duration) *kithv1.Lease {
	return &kithv1.Lease{Fence: &kithv1.Fence{Lock: k.name, Group: k.group, Token: fence}, Ttl: durationpb.New(ttl), ValidFor: durationpb.New(validFor)}
}

func (s *Service) receive(_ peer.ID, msg *pb.Message) {
	k, err := NewKey(msg.Group, msg.Name)
	if err != nil {
		return
	}
	m := mutex.Message[peer.ID]{
		Kind: mutex.Kind(msg.Kind), Requester: peer.ID(msg.Requester), Asked: time.Duration(msg.AskedNanos),
		Lease: time.Duration(msg.LeaseNanos), Token: mutex.Token{First: msg.First, Next: msg.Next, End: msg.End},
	}
	known := false
	_ = s.withState(k, m.Kind == mutex.Handover, func(st *lockState) { // or the token expires
		if r := st.rings[msg.Entry]; r != nil {
			known = true
			r.receive(s.now(), m)
		} else if m.Kind == mutex.Handover { // nobody here wants it, so it goes back to the group
			st.leaving[msg.Entry] = true
		}
	})
	if !known && m.Kind == mutex.Request {
		s.transmit(m.Requester, k, msg.Entry, mutex.Message[peer.ID]{Kind: mutex.Forgotten, Asked: m.Asked})
	}
}
