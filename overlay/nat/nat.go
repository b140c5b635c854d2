// Package nat gets members through NATs and firewalls. It finds out how the
// internet reaches this peer, relays for those it cannot reach, replaces
// circuits with direct connections, and diagnoses what does not work.
package nat

import (
	"context"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

// The links and this peer's addresses are looked at every tick while there
// is work, and otherwise every slowTick and at each new link.
const tick, slowTick = 250 * time.Millisecond, 5 * time.Second

// rest waits for a wake or for about d, and reports false if ctx ends first.
func rest(ctx context.Context, wake <-chan struct{}, d time.Duration) bool {
	select {
	case <-wake:
	case <-time.After(run.UntilBeat(d)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Config is what the package's constructors take. Each keeps only what it uses.
type Config struct {
	Workers *run.Group
	Logger  *slog.Logger
	Clock   platform.Clock
	Wire    platform.Wire
	// LoopbackOnly says that the peer has no dealings with other machines.
	LoopbackOnly bool

	Host         host.Host
	Endpoint     *rpc.Endpoint
	Links        *link.Table
	Book         *link.Book
	Dialer       *link.Dialer
	Reachability *Reachability
}
