package link

import (
	"context"
	"errors"
	"io"
	"reflect"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
)

// newQUICTransport returns libp2p's, with the limits that a TCP connection has. By
// default QUIC allows 256 streams, and so few unread bytes on all of them together
// that two paused readers stop every other stream.
func (b *backoff) newQUICTransport(key crypto.PrivKey, sockets *quicreuse.ConnManager, gater connmgr.ConnectionGater, limits network.ResourceManager) (transport.Transport, error) {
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
	t, err := libp2pquic.NewTransport(key, sockets, nil, gater, limits)
	if err != nil {
		return nil, err
	}
	inner, ok := t.(libraryQUIC)
	if !ok {
		return nil, errors.New("this version of libp2p has a QUIC transport of another form")
	}
	return quicTransport{inner, b}, nil
}

// libraryQUIC is all that the swarm looks for in libp2p's transport.
type libraryQUIC interface {
	transport.Transport
	io.Closer
	ListenOrder() int
}

// quicTransport lets a handshake over TCP finish before it begins a second.
type quicTransport struct {
	libraryQUIC
	backoff *backoff
}

func (t quicTransport) Dial(ctx context.Context, addr ma.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	if punching, _, _ := network.GetSimultaneousConnect(ctx); !punching {
		if err := t.backoff.awaitHandshake(ctx, id); err != nil {
			return nil, err
		}
	}
	return t.libraryQUIC.Dial(ctx, addr, id)
}
