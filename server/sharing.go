package server

import (
	"bytes"
	"hash/maphash"
	"net/http"
	"sync"
)

const (
	// ownBytes is the most that a stream holds for itself in one message.
	ownBytes = 32 << 10
	// maxSharedBytes bounds what waits for clients that read slowly, or not at all.
	maxSharedBytes = 256 << 20
)

// unsent keeps one copy of each long run of bytes that waits to be sent, since clients
// that fall behind mostly wait for the same. All nodes of a process share it.
var unsent = newSharedBytes(maxSharedBytes)

type sharedBytes struct {
	seed maphash.Seed

	mu     sync.Mutex
	room   int
	byHash map[uint64]*sharedCopy
}

type sharedCopy struct {
	data    []byte
	hash    uint64
	holders int
}

func newSharedBytes(limit int) *sharedBytes {
	return &sharedBytes{seed: maphash.MakeSeed(), room: limit, byHash: map[uint64]*sharedCopy{}}
}

// hold returns a copy of data, or nil if there is no room. It does not keep data.
func (s *sharedBytes) hold(data []byte) *sharedCopy {
	hash := maphash.Bytes(s.seed, data)
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.byHash[hash]
	if known != nil && bytes.Equal(known.data, data) {
		known.holders++
		return known
	}
	if len(data) > s.room {
		return nil
	}
	made := &sharedCopy{bytes.Clone(data), hash, 1}
	s.room, s.byHash[hash] = s.room-len(data), made
	return made
}

// release passes over nil.
func (s *sharedBytes) release(copies ...*sharedCopy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range copies {
		if c == nil {
			continue
		}
		c.holders--
		if c.holders > 0 {
			continue
		}
		s.room += len(c.data)
		if s.byHash[c.hash] == c {
			delete(s.byHash, c.hash)
		}
	}
}

// shareResponses has a handler's long messages wait for their clients in shared copies.
func shareResponses(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sharing := &sharingWriter{ResponseWriter: w}
		defer sharing.drain()
		next.ServeHTTP(sharing, r)
	})
}

// sharingWriter puts off a long write until the flush, by when Connect has let go of its own buffer.
type sharingWriter struct {
	http.ResponseWriter
	pending *sharedCopy
	err     error
}

func (w *sharingWriter) Write(p []byte) (int, error) {
	w.drain()
	if w.err != nil {
		return 0, w.err
	}
	if len(p) > ownBytes {
		w.pending = unsent.hold(p)
	}
	if w.pending != nil {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

func (w *sharingWriter) drain() {
	if w.pending != nil {
		_, w.err = w.ResponseWriter.Write(w.pending.data)
		unsent.release(w.pending)
		w.pending = nil
	}
}

func (w *sharingWriter) Flush() {
	w.drain()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // the next write fails too
}

func (w *sharingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
