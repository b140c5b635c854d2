package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multistream"

	"example.com/kith/internal/run"
)

const (
	openTimeout = 10 * time.Second
	// A stream is broken if it does not take writeChunk within stallTimeout.
	writeChunk   = 128 << 10
	stallTimeout = 30 * time.Second
	// maxIdleBuffer is the largest buffer that an outbox keeps for reuse.
	maxIdleBuffer = 256 << 10
)

var (
	errOutboxFull  = errors.New("the queue to that peer is full")
	errOutboxGone  = errors.New("the stream has ended")
	errBetterRoute = errors.New("there is a better connection")
)

// outbox is one channel's queue to one peer. Senders append frames to a
// buffer, and its goroutine writes all that has gathered in one call. It
// lives until its stream breaks; the next message then starts a new one.
type outbox struct {
	channel *Channel
	to      peer.ID
	wake    chan struct{}
	spare   []byte // belongs to the goroutine

	mu     sync.Mutex
	queue  []byte
	pushed uint64        // messages so far
	taken  uint64        // of those, how many may have left this peer
	room   chan struct{} // closed when the queue empties; nil if nobody waits
	err    error         // why it ended
}

func newOutbox(c *Channel, to peer.ID) *outbox {
	return &outbox{channel: c, to: to, wake: make(chan struct{}, 1)}
}

// push queues msg and returns its number.
func (o *outbox) push(msg []byte) (uint64, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.err != nil:
		return 0, errOutboxGone
	case len(o.queue) == 0:
		o.wakeWriter()
	case len(o.queue)+len(msg) > o.channel.cfg.QueueBytes:
		return 0, errOutboxFull
	}
	o.queue = appendFrame(o.queue, msg)
	o.pushed++
	return o.pushed, nil
}

// awaitRoom waits until a push is worth trying again.
func (o *outbox) awaitRoom(ctx context.Context) error {
	o.mu.Lock()
	if len(o.queue) == 0 {
		o.mu.Unlock()
		return nil
	}
	if o.room == nil {
		o.room = make(chan struct{})
	}
	room := o.room
	o.mu.Unlock()
	select {
	case <-room:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// status reports whether message number may have left, and why the outbox ended, if it has.
func (o *outbox) status(number uint64) (left bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return number <= o.taken, o.err
}

// take returns the queued frames, which are valid until the next call.
func (o *outbox) take() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.queue
	o.taken = o.pushed
	o.replaceQueue(o.spare[:0])
	o.spare = batch
	if cap(batch) > maxIdleBuffer {
		o.spare = nil
	}
	return batch
}

func (o *outbox) replaceQueue(empty []byte) {
	o.queue = empty
	if o.room != nil {
		close(o.room)
		o.room = nil
	}
}

func (o *outbox) run() {
	c, err := o.channel, errBetterRoute
	if o.to == c.endpoint.host.ID() {
		err = o.loopBack()
	}
	for errors.Is(err, errBetterRoute) {
		err = o.stream()
	}
	c.mu.Lock()
	delete(c.outboxes, o.to)
	c.mu.Unlock()
	o.mu.Lock()
	o.err = err
	o.replaceQueue(nil)
	o.mu.Unlock()
	c.lost(o.to, o)
}

func (o *outbox) loopBack() error {
	c := o.channel
	for {
		select {
		case <-o.wake:
			if err := readFrames(bytes.NewReader(o.take()), c.cfg.MaxMessage, func(msg []byte) { c.receive(o.to, msg) }); err != nil {
				return err
			}
		case <-c.endpoint.ctx.Done():
			return ErrClosed
		}
	}
}

// stream writes to one stream for as long as that works and is the best way.
func (o *outbox) stream() error {
	conn, superseded, err := o.channel.endpoint.conns.Conn(o.channel.endpoint.ctx, o.to)
	if err != nil {
		return err
	}
	s, err := o.open(conn)
	if err != nil {
		return err
	}
	defer s.Reset() //nolint:errcheck // the stream is finished either way
	// The other side never writes, so a read ends exactly when the stream does.
	ended := make(chan error, 1)
	if !o.channel.endpoint.workers.Go(func() {
		_, err := s.Read(make([]byte, 1))
		ended <- err
	}) {
		return ErrClosed
	}
	for {
		select {
		case <-o.wake:
			if o.channel.manySenders {
				runtime.Gosched() // so that those who are runnable share this write
			}
		case <-superseded:
			return o.drain(s, ended)
		case err := <-ended:
			return errors.Join(errOutboxGone, err)
		}
		if conn.IsClosed() {
			return errOutboxGone
		}
		if err := writeAll(s, o.take()); err != nil {
			return err
		}
	}
}

func (o *outbox) open(conn network.Conn) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(o.channel.endpoint.ctx, openTimeout)
	defer cancel()
	s, err := openStream(ctx, conn, o.channel.protocol)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	if err := multistream.SelectProtoOrFail(o.channel.protocol, s); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return s, nil
}

// drain waits until the other side has read all of s, so that moving to
// another connection neither loses nor reorders a message.
func (o *outbox) drain(s network.Stream, ended <-chan error) error {
	if err := errors.Join(s.SetDeadline(time.Now().Add(stallTimeout)), s.CloseWrite()); err != nil {
		return err
	}
	if err := <-ended; !errors.Is(err, io.EOF) {
		return errors.Join(errOutboxGone, err)
	}
	o.wakeWriter()
	return errBetterRoute
}

// wakeWriter makes the goroutine look at its queue and its route.
func (o *outbox) wakeWriter() { run.Wake(o.wake) }

func writeAll(s network.Stream, batch []byte) error {
	for chunk := range slices.Chunk(batch, writeChunk) {
		if err := s.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
			return err
		}
		if _, err := s.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
