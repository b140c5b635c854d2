package rpc

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

const channelPrefix = "/kith/1/"

// ChannelConfig sets a channel's bounds and callbacks.
type ChannelConfig struct {
	// MaxMessage bounds one message in either direction. The default is 1 MiB.
	MaxMessage int
	// QueueBytes bounds what waits to be written to one peer. The default is 1 MiB.
	QueueBytes int
	// Unordered lets small messages overtake a LargeMessage, which then has a queue of its
	// own and is paced. Receive may be called for two messages of one peer at once.
	Unordered bool
	// Receive owns msg. It runs on the goroutine that reads from that peer,
	// and may block briefly to slow the sender.
	Receive func(from peer.ID, msg []byte)
	// Lost, if set, is called when a dial has failed or a stream has broken:
	// messages to or from that peer may have been dropped.
	Lost func(peer.ID)
	// KeepOpen, if set, reports whether the stream to a peer stays open however idle it is.
	// That keeps the connection open too.
	KeepOpen func(peer.ID) bool
}

// Channel carries messages to and from the channel of the same name on other
// members: in order, at most once, and with no acknowledgement. It costs no
// goroutine and no stream for a peer to which it has sent nothing for idleTimeout.
type Channel struct {
	endpoint *Endpoint
	protocol protocol.ID
	cfg      ChannelConfig
	// broken, if set, is told of a failed outbox, or of nil for an inbound stream.
	broken func(peer.ID, *outbox)
	// manySenders says that messages come one by one from many goroutines.
	manySenders bool

	sending, receiving transfers

	mu       sync.RWMutex
	outboxes map[lane]*outbox
}

// lane is one of a channel's two queues to a peer.
type lane struct {
	to   peer.ID
	bulk bool
}

func (c *Channel) laneFor(to peer.ID, msg []byte) lane {
	return lane{to, c.cfg.Unordered && len(msg) >= LargeMessage && to != c.endpoint.host.ID()}
}

// Channel registers a channel. Each name may be registered once.
func (e *Endpoint) Channel(name string, cfg ChannelConfig) *Channel {
	c := e.newChannel("channel/"+name, cfg)
	e.Handle(c.protocol, c.serve)
	return c
}

func (e *Endpoint) newChannel(name string, cfg ChannelConfig) *Channel {
	cfg.MaxMessage, cfg.QueueBytes = cmp.Or(cfg.MaxMessage, 1<<20), cmp.Or(cfg.QueueBytes, 1<<20)
	return &Channel{endpoint: e, protocol: protocol.ID(channelPrefix + name), cfg: cfg, outboxes: map[lane]*outbox{}}
}

// Send queues a copy of msg, dialling if need be, and never blocks. It returns
// false if the queue is full or msg is past MaxMessage. Any other message fits
// an empty queue.
func (c *Channel) Send(to peer.ID, msg []byte) bool {
	return len(msg) <= c.cfg.MaxMessage && c.sendIn(c.laneFor(to, msg), msg)
}

func (c *Channel) sendIn(l lane, msg []byte) bool {
	for {
		o := c.outbox(l)
		if o == nil {
			return false
		}
		if _, err := o.push(msg); !errors.Is(err, errOutboxGone) {
			return err == nil
		}
	}
}

// outbox returns a lane's queue, or nil if the network is closed.
func (c *Channel) outbox(l lane) *outbox {
	c.mu.RLock()
	o := c.outboxes[l]
	c.mu.RUnlock()
	if o != nil {
		return o
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if o = c.outboxes[l]; o == nil {
		o = newOutbox(c, l)
		if !c.endpoint.workers.Go(o.run) {
			return nil
		}
		c.outboxes[l] = o
	}
	return o
}

func (c *Channel) lost(id peer.ID, o *outbox) {
	if c.broken != nil {
		c.broken(id, o)
	}
	if c.cfg.Lost != nil && c.endpoint.ctx.Err() == nil {
		c.cfg.Lost(id)
	}
}

func (c *Channel) serve(s network.Stream) error {
	from := s.Conn().RemotePeer()
	err := c.readFrames(from, bufio.NewReaderSize(s, 16<<10))
	if err != nil {
		c.lost(from, nil)
	}
	return err
}

// A frame is a message behind its length as a varint.
func appendFrame(buf, msg []byte) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(msg))), msg...)
}

type frameReader interface {
	io.Reader
	io.ByteReader
}

// readFrames delivers messages until r ends. An end between frames is no error.
func (c *Channel) readFrames(from peer.ID, r frameReader) error {
	for {
		size, err := binary.ReadUvarint(r)
		if err == io.EOF { //nolint:errorlint // a reset may wrap EOF, and is not a clean end
			return nil
		}
		if err != nil {
			return err
		}
		if size > uint64(c.cfg.MaxMessage) {
			return fmt.Errorf("a message of %d bytes is past the limit of %d", size, c.cfg.MaxMessage)
		}
		msg := make([]byte, size)
		if size >= LargeMessage {
			err = c.receiving.readFull(from, r, msg)
		} else {
			_, err = io.ReadFull(r, msg)
		}
		if err != nil {
			return fmt.Errorf("a message was cut short: %w", err)
		}
		if c.cfg.Receive != nil {
			c.cfg.Receive(from, msg)
		}
	}
}
