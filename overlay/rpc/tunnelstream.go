package rpc

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"example.com/kith/internal/run"
)

// A tunnel is bulk traffic once it writes more than sparseBytes in a sparsePeriod.
// Below that, as with keystrokes and small requests, it does not wait for the pacer.
const (
	sparseBytes  = 8 << 10
	sparsePeriod = time.Second
)

// tunnelStream is a Stream whose writes are paced.
type tunnelStream struct {
	raw   network.Stream
	bytes io.ReadWriter // raw, or raw behind the negotiation of its protocol
	pacer *pacer
	// release is called when the stream is closed or reset.
	release func()

	// These belong to the writer.
	period time.Time
	recent int

	changed  chan struct{} // wakes a write that waits for its turn
	mu       sync.Mutex
	deadline time.Time // for writes
	ended    bool
}

func newTunnelStream(raw network.Stream, bytes io.ReadWriter, p *pacer) *tunnelStream {
	return &tunnelStream{raw: raw, bytes: bytes, pacer: p, release: func() {}, changed: make(chan struct{}, 1)}
}

func (s *tunnelStream) Read(p []byte) (int, error) { return s.bytes.Read(p) }

func (s *tunnelStream) Write(p []byte) (int, error) {
	if now := time.Now(); now.Sub(s.period) > sparsePeriod {
		s.period, s.recent = now, 0
	}
	s.recent = min(s.recent+len(p), sparseBytes+1)
	if s.recent <= sparseBytes {
		return s.bytes.Write(p)
	}
	return s.pacer.write(s.raw.Conn(), p, s.await, s.bytes.Write)
}

func (s *tunnelStream) await(t *turn) (int, error) {
	for {
		s.mu.Lock()
		deadline, ended := s.deadline, s.ended
		s.mu.Unlock()
		if ended {
			return 0, network.ErrReset
		}
		var timeUp <-chan time.Time
		if !deadline.IsZero() {
			timeUp = time.After(time.Until(deadline))
		}
		select {
		case n := <-t.granted:
			return n, nil
		case <-timeUp:
			return 0, os.ErrDeadlineExceeded
		case <-s.changed:
		}
	}
}

func (s *tunnelStream) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	run.Wake(s.changed)
}

func (s *tunnelStream) CloseWrite() error {
	s.change(func() { s.ended = true })
	return s.raw.CloseWrite()
}

func (s *tunnelStream) Close() error {
	defer s.release()
	s.change(func() { s.ended = true })
	return s.raw.Close()
}

func (s *tunnelStream) Reset() error {
	defer s.release()
	s.change(func() { s.ended = true })
	return s.raw.Reset()
}

func (s *tunnelStream) SetDeadline(t time.Time) error {
	s.change(func() { s.deadline = t })
	return s.raw.SetDeadline(t)
}

func (s *tunnelStream) SetWriteDeadline(t time.Time) error {
	s.change(func() { s.deadline = t })
	return s.raw.SetWriteDeadline(t)
}

func (s *tunnelStream) SetReadDeadline(t time.Time) error { return s.raw.SetReadDeadline(t) }
