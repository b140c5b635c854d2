package rpc

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	pb "example.com/kith/overlay/overlaypb"
)

// Exchange sends one message on a new stream and reads one, in a single round
// trip. It is for messages about one connection, which may be a stranger's.
func Exchange(ctx context.Context, c network.Conn, id protocol.ID, request, reply proto.Message, maxReply int64) error {
	s, err := openStream(ctx, c, id)
	if err != nil {
		return err
	}
	return ExchangeOn(ctx, s, id, request, reply, maxReply)
}

// ExchangeOn is Exchange on a stream that is open already.
func ExchangeOn(ctx context.Context, s network.MuxedStream, id protocol.ID, request, reply proto.Message, maxReply int64) (err error) {
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	lazy := multistream.NewMSSelect(s, id)
	if err = WriteMessage(lazy, request); err == nil {
		err = protodelim.UnmarshalOptions{MaxSize: maxReply}.UnmarshalFrom(bufio.NewReader(lazy), reply)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// ReadRequest is the other end of Exchange. timeout also bounds the reply.
func ReadRequest(s network.Stream, request proto.Message, maxRequest int64, timeout time.Duration) error {
	if err := s.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	return protodelim.UnmarshalOptions{MaxSize: maxRequest}.UnmarshalFrom(bufio.NewReader(s), request)
}

// WriteReply follows ReadRequest.
func WriteReply(s network.Stream, reply proto.Message) error {
	return WriteMessage(s, reply)
}

// WriteMessage sends a message and its length in one write. The reader of an empty message
// has all of it with the length and may close at once, and on QUIC a second write then fails.
func WriteMessage(w io.Writer, m proto.Message) error {
	var framed bytes.Buffer
	if _, err := protodelim.MarshalTo(&framed, m); err != nil {
		return err
	}
	_, err := w.Write(framed.Bytes())
	return err
}

// EncodeFailure returns an error as it is sent, with its api kind, or nil for nil.
func EncodeFailure(err error) *pb.Failure {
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
