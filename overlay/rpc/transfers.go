package rpc

import (
	"io"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// LargeMessage is the size from which a message is bulk traffic. Where order does
	// not matter, it is paced on a stream of its own, and smaller ones overtake it.
	LargeMessage = 32 << 10
	// A transfer that has stood still for less than pauseAllowed, as after a lost packet, counts as moving.
	pauseAllowed = 2 * time.Second
	// transferMemory is how long the end of a transfer is remembered.
	transferMemory = time.Minute
)

// Sent returns when a large message last moved toward a peer, which is now while one is
// under way. The wait for its answer should run from then, and it should not be sent again
// before. The time is zero if there has been none lately.
func (c *Channel) Sent(to peer.ID) time.Time { return c.sending.moved(to) }

// Received is Sent for the large messages from a peer, of which one may be an awaited answer.
func (c *Channel) Received(from peer.ID) time.Time { return c.receiving.moved(from) }

// Sent is Channel.Sent, for requests and replies.
func (s *Service) Sent(to peer.ID) time.Time { return s.channel.Sent(to) }

// Received is Channel.Received, for requests and replies.
func (s *Service) Received(from peer.ID) time.Time { return s.channel.Received(from) }

// transfers follows a channel's large messages in one direction.
type transfers struct {
	mu     sync.Mutex
	byPeer map[peer.ID]transfer
}

type transfer struct {
	open  int
	moved time.Time
}

// note says that bytes have moved, and that so many transfers have begun or, if negative, ended.
func (t *transfers) note(id peer.ID, begun int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byPeer == nil {
		t.byPeer = map[peer.ID]transfer{}
	}
	before, known := t.byPeer[id]
	if !known {
		maps.DeleteFunc(t.byPeer, func(_ peer.ID, old transfer) bool { return old.open == 0 && time.Since(old.moved) > transferMemory })
	}
	t.byPeer[id] = transfer{before.open + begun, time.Now()}
}

func (t *transfers) moved(id peer.ID) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.byPeer[id]
	if state.open > 0 {
		return state.moved.Add(min(time.Since(state.moved), pauseAllowed))
	}
	return state.moved
}

// readFull is io.ReadFull for a transfer.
func (t *transfers) readFull(from peer.ID, r io.Reader, msg []byte) error {
	t.note(from, 1)
	defer t.note(from, -1)
	for len(msg) > 0 {
		n, err := io.ReadAtLeast(r, msg, 1)
		if err != nil {
			return err
		}
		msg = msg[n:]
		t.note(from, 0)
	}
	return nil
}
