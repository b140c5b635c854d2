package server

import (
	"bytes"
	"context"
	"io"

	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/plaintext"
)

// Each codec counts a request's elements before it decodes them.

// jsonCodec refuses a field that the schema lacks. People write JSON by hand, and
// a misspelt condition that is dropped turns into a write without one.
type jsonCodec struct{ *connectproto.JSONCodec }

func newJSONCodec() jsonCodec {
	codec := connectproto.NewJSONCodec()
	codec.UnmarshalOptions.DiscardUnknown = false
	return jsonCodec{codec}
}

func (c jsonCodec) UnmarshalRead(ctx context.Context, src io.Reader, msg any) error {
	saved, err := readMessage(src)
	if err != nil {
		return err
	}
	text := plaintext.Bytes(saved)
	if err := CheckJSONElements(text); err != nil {
		return err
	}
	return c.JSONCodec.UnmarshalRead(ctx, bytes.NewBuffer(text), msg)
}

type binaryCodec struct{ *connectproto.BinaryCodec }

func (binaryCodec) UnmarshalRead(_ context.Context, src io.Reader, msg any) error {
	data, err := readMessage(src)
	if err != nil {
		return err
	}
	return Unmarshal(data, msg.(proto.Message))
}

// readMessage spares a copy of what Connect has read whole.
func readMessage(src io.Reader) ([]byte, error) {
	if whole, ok := src.(*bytes.Buffer); ok {
		return whole.Next(whole.Len()), nil
	}
	return io.ReadAll(src)
}

// grpcCodec also sends a sharedCopy as it is.
type grpcCodec struct{ encoding.CodecV2 }

func newGRPCCodec() grpcCodec { return grpcCodec{encoding.GetCodecV2(grpcproto.Name)} }

func (c grpcCodec) Marshal(msg any) (mem.BufferSlice, error) {
	if shared, ok := msg.(*sharedCopy); ok {
		return mem.BufferSlice{mem.SliceBuffer(shared.data)}, nil
	}
	return c.CodecV2.Marshal(msg)
}

// decoding takes a request, and the error that grpc-go would report as an internal one.
type decoding struct {
	request proto.Message
	err     error
}

func (grpcCodec) Unmarshal(data mem.BufferSlice, msg any) error {
	whole, d := data.MaterializeToBuffer(mem.DefaultBufferPool()), msg.(*decoding)
	defer whole.Free()
	d.err = Unmarshal(whole.ReadOnlyData(), d.request)
	return nil
}
