package routing

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"

	pb "example.com/kith/replication/replica/replicapb"
)

const (
	surveyEvery = 10 * time.Second
	maxSurveyed = 1024
)

// distance returns the round trip to a peer, or 0 if it is not known.
func (rt *Router) distance(id peer.ID) time.Duration {
	if id == rt.Peers.Self {
		return time.Microsecond
	}
	if rtt := rt.surveys.rtt(id); rtt != 0 {
		return rtt
	}
	return rt.Peers.RTT(id)
}

// survey connects to a member and measures its distance, in the background. Gossip's
// figures are slow to change, and in a large network it has them for few peers.
func (rt *Router) survey(group string, id peer.ID) {
	if !rt.surveys.begin(id, time.Now()) {
		return
	}
	rt.Background(func(ctx context.Context) {
		var rtt time.Duration
		for range 3 { // the first also opens the connection and its streams
			sent := time.Now()
			if _, err := rt.Caller.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{}}}); err != nil {
				return
			}
			took := time.Since(sent)
			rtt = min(cmp.Or(rtt, took), took)
		}
		rt.surveys.note(id, rtt)
	})
}

// surveys remembers the latest survey of each peer. The zero value is ready for use.
type surveys struct {
	mu     sync.Mutex
	latest *simplelru.LRU[peer.ID, surveyed]
}

type surveyed struct {
	began time.Time
	rtt   time.Duration
}

func (s *surveys) get(id peer.ID) surveyed {
	if s.latest == nil {
		s.latest, _ = simplelru.NewLRU[peer.ID, surveyed](maxSurveyed, nil) // only a size below 1 fails
	}
	last, _ := s.latest.Get(id)
	return last
}

// begin reports whether a survey is due, and if so takes it as begun.
func (s *surveys) begin(id peer.ID, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.get(id)
	if now.Sub(last.began) < surveyEvery {
		return false
	}
	s.latest.Add(id, surveyed{now, last.rtt})
	return true
}

func (s *surveys) note(id peer.ID, rtt time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.get(id)
	s.latest.Add(id, surveyed{last.began, rtt})
}

func (s *surveys) rtt(id peer.ID) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(id).rtt
}
