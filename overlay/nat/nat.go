// Package nat gets members through NATs and firewalls. It finds out how the
// internet reaches this peer, relays for those it cannot reach, replaces
// circuits with direct connections, and diagnoses what does not work.
package nat

import (
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

// tick is how often the links and this peer's addresses are looked at.
const tick = 250 * time.Millisecond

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
