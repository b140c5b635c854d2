package link

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// holdOff is how long a failed dial answers for the next ones.
	holdOff = 200 * time.Millisecond
	// The DHT is searched for a member that has not answered for lookupAfter, by when
	// gossip has told of most moves and deaths, and again after lookupPause at the earliest.
	lookupAfter, lookupPause = 3 * time.Second, 15 * time.Second
)

// dialState is the history of dialling one peer since it was last connected.
type dialState struct {
	flight   chan struct{} // closed when the dial under way ends; nil if there is none
	began    time.Time     // of that dial
	err      error
	helloErr error // why a hello failed during the dial under way
	failures int
	since    time.Time // of the first failure
	failed   time.Time // of the last
	due      time.Time // of the next dial that nobody asked for
	lookedUp time.Time
}

// backoff replaces libp2p's, which shuns a peer for minutes after it is back.
type backoff struct {
	mu       sync.Mutex
	peers    map[peer.ID]*dialState
	attempts map[peer.ID]*attempt
}

func newBackoff() *backoff {
	return &backoff{peers: map[peer.ID]*dialState{}, attempts: map[peer.ID]*attempt{}}
}

// RedialPause is the wait before a member is dialled again unasked. It stays
// short for a while, so that a healed partition closes within seconds.
func RedialPause(failures int, down time.Duration) time.Duration {
	if down > 15*time.Minute {
		return 30 * time.Second
	}
	return min(125*time.Millisecond<<min(failures, 6), 4*time.Second)
}

func (b *backoff) state(id peer.ID) dialState {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.peers[id]; s != nil {
		return *s
	}
	return dialState{}
}

func (b *backoff) hasten(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.peers[id]; s != nil {
		s.failures, s.failed, s.due = 0, time.Time{}, time.Time{}
	}
}

func (b *backoff) forget(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.peers[id]; s != nil && s.flight != nil {
		close(s.flight)
		s.flight = nil
	}
	delete(b.peers, id)
}

func (b *backoff) noteHello(id peer.ID, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.peers[id]; s != nil {
		s.helloErr = err
	}
}

// begin returns the dial to wait for, and its state if the caller is to make it.
func (b *backoff) begin(id peer.ID) (flight chan struct{}, mine *dialState, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.peers[id]
	if s == nil {
		s = new(dialState)
		b.peers[id] = s
	}
	switch {
	case s.flight != nil:
		return s.flight, nil, nil
	case time.Since(s.failed) < holdOff:
		return nil, nil, s.err
	}
	s.flight, s.began, s.helloErr = make(chan struct{}), time.Now(), nil
	return s.flight, s, nil
}

// end records the result of a dial, and reports whether to search the DHT.
func (b *backoff) end(s *dialState, err error) (search bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.flight == nil {
		return false
	}
	close(s.flight)
	s.flight, s.err = nil, err
	if err == nil {
		return false
	}
	now := time.Now()
	if s.since.IsZero() {
		s.since = now
	}
	s.failures++
	pause := RedialPause(s.failures, now.Sub(s.since))
	s.failed, s.due = now, now.Add(pause*3/4+rand.N(pause/2))
	if now.Sub(s.since) < lookupAfter || now.Sub(s.lookedUp) < max(lookupPause, now.Sub(s.since)/2) {
		return false
	}
	s.lookedUp = now
	return true
}
