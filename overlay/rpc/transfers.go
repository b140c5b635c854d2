package rpc

import (
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// LargeMessage is the size from which a message is bulk traffic. Where order does
	// not matter, it is paced on a stream of its own, and smaller ones overtake it.
	LargeMessage = 32 << 10
	// progressTimeout is how long a transfer may stand still and yet count as under way.
	progressTimeout = 3 * time.Second
)

// transfers knows with whom large messages are under way, in one direction.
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
	if open := t.byPeer[id].open + begun; open > 0 {
		t.byPeer[id] = transfer{open, time.Now()}
	} else {
		delete(t.byPeer, id)
	}
}

func (t *transfers) underWay(id peer.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, ok := t.byPeer[id]
	return ok && time.Since(state.moved) < progressTimeout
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

// Sending reports whether a large message is on its way to a peer, and moving.
// Whoever waits for the answer to one should wait on, and not send it again.
func (c *Channel) Sending(to peer.ID) bool { return c.sending.underWay(to) }

// Receiving reports whether a large message is on its way from a peer, and moving.
func (c *Channel) Receiving(from peer.ID) bool { return c.receiving.underWay(from) }

// Sending is Channel.Sending, for requests and replies.
func (s *Service) Sending(to peer.ID) bool { return s.channel.Sending(to) }

// Receiving is Channel.Receiving, for requests and replies.
func (s *Service) Receiving(from peer.ID) bool { return s.channel.Receiving(from) }
