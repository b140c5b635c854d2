package link

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
)

const (
	// handshakeTimeout is as long as libp2p gives a connection that it has accepted.
	handshakeTimeout = 15 * time.Second
	// catchUpTime lets a TCP dial go on that a pause of this process has held up.
	catchUpTime = 20 * time.Millisecond
)

// attemptRules say what the TCP dials of a peer mean for the whole dial.
type attemptRules struct {
	// refusalEnds ends it soon after the last of them is refused.
	refusalEnds bool
	// patient gives one that the other machine has accepted handshakeTimeout, and has QUIC wait
	// for it. Where many dial at once, handshakes that are doubled or repeated only slow each other.
	patient bool
}

// attempt follows the TCP dials that make up one dial of a peer. backoff.mu guards it.
type attempt struct {
	attemptRules
	open           int
	giveUp, expiry *time.Timer
	// handshake, if set, is closed when the one that QUIC waits for has failed.
	handshake chan struct{}
}

// beginAttempt returns a context that ends when the dial of id is to be given up.
func (b *backoff) beginAttempt(ctx context.Context, id peer.ID, rules attemptRules) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	a := &attempt{
		attemptRules: rules,
		giveUp:       time.AfterFunc(time.Hour, func() { cancel(ErrRefused) }),
		expiry:       time.AfterFunc(DialTimeout+relayDelay, func() { cancel(context.DeadlineExceeded) }),
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.attempts[id] = a
	return ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.attempts[id] == a {
			delete(b.attempts, id)
		}
		a.giveUp.Stop()
		a.expiry.Stop()
		cancel(nil)
	}
}

func (b *backoff) beginTCP(id peer.ID) (done func(refused bool)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a, start := b.attempts[id], time.Now()
	if a == nil || !a.refusalEnds {
		return func(bool) {}
	}
	a.open++
	a.giveUp.Stop()
	// A firewall may refuse TCP and pass UDP, so now and then QUIC gets longer.
	longer := b.peers[id] != nil && b.peers[id].failures%8 == 7
	return func(refused bool) {
		b.mu.Lock()
		defer b.mu.Unlock()
		a.open--
		if a.open == 0 && refused && b.attempts[id] == a {
			grace := 50*time.Millisecond + 4*time.Since(start)
			if longer {
				grace += time.Second
			}
			a.giveUp.Reset(grace)
		}
	}
}

// beginHandshake notes that the machine of id has accepted a TCP connection.
func (b *backoff) beginHandshake(id peer.ID) (failed func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.attempts[id]
	if a == nil || !a.patient || a.handshake != nil {
		return func() {}
	}
	a.handshake = make(chan struct{})
	a.expiry.Reset(handshakeTimeout)
	return func() { close(a.handshake) }
}

// awaitHandshake gives a handshake over TCP its head start, which is limited
// since a firewall may accept a connection and then pass nothing.
func (b *backoff) awaitHandshake(ctx context.Context, id peer.ID) error {
	failed, patient := b.handshakeOf(id)
	if failed == nil && patient && run.Sleep(ctx, catchUpTime) {
		failed, _ = b.handshakeOf(id)
	}
	if failed == nil {
		return nil
	}
	select {
	case <-failed:
	case <-time.After(DialTimeout):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (b *backoff) handshakeOf(id peer.ID) (failed <-chan struct{}, patient bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a := b.attempts[id]; a != nil {
		return a.handshake, a.patient
	}
	return nil, false
}
