package overlay

import (
	"bufio"
	"context"
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	pb "example.com/kith/overlay/overlaypb"
)

// Hello and join have no version in their names: peers of any two versions
// must get far enough to tell each other which they are.
const (
	helloProtocol protocol.ID = "/kith/hello"
	joinProtocol  protocol.ID = "/kith/join"
	probeProtocol protocol.ID = "/kith/probe/1"
)

const (
	// maxGreeting bounds what is read from a peer that may be a stranger.
	maxGreeting = 16 << 10
	// maxNews bounds a message that may carry all revocations.
	maxNews = api.MaxValueBytes
)

// handle serves a protocol on goroutines that Close waits for. The stream is
// closed afterwards, or reset if serve fails.
func (n *Network) handle(id protocol.ID, serve func(network.Stream) error) {
	n.host.SetStreamHandler(id, func(s network.Stream) {
		if !n.workers.Enter() {
			_ = s.Reset()
			return
		}
		defer n.workers.Leave()
		if err := serve(s); err != nil {
			_ = s.Reset()
			return
		}
		_ = s.Close()
	})
}

// openStream opens a stream on one particular connection, and does not wait
// for identify as the host would. The protocol is still to be negotiated.
func openStream(ctx context.Context, c network.Conn, id protocol.ID) (network.Stream, error) {
	s, err := c.NewStream(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(id); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return s, nil
}

// exchange sends one message on a new stream and reads one, in a single round trip.
func exchange(ctx context.Context, c network.Conn, id protocol.ID, request, reply proto.Message, maxReply int64) error {
	s, err := openStream(ctx, c, id)
	if err != nil {
		return err
	}
	return exchangeOn(ctx, s, id, request, reply, maxReply)
}

func exchangeOn(ctx context.Context, s network.MuxedStream, id protocol.ID, request, reply proto.Message, maxReply int64) (err error) {
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	lazy := multistream.NewMSSelect(s, id)
	if _, err = protodelim.MarshalTo(lazy, request); err == nil {
		err = protodelim.UnmarshalOptions{MaxSize: maxReply}.UnmarshalFrom(bufio.NewReader(lazy), reply)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// readRequest is the other end of exchange. patience also bounds the reply.
func readRequest(s network.Stream, request proto.Message, patience time.Duration) error {
	if err := s.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	return protodelim.UnmarshalOptions{MaxSize: maxGreeting}.UnmarshalFrom(bufio.NewReader(s), request)
}

func writeReply(s network.Stream, reply proto.Message) error {
	_, err := protodelim.MarshalTo(s, reply)
	return err
}

func encodeFailure(err error) *pb.Failure {
	if err == nil {
		return nil
	}
	const maxText = 4 << 10
	text := err.Error()
	return &pb.Failure{Code: api.Code(err), Message: strings.ToValidUTF8(text[:min(len(text), maxText)], "?")}
}

func decodeFailure(f *pb.Failure) error {
	if f == nil {
		return nil
	}
	return api.FromCode(f.Code, f.Message)
}

// printable makes another peer's text safe for a terminal or a log.
func printable(text string) string {
	const maxText = 400
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text[:min(len(text), maxText)])
}

var errClosed = errors.New("the peer is shutting down")
