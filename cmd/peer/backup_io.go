package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/durable"
)

const stallLimit = 90 * time.Second

var errStalled = fmt.Errorf("the peer has moved no data for %s; check that its process is not stopped or overloaded", stallLimit)

// callUntilStalled is like call, but unless --timeout is given it ends only when the
// peer has moved no data for a while.
func (c *caller) callUntilStalled(fn func(context.Context, *client.Client, *stallTimer) error) error {
	return c.stream(func(ctx context.Context, peer *client.Client) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		stall := &stallTimer{time.AfterFunc(stallLimit, func() { cancel(errStalled) })}
		defer stall.Stop()
		err := fn(ctx, peer, stall)
		if err != nil && errors.Is(context.Cause(ctx), errStalled) {
			return errors.Join(errStalled, err)
		}
		return err
	})
}

// stallTimer measures how long the peer has moved no data. It pauses during local
// reads and writes, so that a slow pipe does not count as a stall.
type stallTimer struct{ *time.Timer }

type ioFunc func([]byte) (int, error)

func (f ioFunc) Read(p []byte) (int, error)  { return f(p) }
func (f ioFunc) Write(p []byte) (int, error) { return f(p) }

func (t *stallTimer) pausedFor(f ioFunc) ioFunc {
	return func(p []byte) (int, error) {
		t.Stop()
		defer t.Reset(stallLimit)
		return f(p)
	}
}

func (t *stallTimer) writer(w io.Writer) io.Writer { return t.pausedFor(w.Write) }

// reader also ends with ctx, though r may block for ever.
func (t *stallTimer) reader(ctx context.Context, r io.Reader) io.Reader {
	return t.pausedFor(interruptible(ctx, r).Read)
}

// writeWhole gives path what fill writes, synced and with mode 0600, or leaves
// it as it was.
func writeWhole(path string, fill func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); path == "" || err == nil && !info.Mode().IsRegular() {
		return api.Errorf(api.ErrInvalid, "%q is not a regular file; name one, or - for standard output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".kith-partial-*")
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot create %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	if err := durable.Commit(file, path); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
