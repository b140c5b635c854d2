// Package guest connects guests to members. A guest is a client, and takes no part
// in gossip, the DHT, pubsub or commits. Its Network dials a few members, through
// another if need be, and calls their control API. On each member, a Host serves it
// within the grants that the ledger has for it.
package guest

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

const (
	// checkInPause spaces a guest's check-ins, by which each end knows that the other is there.
	checkInPause = time.Second
	// A member that has not answered one after lateAfter is passed over. Either end
	// closes a connection that has had none for silentAfter.
	lateAfter   = 2500 * time.Millisecond
	silentAfter = 15 * time.Second

	maxCheckIn = 256 << 10
	// window bounds the bytes of API calls that are in flight, and so how long a check-in waits behind them.
	window = 1 << 20
)

// stream is a libp2p stream as a net.Conn.
type stream struct {
	network.Stream
	data io.ReadWriter
}

// open begins a protocol on one particular connection, without waiting for a round trip.
func open(ctx context.Context, c network.Conn, id protocol.ID) (*stream, error) {
	s, err := c.NewStream(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(id); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return &stream{s, multistream.NewMSSelect(s, id)}, nil
}

func (s *stream) Read(p []byte) (int, error)  { return s.data.Read(p) }
func (s *stream) Write(p []byte) (int, error) { return s.data.Write(p) }
func (s *stream) LocalAddr() net.Addr         { return address(s.Conn().LocalPeer().String()) }
func (s *stream) RemoteAddr() net.Addr        { return address(s.Conn().RemotePeer().String()) }

type address string

func (address) Network() string  { return "libp2p" }
func (a address) String() string { return string(a) }

// plainHTTP2 needs no TLS, as the connection is encrypted and both ends are known.
func plainHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}
