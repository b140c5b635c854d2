package link

import (
	"context"
	"encoding/binary"
	"net"
	"reflect"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	libp2pyamux "github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-yamux/v5"
)

// A frame of yamux begins with a version, a type, two bytes of flags, a stream and a length.
const (
	yamuxHeaderBytes       = 12
	yamuxStreamAt          = 4
	yamuxLengthAt          = 8
	yamuxPlainWindowUpdate = 0x00_01_0000 // the first four bytes
)

// yamuxMuxer is libp2p's, with one fault mended. When go-yamux 5.1.0 doubles a
// stream's window, it tells the sender of the growth but not of the half window
// that was read before. However large the window gets, the sender then has only
// 128 KiB of it left when an update sets out, and stands still until that arrives.
type yamuxMuxer struct{}

func muxer() libp2p.Option { return libp2p.Muxer(libp2pyamux.ID, yamuxMuxer{}) }

func (yamuxMuxer) NewConn(c net.Conn, isServer bool, scope network.PeerScope) (network.MuxedConn, error) {
	credit := &creditConn{Conn: c, windows: map[uint32]uint32{}}
	session, err := libp2pyamux.DefaultTransport.NewConn(credit, isServer, scope)
	if err != nil {
		return nil, err
	}
	return yamuxConn{session, credit}, nil
}

// creditConn lies under a session, which writes one frame at a time, and adds
// the missing credit to its window updates.
type creditConn struct {
	net.Conn

	mu      sync.Mutex
	windows map[uint32]uint32 // the receive window of each open stream
}

func (c *creditConn) Write(frame []byte) (int, error) {
	if len(frame) == yamuxHeaderBytes && binary.BigEndian.Uint32(frame) == yamuxPlainWindowUpdate {
		credit := c.noteUpdate(binary.BigEndian.Uint32(frame[yamuxStreamAt:]), binary.BigEndian.Uint32(frame[yamuxLengthAt:]))
		frame = binary.BigEndian.AppendUint32(slices.Clone(frame[:yamuxLengthAt]), credit)
	}
	return c.Conn.Write(frame)
}

// noteUpdate returns the credit that an update should carry. An ordinary one is for little
// more than half a window, and one that doubles it rightly for at least one and a half.
func (c *creditConn) noteUpdate(stream, credit uint32) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	window, open := c.windows[stream]
	if !open || credit < window {
		return credit
	}
	c.windows[stream] = 2 * window
	return max(credit, window+window/2)
}

// follow keeps track of a new stream's window until the stream is closed or reset.
func (c *creditConn) follow(s network.MuxedStream, err error) (network.MuxedStream, error) {
	// libp2p's stream is yamux's under another name, which hides its ID.
	inner := reflect.TypeFor[*yamux.Stream]()
	if err != nil || !reflect.TypeOf(s).ConvertibleTo(inner) {
		return s, err
	}
	id := reflect.ValueOf(s).Convert(inner).Interface().(*yamux.Stream).StreamID()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.windows[id] = libp2pyamux.DefaultTransport.InitialStreamWindowSize
	return &yamuxStream{s, c, id}, nil
}

func (c *creditConn) forget(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.windows, stream)
}

type yamuxConn struct {
	network.MuxedConn
	credit *creditConn
}

func (c yamuxConn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	return c.credit.follow(c.MuxedConn.OpenStream(ctx))
}

func (c yamuxConn) AcceptStream() (network.MuxedStream, error) {
	return c.credit.follow(c.MuxedConn.AcceptStream())
}

type yamuxStream struct {
	network.MuxedStream
	credit *creditConn
	id     uint32
}

func (s *yamuxStream) Close() error {
	s.credit.forget(s.id)
	return s.MuxedStream.Close()
}

func (s *yamuxStream) Reset() error {
	s.credit.forget(s.id)
	return s.MuxedStream.Reset()
}

func (s *yamuxStream) ResetWithError(code network.StreamErrorCode) error {
	s.credit.forget(s.id)
	return s.MuxedStream.ResetWithError(code)
}
