package overlay

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
)

const (
	// holdOff is how long a failed dial answers for the next ones.
	holdOff = 200 * time.Millisecond
	// lookupPause spaces the DHT searches for one member.
	lookupPause = 15 * time.Second
)

// dialState is the history of dialling one peer since it was last connected.
type dialState struct {
	flight   chan struct{} // closed when the dial under way ends; nil if there is none
	err      error
	failures int
	since    time.Time // of the first failure
	failed   time.Time // of the last
	due      time.Time // of the next dial that nobody asked for
	lookedUp time.Time
}

// dials replaces libp2p's backoff, which shuns a peer for minutes after it is back.
type dials struct {
	wake chan struct{}

	mu       sync.Mutex
	peers    map[peer.ID]*dialState
	attempts map[peer.ID]*attempt
}

func newDials() *dials {
	return &dials{wake: make(chan struct{}, 1), peers: map[peer.ID]*dialState{}, attempts: map[peer.ID]*attempt{}}
}

// redialPause is the wait before a member is dialled again unasked. It stays
// short for a while, so that a healed partition closes within seconds.
func redialPause(failures int, down time.Duration) time.Duration {
	if down > 15*time.Minute {
		return 30 * time.Second
	}
	return min(125*time.Millisecond<<min(failures, 6), 4*time.Second)
}

func (d *dials) poke() { run.Wake(d.wake) }

func (d *dials) state(id peer.ID) dialState {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.peers[id]; s != nil {
		return *s
	}
	return dialState{}
}

// hasten lets id be dialled at once, as there is news of it.
func (d *dials) hasten(id peer.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.peers[id]; s != nil {
		s.failures, s.failed, s.due = 0, time.Time{}, time.Time{}
	}
}

// forget wipes id's history, and releases those who wait for a dial: a
// connection may have come from the other side.
func (d *dials) forget(id peer.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.peers[id]; s != nil && s.flight != nil {
		close(s.flight)
		s.flight = nil
	}
	delete(d.peers, id)
}

// begin returns the dial to wait for, and its state if the caller is to make it.
func (d *dials) begin(id peer.ID) (flight chan struct{}, mine *dialState, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.peers[id]
	if s == nil {
		s = new(dialState)
		d.peers[id] = s
	}
	switch {
	case s.flight != nil:
		return s.flight, nil, nil
	case time.Since(s.failed) < holdOff:
		return nil, nil, s.err
	}
	s.flight = make(chan struct{})
	return s.flight, s, nil
}

// end records the result of a dial, and reports whether to search the DHT.
func (d *dials) end(s *dialState, err error) (search bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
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
	pause := redialPause(s.failures, now.Sub(s.since))
	s.failed, s.due = now, now.Add(pause*3/4+rand.N(pause/2))
	if now.Sub(s.lookedUp) < max(lookupPause, now.Sub(s.since)/2) {
		return false
	}
	s.lookedUp = now
	return true
}
