package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/socket"
)

// caller reaches the running peer, and ends a call at --timeout or a signal.
type caller struct{ flags *globalFlags }

// call gives fn a client of the running peer, and a context that ends with
// --timeout or a signal.
func (c *caller) call(fn func(context.Context, *client.Client) error) error {
	return c.transfer(func(ctx context.Context, peer *client.Client) error {
		ctx, cancel := context.WithTimeout(ctx, c.flags.timeout)
		defer cancel()
		return fn(ctx, peer)
	})
}

// transfer is like call, but leaves it to fn to apply --timeout.
func (c *caller) transfer(fn func(context.Context, *client.Client) error) error {
	if c.flags.timeout <= 0 {
		return api.Errorf(api.ErrInvalid, "--timeout is %s; it must be positive, such as 30s", c.flags.timeout)
	}
	peer, err := c.client()
	if err != nil {
		return err
	}
	defer peer.Close()
	ctx, stop := untilSignal()
	defer stop()
	return fn(ctx, peer)
}

// stream is like call, but --timeout ends the context only if it was given.
func (c *caller) stream(fn func(context.Context, *client.Client) error) error {
	peer, err := c.client()
	if err != nil {
		return err
	}
	defer peer.Close()
	return c.unbounded(func(ctx context.Context) error { return fn(ctx, peer) })
}

// unbounded gives fn a context that ends with a signal, and with --timeout only
// if that was given.
func (c *caller) unbounded(fn func(context.Context) error) error {
	ctx, stop := untilSignal()
	defer stop()
	if c.flags.running.Flags().Changed("timeout") {
		if c.flags.timeout <= 0 {
			return api.Errorf(api.ErrInvalid, "--timeout is %s; it must be positive, such as 30s", c.flags.timeout)
		}
		// Not a deadline: the peer would learn of that, and end a stream with an error first.
		defer time.AfterFunc(c.flags.timeout, stop).Stop()
	}
	return fn(ctx)
}

// allowFor lengthens the default timeout for a write of so many bytes.
func (c *caller) allowFor(bytes int) {
	if !c.flags.running.Flags().Changed("timeout") {
		c.flags.timeout += socket.Allowance(bytes)
	}
}

// untilSignal returns a context that ends at SIGINT, SIGTERM or one of more. A
// second signal ends the process at once.
func untilSignal(more ...os.Signal) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), append(more, os.Interrupt, syscall.SIGTERM)...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
