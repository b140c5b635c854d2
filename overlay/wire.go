package overlay

import (
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/api"
	"example.com/kith/overlay/rpc"
)

// Hello and join have no version in their names: peers of any two versions
// must get far enough to tell each other which they are.
const (
	helloProtocol protocol.ID = "/kith/hello"
	joinProtocol  protocol.ID = "/kith/join"
)

const (
	// maxNews bounds a message that may carry all revocations.
	maxNews = api.MaxValueBytes
)

// The names of package rpc, until their users have moved to it.
type (
	Channel       = rpc.Channel
	ChannelConfig = rpc.ChannelConfig
	Service       = rpc.Service
	Stream        = rpc.Stream
	Tunnel        = rpc.Tunnel
)

// See package rpc.
var ErrNotSent, ErrNoReply = rpc.ErrNotSent, rpc.ErrNoReply
