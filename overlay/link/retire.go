package link

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// On returns the link that c is, or nil.
func (t *Table) On(c network.Conn) *Link {
	for _, l := range t.To(c.RemotePeer()) {
		if l.Conn == c {
			return l
		}
	}
	return nil
}

// use returns the best link to a member, or nil, for a caller that is about to
// open a stream. It waits while the link is held.
func (t *Table) use(ctx context.Context, id peer.ID) (*Link, error) {
	for {
		l, ok := t.Get(id)
		if !ok {
			return nil, nil //nolint:nilnil // having no link is no error
		}
		t.mu.Lock()
		held := l.held
		l.used = time.Now()
		t.mu.Unlock()
		if held == nil && l.Conn.IsClosed() {
			continue // it was held, closed and released since Get
		}
		if held == nil {
			return l, nil
		}
		select {
		case <-held:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Hold keeps new users off a link until release is called, so that it can be closed with
// nothing lost. It returns nil if the link is held already, or was handed out within unused.
func (t *Table) Hold(l *Link, unused time.Duration) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.held != nil || time.Since(l.used) < unused {
		return nil
	}
	l.held = make(chan struct{})
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(l.held)
		l.held = nil
	})
}

// GiveUp moves the traffic of a direct link to another direct one to the same
// process, and reports whether there is one.
func (t *Table) GiveUp(l *Link) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.members[l.Peer()]
	replaces := func(other *Link) bool {
		return other != l && other.Run == l.Run && !other.surplus && !other.Relayed() && !other.Conn.IsClosed()
	}
	if l.Relayed() || !slices.ContainsFunc(all, replaces) {
		return false
	}
	l.surplus = true
	t.rank(l.Peer(), slices.Clone(all))
	return true
}
