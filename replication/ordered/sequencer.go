package ordered

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
)

const (
	// silentAfter is how long a sequencer may go without a commit while writes that were
	// meant for it come to another replica.
	silentAfter = 150 * time.Millisecond
	// A replica takes over from one that works only if its write quorum is nearer by a third
	// and by nearerBy, and no sooner than tenure after the last change.
	nearerBy = 5 * time.Millisecond
	tenure   = 10 * time.Second
)

// sequencer tells to which replica writes are passed, so that they share batches instead of
// conflicting. The head names it, and any write can name another. Two at once cost only time.
type sequencer struct {
	self    peer.ID
	replica *replica.Replica
	up      func(peer.ID) bool
	rtt     func(peer.ID) time.Duration

	mu sync.Mutex
	// named is what the head says, since when, and written when the head last changed.
	named          peer.ID
	distance       time.Duration
	since, written time.Time
	// own is the round trip to this replica's nearest write quorum, as of measured.
	own      time.Duration
	measured time.Time
}

func (s *sequencer) see(head *objectpb.LogHead) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written, s.distance = time.Now(), time.Duration(head.DistanceMicros)*time.Microsecond
	if named := peer.ID(head.Sequencer); named != s.named {
		s.named, s.since = named, s.written
	}
}

// choose returns the replica that should take a write.
func (s *sequencer) choose() peer.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.chosen()
}

func (s *sequencer) chosen() peer.ID {
	members := replica.Members(s.replica.Status().Config)
	switch {
	case s.named == "" || s.named == s.self:
	case !slices.Contains(members, s.named) || !s.up(s.named):
		if first := slices.IndexFunc(members, s.up); first >= 0 {
			return members[first]
		}
	case time.Since(s.since) < tenure || s.ownDistance() > min(s.distance*2/3, s.distance-nearerBy):
		return s.named
	}
	return s.self
}

// claim returns what a write that has come to this replica does to the head.
func (s *sequencer) claim() func(*objectpb.LogHead) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.chosen() != s.self && time.Since(s.written) < silentAfter {
		return func(*objectpb.LogHead) {} // only the writer cannot reach the sequencer
	}
	before, distance := s.named, s.ownDistance()
	return func(head *objectpb.LogHead) {
		if peer.ID(head.Sequencer) == before { // or another has just taken over
			head.Sequencer, head.DistanceMicros = []byte(s.self), distance.Microseconds()
		}
	}
}

func (s *sequencer) ownDistance() time.Duration {
	if time.Since(s.measured) < time.Second {
		return s.own
	}
	config := s.replica.Status().Config
	members := replica.Members(config)
	seats, rtts := make([]int, len(members)), make([]time.Duration, len(members))
	for i, id := range members {
		seats[i] = i
		if id != s.self {
			rtts[i] = time.Hour
			if s.up(id) {
				rtts[i] = cmp.Or(s.rtt(id), time.Hour)
			}
		}
	}
	slices.SortFunc(seats, func(a, b int) int { return cmp.Compare(rtts[a], rtts[b]) })
	var nearest quorum.Set
	for _, seat := range seats {
		nearest, s.own = nearest.With(seat), rtts[seat]
		if commit.Quorums(config.Current).IsWrite(nearest) {
			break
		}
	}
	s.measured = time.Now()
	return s.own
}
