package topics

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// silence is how long a parent or child may go unheard. The root hears from the
	// quorum every two seconds, and that pulse passes down the tree.
	silence = 5 * time.Second
	// maxLag is how long a relay may be behind before it sends its children away.
	maxLag = 2 * time.Second
)

var errNoRelay = api.Errorf(api.ErrUnavailable, "the peer is not relaying this group's topics")

// relay is this peer's node in a group's multicast tree. Children and local
// subscribers pull from its window at their own pace, so none can hold it up.
type relay struct {
	s     *Service
	log   log
	ctx   context.Context
	leave context.CancelCauseFunc

	window
	head        uint64    // the latest position that it knows to exist
	behindSince time.Time // zero while the window reaches the head
	path        []peer.ID // from the root to this peer; nil between parents
	pulse       uint64
	heard       time.Time
	changed     chan struct{} // closed and replaced at each pulse

	subscribers int
	children    map[peer.ID]time.Time // when each was last heard
	members     []peer.ID             // those that joined here, by seniority
}

// withRelay calls use, under s.mu, with the log's relay. If there is none it
// starts one at head.
func (s *Service) withRelay(l log, head uint64, use func(*relay)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return errClosing
	}
	if err := l.checkCurrent(); err != nil {
		return err
	}
	if old := s.relays[l.group]; old != nil && old.log.incarnation != l.incarnation {
		old.end(l.errRestored())
	}
	r := s.relays[l.group]
	if r == nil {
		r = &relay{
			s: s, log: l, window: window{position: head}, head: head, pulse: rand.Uint64(),
			heard: time.Now(), changed: make(chan struct{}), children: map[peer.ID]time.Time{},
		}
		r.ctx, r.leave = context.WithCancelCause(s.ctx)
		s.relays[l.group] = r
		s.running.Go(r.run)
	}
	use(r)
	return nil
}

// end needs s.mu. Subscribers fail with cause, and children find other parents.
func (r *relay) end(cause error) {
	if r.s.relays[r.log.group] == r {
		delete(r.s.relays, r.log.group)
	}
	r.leave(cause)
}

// endIfUnused needs s.mu. Only the root serves others without subscribers of its own.
func (r *relay) endIfUnused() {
	maps.DeleteFunc(r.children, func(_ peer.ID, heard time.Time) bool { return time.Since(heard) > 2*silence })
	if r.subscribers == 0 && (len(r.children) == 0 || len(r.path) > 1) {
		r.end(errNoRelay)
	}
}

// advance takes news from upstream, and wakes those who wait for it.
func (r *relay) advance(entries []*pb.Entry, head uint64) (position uint64) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	r.extend(entries)
	if r.head = max(r.head, head, r.position); r.position == r.head {
		r.behindSince = time.Time{}
	} else if r.behindSince.IsZero() {
		r.behindSince = time.Now()
	}
	close(r.changed)
	r.pulse, r.heard, r.changed = r.pulse+1, time.Now(), make(chan struct{})
	r.endIfUnused()
	return r.position
}

// serving needs s.mu. It returns the group's relay if that can feed a child.
func (s *Service) serving(group string) (*relay, error) {
	r := s.relays[group]
	if r == nil || len(r.path) > 1 && !r.behindSince.IsZero() && time.Since(r.behindSince) > maxLag {
		return nil, errNoRelay
	}
	return r, nil
}

func (s *Service) onJoin(ctx context.Context, group string, from peer.ID) (*pb.Response, error) {
	l, head, err := s.open(ctx, group)
	if err != nil {
		return nil, err
	}
	res := &pb.Response{}
	return res, s.withRelay(l, head, func(r *relay) {
		r.members = slices.DeleteFunc(r.members, func(id peer.ID) bool {
			m, known := s.cfg.Monitor.Member(id)
			return known && m.State >= monitor.Dead
		})
		if !slices.Contains(r.members, from) {
			r.members = append(r.members, from)
		}
		if len(r.children) == 0 { // keeps the relay until its first pull
			r.children[from] = time.Now()
		}
		res.Members = wire.Bytes(append([]peer.ID{s.self}, r.members...))
	})
}

func (s *Service) onLeave(group string, from peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.relays[group]; r != nil {
		r.members = slices.DeleteFunc(r.members, func(id peer.ID) bool { return id == from })
	}
}

func (s *Service) onProbe(group string, from peer.ID) (*pb.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.serving(group)
	if err != nil {
		return nil, err
	}
	res := &pb.Response{Path: wire.Bytes(r.path)}
	for id, heard := range r.children {
		if id != from && time.Since(heard) < silence {
			res.Children++
		}
	}
	return res, nil
}

func (s *Service) onPull(ctx context.Context, group string, from peer.ID, pull *pb.Pull) (*pb.Response, error) {
	for {
		res, r, changed, err := s.tryPull(group, from, pull)
		if res != nil || err != nil {
			return res, err
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
			return nil, errNoRelay
		case <-ctx.Done():
			return nil, errNoRelay
		}
	}
}

// tryPull returns an answer, or else what to wait for.
func (s *Service) tryPull(group string, from peer.ID, pull *pb.Pull) (*pb.Response, *relay, chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.serving(group)
	if err != nil || r.log.incarnation != pull.GetIncarnation() {
		return nil, nil, nil, errNoRelay
	}
	r.children[from] = time.Now()
	if r.path == nil || pull.GetAfter() >= r.position && (pull.GetPulse() == r.pulse || time.Since(r.heard) > silence) {
		return nil, r, r.changed, nil
	}
	return &pb.Response{Entries: r.after(pull.GetAfter()), Head: r.position, Pulse: r.pulse, Path: wire.Bytes(r.path)}, nil, nil, nil
}
