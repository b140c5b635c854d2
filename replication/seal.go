package replication

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	pb "example.com/kith/replication/replica/replicapb"
)

// sealFor is the longest that a deletion or a restore holds up a group's writes,
// should its peer die halfway.
const sealFor = 30 * time.Second

// seal keeps a replica from coordinating users' writes between the check that its
// group is empty and the group's end.
type seal struct {
	mu      sync.Mutex
	until   time.Time
	writing int
}

// enter reports whether a write may begin. If so, leave must follow.
func (s *seal) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.until.IsZero() && time.Now().Before(s.until) {
		return false
	}
	s.writing++
	return true
}

func (s *seal) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing--
}

// set refuses writes for a time, and waits for those that have begun.
func (s *seal) set(ctx context.Context, d time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.until = time.Now().Add(min(d, sealFor)); d > 0 && s.writing > 0; {
		s.mu.Unlock()
		inTime := run.Sleep(ctx, time.Millisecond)
		if s.mu.Lock(); !inTime {
			return busy
		}
	}
	return nil
}

// sealGroup seals the replicas that answer, until lift is called. Writers wait
// meanwhile, and then find the group gone, replaced, or as it was.
func (s *Service) sealGroup(ctx context.Context, group string) (lift func()) {
	members := slices.DeleteFunc(membersOf(s.routes.config(group)), func(id peer.ID) bool { return !s.alive(id) })
	tell := func(ctx context.Context, d time.Duration) {
		ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
		defer cancel()
		router{s}.Parallel(len(members), func(i int) {
			_, _ = s.call(ctx, members[i], group, &pb.Request{Body: &pb.Request_Seal{Seal: &pb.Seal{Micros: d.Microseconds()}}})
		})
	}
	tell(ctx, sealFor)
	return func() { tell(s.ctx, 0) }
}
