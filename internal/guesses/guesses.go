// Package guesses slows down those who try passwords or tokens.
package guesses

import (
	"net/netip"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

const (
	// One source may be wrong this often, and then once a second.
	burst = 10
	// Those that were never right share ten times as much.
	shared     = 10
	maxSources = 4096
)

// Limiter counts wrong guesses by where they come from. It is safe for concurrent use.
type Limiter struct {
	mu        sync.Mutex
	sources   *simplelru.LRU[netip.Prefix, *source]
	strangers *rate.Limiter
}

type source struct {
	wrong    *rate.Limiter
	wasRight bool
}

// New returns a Limiter that has seen no guess.
func New() *Limiter {
	sources, _ := simplelru.NewLRU[netip.Prefix, *source](maxSources, nil) // the size is positive
	return &Limiter{sources: sources, strangers: rate.NewLimiter(shared, shared*burst)}
}

// Source returns what one party is taken to control, given its HOST:PORT: an IPv4
// address, or an IPv6 /56.
func Source(remote string) netip.Prefix {
	addrPort, _ := netip.ParseAddrPort(remote)
	addr := addrPort.Addr().Unmap()
	prefix, _ := addr.Prefix(min(addr.BitLen(), 56))
	return prefix
}

// Admit notes a guess from HOST:PORT. If it returns false there have been too many
// wrong ones, and the guesser must not learn whether this one was right.
func (l *Limiter) Admit(remote string, right bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, known := l.sources.Get(Source(remote))
	if !known {
		s = &source{wrong: rate.NewLimiter(1, burst)}
	}
	if s.wrong.Tokens() < 1 || !s.wasRight && l.strangers.Tokens() < 1 {
		return false
	}
	l.sources.Add(Source(remote), s)
	if right {
		s.wasRight = true
		return true
	}
	return s.wrong.Allow() && (s.wasRight || l.strangers.Allow())
}
