package server

import (
	"context"
	"io"

	"connectrpc.com/connect/v2/connectproto"

	"example.com/kith/internal/plaintext"
)

// jsonCodec refuses a field that the schema lacks. People write JSON by hand, and
// a misspelt condition that is dropped turns into a write without one.
type jsonCodec struct{ *connectproto.JSONCodec }

func newJSONCodec() jsonCodec {
	codec := connectproto.NewJSONCodec()
	codec.UnmarshalOptions.DiscardUnknown = false
	return jsonCodec{codec}
}

func (c jsonCodec) UnmarshalRead(ctx context.Context, src io.Reader, msg any) error {
	return c.JSONCodec.UnmarshalRead(ctx, plaintext.Reader(src), msg)
}
