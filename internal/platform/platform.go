// Package platform holds what a node takes from its machine, so that a
// simulation can put something else in its place. Every zero value stands for
// the real thing.
package platform

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Platform is the machine under one run of a node. Files are not here: package
// durable lets a test see every sync.
type Platform struct {
	Wire Wire
	// NoSocket leaves the control API to clients in this process.
	NoSocket bool
	Meter    Meter
	// FreeBytes measures the room on the store's disk.
	FreeBytes func() uint64
	Clock     Clock
	Seed      Seed
}

// Wire stands in for the system's network. It carries only TCP.
type Wire interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	Listen(ma.Multiaddr) (manet.Listener, error)
	InterfaceAddrs() ([]net.Addr, error)
}

// Meter rates the host while it runs so many tasks. Both figures lie in 0..1.
type Meter func(tasks int) (availability, performance float64, err error)

// Clock is a node's wall clock. Use it for every time that is compared with one
// from another node or run. Timers and elapsed times use package time.
type Clock struct {
	// Offset is how far it is ahead of the system's.
	Offset time.Duration
}

// Now returns the time.
func (c Clock) Now() time.Time { return time.Now().Add(c.Offset) }

// Seed decides the random choices of a node's protocols. Never use it for what
// must be secret or unique.
type Seed uint64

// Rand returns a generator. Each purpose gets other numbers.
func (s Seed) Rand(purpose string) *rand.Rand {
	if s == 0 {
		s = Seed(rand.Uint64())
	}
	return rand.New(rand.NewPCG(uint64(s), uint64(crc32.ChecksumIEEE([]byte(purpose)))))
}

type key struct{}

// With returns a context that makes kith.Start run its node on p. That keeps
// Platform out of the public API.
func With(ctx context.Context, p Platform) context.Context { return context.WithValue(ctx, key{}, p) }

// From returns the Platform that With gave ctx, or else the real one.
func From(ctx context.Context) Platform {
	p, _ := ctx.Value(key{}).(Platform)
	return p
}
