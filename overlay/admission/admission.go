// Package admission decides who is a member or a guest. It keeps strangers out of every
// protocol but two, and guests out of all but their own, checks the certificates in each connection's hello, and lets
// peers be invited, join, leave and be revoked.
package admission

import (
	"log/slog"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/api"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

// Hello and join have no version in their names: peers of any two versions
// must get far enough to tell each other which they are.
const (
	HelloProtocol protocol.ID = "/kith/hello"
	JoinProtocol  protocol.ID = "/kith/join"
)

// MaxNews bounds a message that may carry all revocations.
const MaxNews = api.MaxValueBytes

// Config is what the package's constructors take. Each keeps only what it uses.
type Config struct {
	Self    *Identity
	Workers *run.Group
	Logger  *slog.Logger
	Clock   platform.Clock
	Wire    platform.Wire

	Host     host.Host
	Endpoint *rpc.Endpoint
	Links    *link.Table
	Guests   *Guests
	Book     *link.Book
	Policy   *link.Policy
	Dialer   *link.Dialer
	// News carries pb.News. What arrives on it goes to Revocations.Receive.
	News *rpc.Channel
}
