package guesses

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// MaxStrangers bounds the connections that have not shown a token yet.
	MaxStrangers = 256
	// StrangerTime is how long each has to show one.
	StrangerTime = 15 * time.Second
)

// Strangers bounds the connections that one listener keeps open for those without
// a token. The zero value is ready, and safe for concurrent use.
type Strangers struct {
	mu      sync.Mutex
	waiting []*stranger // oldest first
}

type stranger struct {
	conn   net.Conn
	source netip.Prefix
}

// Add closes conn if its time runs out, or its place is needed, before release.
// Call that when it has shown a token, and when it has been closed.
func (s *Strangers) Add(conn net.Conn) (release func()) {
	arrival := &stranger{conn, Source(conn.RemoteAddr().String())}
	if displaced := s.add(arrival); displaced != nil {
		_ = displaced.conn.Close()
	}
	overdue := time.AfterFunc(StrangerTime, func() { _ = conn.Close() })
	return sync.OnceFunc(func() {
		overdue.Stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.remove(arrival)
	})
}

// add makes room, if it must, by giving up the oldest from the busiest address.
func (s *Strangers) add(arrival *stranger) (displaced *stranger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = append(s.waiting, arrival)
	if len(s.waiting) <= MaxStrangers {
		return nil
	}
	bySource := map[netip.Prefix]int{}
	for _, w := range s.waiting {
		bySource[w.source]++
	}
	displaced = slices.MaxFunc(s.waiting, func(a, b *stranger) int { return bySource[a.source] - bySource[b.source] })
	s.remove(displaced)
	return displaced
}

func (s *Strangers) remove(gone *stranger) {
	s.waiting = slices.DeleteFunc(s.waiting, func(w *stranger) bool { return w == gone })
}
