package rpc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multistream"

	"example.com/kith/internal/run"
)

const (
	openTimeout = 10 * time.Second
	// A stream ends once it has been idle for between one and two idleTimeout.
	idleTimeout = 5 * time.Second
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
	errIdle        = errors.New("the stream was idle")
)

// outbox is one channel's queue to one peer. Senders append frames to a
// buffer, and its goroutine writes all that has gathered in one call. It
// lives until its stream breaks or is idle; the next message then starts a new one.
type outbox struct {
	lane
	channel *Channel
	wake    chan struct{}
	spare   []byte // belongs to the goroutine

	mu     sync.Mutex
	queue  []byte
	pushed uint64        // messages so far
	taken  uint64        // of those, how many may have left this peer
	room   chan struct{} // closed when the queue empties; nil if nobody waits
	err    error         // why it ended
}

func newOutbox(c *Channel, l lane) *outbox {
	return &outbox{lane: l, channel: c, wake: make(chan struct{}, 1)}
}

// push queues msg and returns its number.
func (o *outbox) push(msg []byte) (uint64, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.err != nil:
		return 0, errOutboxGone
	case len(o.queue) == 0:
		o.countTransfer(1)
		o.wakeWriter()
	case len(o.queue)+len(msg) > o.channel.cfg.QueueBytes:
		return 0, errOutboxFull
	}
	o.queue = appendFrame(o.queue, msg)
	o.pushed++
	return o.pushed, nil
}

// countTransfer counts a bulk lane's batch, from its first message until it is written or dropped.
func (o *outbox) countTransfer(change int) {
	if o.bulk {
		o.channel.sending.note(o.to, change)
	}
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
	for {
		var err error
		if o.to == o.channel.endpoint.host.ID() {
			err = o.loopBack()
		} else {
			err = o.stream()
		}
		switch {
		case errors.Is(err, errBetterRoute):
		case errors.Is(err, errIdle):
			if ended := o.end(errIdle); ended {
				return
			}
		default:
			o.end(err)
			o.channel.lost(o.to, o)
			return
		}
	}
}

// end drops the outbox. For errIdle it does so only if no message has come meanwhile.
func (o *outbox) end(why error) (ended bool) {
	c := o.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) > 0 {
		if errors.Is(why, errIdle) {
			return false
		}
		o.countTransfer(-1)
	}
	delete(c.outboxes, o.lane)
	o.err = why
	o.replaceQueue(nil)
	return true
}

func (o *outbox) loopBack() error {
	for {
		select {
		case <-o.wake:
			if err := o.channel.readFrames(o.to, bytes.NewReader(o.take())); err != nil {
				return err
			}
		case <-o.channel.endpoint.ctx.Done():
			return ErrClosed
		}
	}
}

// stream writes to one stream for as long as that works, is the best way, and is needed.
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
	look := time.NewTicker(idleTimeout)
	defer look.Stop()
	for used := true; ; {
		select {
		case <-o.wake:
			if o.channel.manySenders {
				runtime.Gosched() // so that those who are runnable share this write
			}
		case <-look.C:
			if keep := o.channel.cfg.KeepOpen; !used && (keep == nil || !keep(o.to)) {
				return cmp.Or(o.drain(s, ended), errIdle)
			}
			used = false
			continue
		case <-superseded:
			return cmp.Or(o.drain(s, ended), errBetterRoute)
		case err := <-ended:
			return errors.Join(errOutboxGone, err)
		}
		if conn.IsClosed() {
			return errOutboxGone
		}
		used = true
		if err := o.write(s, o.take()); err != nil {
			return err
		}
	}
}

func (o *outbox) write(s network.Stream, batch []byte) error {
	if !o.bulk || len(batch) == 0 {
		return writeAll(s, batch)
	}
	defer o.countTransfer(-1)
	await := func(t *turn) (int, error) { return <-t.granted, nil } // the flow bounds the wait
	_, err := o.channel.endpoint.pacer.write(s.Conn(), batch, await, func(chunk []byte) (int, error) {
		o.countTransfer(0)
		return len(chunk), writeAll(s, chunk)
	})
	return err
}

// open waits for the other side's consent only if that is not known to serve the channel.
// Until then, a message that is lost has certainly not been sent.
func (o *outbox) open(conn network.Conn) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(o.channel.endpoint.ctx, openTimeout)
	defer cancel()
	id, known := o.channel.protocol, o.channel.endpoint.host.Peerstore()
	s, err := openStream(ctx, conn, id)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	if served, _ := known.FirstSupportedProtocol(o.to, id); served == id {
		lazy := multistream.NewMSSelect(s, id)
		if err := lazy.Flush(); err != nil {
			return nil, errors.Join(err, s.Reset())
		}
		return unconfirmed{s, lazy, func() { _ = known.RemoveProtocols(o.to, id) }}, nil
	}
	if err := multistream.SelectProtoOrFail(id, s); err != nil {
		_ = s.Reset()
		return nil, err
	}
	_ = known.AddProtocols(o.to, id) // or else the next stream asks again
	return s, nil
}

// unconfirmed is a stream whose first Read takes the answer to its proposal of a protocol.
type unconfirmed struct {
	network.Stream
	lazy    io.Reader
	refused func()
}

func (u unconfirmed) Read(p []byte) (int, error) {
	if _, err := u.lazy.Read(nil); err != nil {
		u.refused()
		return 0, fmt.Errorf("the stream was not accepted: %v", err) //nolint:errorlint // an EOF here is no clean end
	}
	return u.Stream.Read(p)
}

// drain waits until the other side has read all of s, so that going on
// with another stream neither loses nor reorders a message.
func (o *outbox) drain(s network.Stream, ended <-chan error) error {
	if err := errors.Join(s.SetDeadline(time.Now().Add(stallTimeout)), s.CloseWrite()); err != nil {
		return err
	}
	if err := <-ended; !errors.Is(err, io.EOF) {
		return errors.Join(errOutboxGone, err)
	}
	o.wakeWriter()
	return nil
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
