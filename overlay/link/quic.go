package link

import (
	"errors"
	"reflect"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"
)

// newQUICTransport returns libp2p's, with the limits that a TCP connection has. By
// default QUIC allows 256 streams, and so few unread bytes on all of them together
// that two paused readers stop every other stream.
func newQUICTransport(key crypto.PrivKey, sockets *quicreuse.ConnManager, gater connmgr.ConnectionGater, limits network.ResourceManager) (transport.Transport, error) {
	// libp2p has no option for either, and no accessor for the listeners' settings.
	listening := reflect.ValueOf(sockets).Elem().FieldByName("serverConfig")
	if !listening.IsValid() || listening.Type() != reflect.TypeFor[*quic.Config]() {
		return nil, errors.New("this version of libp2p does not let QUIC's limits be set")
	}
	for _, config := range []*quic.Config{sockets.ClientConfig(), (*quic.Config)(listening.UnsafePointer())} {
		config.MaxIncomingStreams = maxStreams
		// The window is a count, not memory. Each stream's own window bounds what it holds.
		config.InitialConnectionReceiveWindow = 4 * maxStreams * config.MaxStreamReceiveWindow
		config.MaxConnectionReceiveWindow = config.InitialConnectionReceiveWindow
	}
	return libp2pquic.NewTransport(key, sockets, nil, gater, limits)
}
