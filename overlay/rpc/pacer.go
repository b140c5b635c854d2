package rpc

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/rpc/pace"
)

// On paceProtocol each byte is a mark, and is answered with the time of its arrival.
// A mark leaves behind what was written before it to any stream of its connection,
// so the streams that are paced need no framing and no acknowledgements.
const paceProtocol protocol.ID = "/kith/pace/1"

// pacer drives package pace for all bulk traffic that leaves this peer.
type pacer struct {
	workers *run.Group
	began   time.Time

	mu     sync.Mutex // guards the flows' state too
	uplink pace.Uplink
	flows  map[network.Conn]*flow
}

// flow is the bulk traffic on one connection. Writers take turns, a chunk at a time.
type flow struct {
	*pacer
	conn network.Conn
	wake chan struct{}

	path    *pace.Path // nil until the first mark has left, and after a failure
	failed  bool       // the other side does not echo, so nothing is held back
	used    bool       // since the last look at whether it is idle
	waiting []*turn

	marking run.Mutex
	marks   io.Writer
}

// turn is a writer's request for a part of the window.
type turn struct {
	flow    *flow
	want    int
	granted chan int
}

func newPacer(workers *run.Group) *pacer {
	return &pacer{workers: workers, began: time.Now(), flows: map[network.Conn]*flow{}}
}

func (p *pacer) now() time.Duration { return time.Since(p.began) }

// echo is the receiver's side.
func (p *pacer) echo(s network.Stream) error {
	marks := make([]byte, 64)
	var times []byte
	for {
		n, err := s.Read(marks)
		if err != nil {
			return err
		}
		times = times[:0]
		for range n {
			times = binary.BigEndian.AppendUint64(times, uint64(p.now()))
		}
		if err := writeAll(s, times); err != nil {
			return err
		}
	}
}

// ask returns how many of want bytes may be written to c at once, or else a turn to wait for.
func (p *pacer) ask(c network.Conn, want int) (*flow, int, *turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.flows[c]
	if f == nil {
		f = &flow{pacer: p, conn: c, wake: make(chan struct{}, 1)}
		p.flows[c] = f
		f.failed = !p.workers.Start(f.run)
	}
	if len(f.waiting) == 0 {
		if n := f.take(want); n > 0 {
			return f, n, nil
		}
	}
	t := &turn{f, want, make(chan int, 1)}
	f.waiting = append(f.waiting, t)
	return f, 0, t
}

func (t *turn) cancel() {
	t.flow.mu.Lock()
	defer t.flow.mu.Unlock()
	t.flow.waiting = slices.DeleteFunc(t.flow.waiting, func(other *turn) bool { return other == t })
}

// take needs the lock.
func (f *flow) take(want int) int {
	f.used = true
	switch {
	case f.failed:
		return min(want, writeChunk)
	case f.path == nil:
		return 0
	case f.path.Idle():
		run.Wake(f.wake)
	}
	return f.path.Take(f.now(), want)
}

// grant serves those who wait, in order. It needs the lock.
func (f *flow) grant() {
	for len(f.waiting) > 0 {
		n := f.take(f.waiting[0].want)
		if n == 0 {
			return
		}
		f.waiting[0].granted <- n
		f.waiting = f.waiting[1:]
	}
}

// wrote follows each grant. The writer sends the mark itself, so that it is right behind the bytes.
func (f *flow) wrote(n int) {
	f.markIf(func() bool { return f.path.Wrote(n) })
}

func (f *flow) markIf(due func() bool) {
	f.mu.Lock()
	send := f.path != nil && due()
	if send {
		f.path.Mark(f.now())
	}
	f.mu.Unlock()
	if send {
		f.marking.Lock()
		defer f.marking.Unlock()
		_, _ = f.marks.Write([]byte{0}) // the reader of the echoes finds the stream broken
	}
}

// run keeps the flow until it has been idle for a while.
func (f *flow) run(ctx context.Context) {
	if s, err := f.open(ctx); err == nil {
		defer s.Reset() //nolint:errcheck // the stream is finished either way
	} else {
		f.fail()
	}
	look := time.NewTicker(idleTimeout)
	defer look.Stop()
	var tick <-chan time.Time
	for {
		select {
		case <-f.wake:
			if tick == nil {
				tick = time.After(pace.TickEvery)
			}
		case <-tick:
			tick = nil
			f.markIf(func() bool { return f.path.Tick(f.now()) })
			f.afterTick()
		case <-look.C:
			if retired := f.retire(); retired {
				return
			}
		case <-ctx.Done():
			f.fail()
			return
		}
	}
}

func (f *flow) afterTick() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.grant()
	if f.path != nil && (!f.path.Idle() || len(f.waiting) > 0) {
		run.Wake(f.wake)
	}
}

func (f *flow) open(ctx context.Context) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	s, err := openStream(ctx, f.conn, paceProtocol)
	if err != nil {
		return nil, err
	}
	lazy, sent := multistream.NewMSSelect(s, paceProtocol), f.now()
	if _, err := lazy.Write([]byte{0}); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.marks, f.path = lazy, f.uplink.Open(sent)
	f.path.Mark(sent)
	f.grant()
	f.workers.Go(func() { f.readEchoes(bufio.NewReaderSize(lazy, 512)) })
	return s, nil
}

func (f *flow) readEchoes(r io.Reader) {
	defer f.fail()
	for arrived := make([]byte, 8); ; {
		if _, err := io.ReadFull(r, arrived); err != nil {
			return
		}
		f.mu.Lock()
		if f.path != nil {
			f.path.Echo(f.now(), time.Duration(binary.BigEndian.Uint64(arrived)))
			f.grant()
		}
		f.mu.Unlock()
	}
}

// fail lets all writers through. If the connection is broken, they find that out themselves.
func (f *flow) fail() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.release()
}

func (f *flow) release() {
	if f.path != nil {
		f.path.Close()
	}
	f.path, f.failed = nil, true
	f.grant()
}

// retire ends a flow that is idle, or that has failed and may do better anew.
func (f *flow) retire() (retired bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	busy := f.used || len(f.waiting) > 0
	f.used = false
	if !f.failed && busy && f.path.Unanswered(f.now()) < stallTimeout {
		return false
	}
	f.release()
	delete(f.flows, f.conn)
	return true
}

// write paces p to a stream of c. await returns what a turn was granted.
func (p *pacer) write(c network.Conn, data []byte, await func(*turn) (int, error), write func([]byte) (int, error)) (total int, _ error) {
	for total < len(data) {
		f, n, t := p.ask(c, len(data)-total)
		var err error
		if t != nil {
			if n, err = await(t); err != nil {
				t.cancel()
				return total, err
			}
		}
		n, err = write(data[total : total+n])
		total += n
		if err != nil {
			return total, err
		}
		f.wrote(n)
	}
	return total, nil
}
