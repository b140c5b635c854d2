package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"
)

type receiver[Res any] interface {
	Receive() (Res, error)
	Close() error
}

// finite notes that the peer has ended a stream in good order.
type finite[Res any] struct {
	receiver[Res]
	ended bool
}

func (f *finite[Res]) Receive() (Res, error) {
	res, err := f.receiver.Receive()
	f.ended = errors.Is(err, io.EOF) // one that is cut short gives io.ErrUnexpectedEOF
	return res, err
}

// receiveToEnd is receiveAll for a stream that has an end.
func receiveToEnd[Req proto.Message, Res any, Stream receiver[Res]](ctx context.Context, open func(context.Context, Req) (Stream, error), req Req, each func(Res) bool) error {
	stream := &finite[Res]{}
	err := receiveAll(ctx, func(ctx context.Context, req Req) (_ *finite[Res], err error) {
		stream.receiver, err = open(ctx, req)
		return stream, err
	}, req, each)
	if stream.ended {
		return nil
	}
	return err
}
