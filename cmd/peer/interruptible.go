package main

import (
	"bytes"
	"context"
	"io"

	"example.com/kith/api"
)

var errCalledOff = api.Errorf(api.ErrUnavailable, "interrupted, or out of time")

// interruptible returns a reader that ends with ctx, though r may block for ever.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(errCalledOff) })
	go func() {
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}

// interruptibleWriter is the same for w, which may be a pipe that nobody reads.
func interruptibleWriter(ctx context.Context, w io.Writer) io.Writer {
	type result struct {
		n   int
		err error
	}
	return ioFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, errCalledOff
		}
		p, done := bytes.Clone(p), make(chan result, 1) // the write may outlast the call
		go func() {
			n, err := w.Write(p)
			done <- result{n, err}
		}()
		select {
		case r := <-done:
			return r.n, r.err
		case <-ctx.Done():
			return 0, errCalledOff
		}
	})
}
