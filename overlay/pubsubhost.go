package overlay

import (
	"context"
	"sync"
	"time"

	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/encoding/protowire"

	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
)

// libraryHost is the host as pubsub and the DHT get it. They use the connections that
// there are, and can neither open one nor keep one open.
type libraryHost struct{ host.Host }

func (libraryHost) ConnManager() connmgr.ConnManager { return connmgr.NullConnMgr{} }

func (h libraryHost) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	return h.Host.NewStream(network.WithNoDial(ctx, "the overlay chooses the connections"), id, protocols...)
}

// pubsubHost repairs what pubsub loses when one of two connections to a peer closes.
//
// The library has a stream in each direction, and forgets the peer's subscriptions when
// either ends. But it sends its own only at the start of a stream. So if they ran on
// different connections, one side never hears them again. That side opens a new stream,
// on which this host repeats the subscriptions along the stream that has survived.
type pubsubHost struct {
	libraryHost
	workers *run.Group
	// protocols is how the library is made to look at a peer again.
	protocols event.Emitter

	mu       sync.Mutex
	topics   map[string]int // this peer's subscriptions, counted
	outbound map[peer.ID]*pubsubStream
}

// reopenPause is the wait before a peer that is connected and has no stream is offered to the library again.
const reopenPause = 2 * time.Second

func newPubsubHost(workers *run.Group, h host.Host) (*pubsubHost, error) {
	protocols, err := h.EventBus().Emitter(new(event.EvtPeerProtocolsUpdated))
	return &pubsubHost{
		libraryHost: libraryHost{h}, workers: workers, protocols: protocols,
		topics: map[string]int{}, outbound: map[peer.ID]*pubsubStream{},
	}, err
}

// noteSubscription is called after the library has begun one, and before it ends one.
func (h *pubsubHost) noteSubscription(topic string, change int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.topics[topic] += change; h.topics[topic] == 0 {
		delete(h.topics, topic)
	}
}

func (h *pubsubHost) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	raw, err := h.libraryHost.NewStream(ctx, id, protocols...)
	if err != nil {
		h.reopen(id, protocols)
		return nil, err
	}
	s := &pubsubStream{Stream: raw}
	s.ended = sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.outbound[id] == s {
			delete(h.outbound, id)
		}
		h.reopen(id, protocols)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outbound[id] = s
	return s, nil
}

// reopen is needed since the library gives up on a peer after one stream that does not open, or four that end.
func (h *pubsubHost) reopen(id peer.ID, protocols []protocol.ID) {
	connected := func() bool { return h.Network().Connectedness(id) == network.Connected }
	if supported, _ := h.Peerstore().SupportsProtocols(id, protocols...); len(supported) == 0 || !connected() {
		return
	}
	h.workers.Go(func() {
		if run.Sleep(h.workers.Context(), reopenPause) && connected() && h.streamTo(id) == nil {
			_ = h.protocols.Emit(event.EvtPeerProtocolsUpdated{Peer: id, Added: protocols}) // fails only at shutdown
		}
	})
}

func (h *pubsubHost) streamTo(id peer.ID) *pubsubStream {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.outbound[id]
}

func (h *pubsubHost) SetStreamHandler(id protocol.ID, handle network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(in network.Stream) {
		if out := h.streamTo(in.Conn().RemotePeer()); out != nil {
			h.workers.Go(func() { h.repeatSubscriptions(out) })
		}
		handle(in)
	})
}

func (h *pubsubHost) repeatSubscriptions(s *pubsubStream) {
	// With the stream locked, the end of any of these subscriptions is written afterwards.
	s.writing.Lock()
	defer s.writing.Unlock()
	var hello pubsubpb.RPC
	h.mu.Lock()
	for topic := range h.topics {
		hello.Subscriptions = append(hello.Subscriptions, &pubsubpb.RPC_SubOpts{Topicid: new(topic), Subscribe: new(true)})
	}
	h.mu.Unlock()
	if len(hello.Subscriptions) == 0 {
		return
	}
	const writeTimeout = 30 * time.Second // as the library's
	_ = s.SetWriteDeadline(time.Now().Add(writeTimeout))
	if _, err := s.Stream.Write(protowire.AppendBytes(nil, wire.Encode(&hello))); err != nil {
		_ = s.Reset()
	}
}

// pubsubStream is an outbound stream. The library writes each message in one call, and
// resets every stream in the end.
type pubsubStream struct {
	network.Stream
	writing run.Mutex
	ended   func()
}

func (s *pubsubStream) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.Stream.Write(p)
}

func (s *pubsubStream) Reset() error {
	s.ended()
	return s.Stream.Reset()
}
