package client

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	kithv1 "example.com/kith/api/kith/v1"
)

// Forwarding says what Forward carries, and from where.
type Forwarding struct {
	// Name is that of a service.
	Name string
	// Listen is HOST:PORT on the peer's machine. Port 0 picks a free one.
	Listen string
	// Wait is set to listen even if nobody offers the service yet.
	Wait bool
	// Peer, unless empty, is the only holder that will do: its name or its ID.
	Peer string
	// UDP carries datagrams. A client's session ends after IdleTimeout without
	// one, by default a minute.
	UDP         bool
	IdleTimeout time.Duration
}

// ForwardEvent tells how a forwarding stands.
type ForwardEvent struct {
	// Listen is the address that was bound.
	Listen string `json:"listen"`
	// Holder took the last connection, or would take the first. If it is nil,
	// Problem says why nobody does.
	Holder  *Resource `json:"holder,omitempty"`
	Problem string    `json:"problem,omitempty"`
}

// Forward has the peer listen, and carry each connection to a live holder of a
// service, until ctx or the loop ends. The first event says that it listens.
// An error is the last thing yielded.
func (c *Client) Forward(ctx context.Context, f Forwarding) iter.Seq2[ForwardEvent, error] {
	req := &kithv1.ForwardRequest{Name: f.Name, Listen: f.Listen, Wait: f.Wait, Peer: f.Peer, Udp: f.UDP, IdleTimeout: durationpb.New(f.IdleTimeout)}
	return follow(ctx, c.resources().Forward, req, toForwardEvent)
}

func toForwardEvent(res *kithv1.ForwardResponse) ForwardEvent {
	event := ForwardEvent{Listen: res.GetListen(), Problem: res.GetProblem()}
	if res.GetHolder() != nil {
		event.Holder = new(toResource(res.GetHolder()))
	}
	return event
}

// follow yields the messages of a stream that has no end of its own, and may be silent for long.
func follow[Req proto.Message, Res, Event any, Stream interface {
	Receive() (Res, error)
	Close() error
}](ctx context.Context, open func(context.Context, Req) (Stream, error), req Req, convert func(Res) Event) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		none, err := read(ctx, func(ctx context.Context, req Req) (none Event, err error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stream, err := open(ctx, req)
			if err != nil {
				return none, err
			}
			defer stream.Close()
			for {
				res, err := stream.Receive()
				if err != nil || !yield(convert(res), nil) {
					return none, err
				}
			}
		}, req)
		if err != nil && ctx.Err() == nil {
			yield(none, err)
		}
	}
}
