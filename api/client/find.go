package client

import (
	"context"
	"iter"
	"math"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
)

// Match is a resource that Find found.
type Match struct {
	Resource
	// Availability is its holder's, in 0..1.
	Availability float64 `json:"availability"`
	// RTTMillis is the round trip to the holder, or nil if it was never measured.
	RTTMillis *float64 `json:"rtt_ms"`
	// AgeMillis is the time since the holder last told of the resource.
	AgeMillis float64 `json:"age_ms"`
}

// Found is the result of Find.
type Found struct {
	// Matches are best first.
	Matches []Match
	// Unheard names the peers that were asked and gave no answer, or only a part.
	Unheard []string
}

// Find returns up to limit live resources that match a CEL expression, such as
// `attrs.kind == "gpu" && attrs.vram_gb >= 24`. A limit of 0 means 20. It is no
// error if none matches.
func (c *Client) Find(ctx context.Context, expression string, limit int) (Found, error) {
	res, err := read(ctx, c.resources().Find, &kithv1.FindRequest{Expression: expression, Limit: int32(min(max(limit, math.MinInt32), math.MaxInt32))})
	if err != nil {
		return Found{}, err
	}
	return Found{convertAll(res.GetMatches(), toMatch), res.GetUnheard()}, nil
}

func toMatch(m *kithv1.ResourceMatch) Match {
	match := Match{Resource: toResource(m.GetResource()), Availability: m.GetAvailability(), AgeMillis: inMillis(m.GetAge().AsDuration())}
	if m.GetRtt() != nil {
		match.RTTMillis = new(inMillis(m.GetRtt().AsDuration()))
	}
	return match
}

func inMillis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Forwarding says what Forward carries, and from where.
type Forwarding struct {
	// Name is that of a resource with a port.
	Name string
	// Listen is HOST:PORT on the peer's machine. Port 0 picks a free one.
	Listen string
	// Wait is set to listen even if nobody offers the service yet.
	Wait bool
}

// ForwardEvent tells how a forwarding stands.
type ForwardEvent struct {
	// Listen is the address that was bound.
	Listen string `json:"listen"`
	// Holder takes new connections. If it is nil, Problem says why nobody does.
	Holder  *Resource `json:"holder,omitempty"`
	Problem string    `json:"problem,omitempty"`
}

// Forward has the peer listen, and carry each connection to a live holder of a
// service, until ctx or the loop ends. The first event says that it listens.
// An error is the last thing yielded.
func (c *Client) Forward(ctx context.Context, f Forwarding) iter.Seq2[ForwardEvent, error] {
	return func(yield func(ForwardEvent, error) bool) {
		_, err := read(ctx, func(ctx context.Context, req *kithv1.ForwardRequest) (none struct{}, err error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stream, err := c.resources().Forward(ctx, req)
			if err != nil {
				return none, err
			}
			defer stream.Close()
			for {
				res, err := stream.Receive()
				if err != nil || !yield(toForwardEvent(res), nil) {
					return none, err
				}
			}
		}, &kithv1.ForwardRequest{Name: f.Name, Listen: f.Listen, Wait: f.Wait})
		if err != nil && ctx.Err() == nil {
			yield(ForwardEvent{}, err)
		}
	}
}

func toForwardEvent(res *kithv1.ForwardResponse) ForwardEvent {
	event := ForwardEvent{Listen: res.GetListen(), Problem: res.GetProblem()}
	if res.GetHolder() != nil {
		event.Holder = new(toResource(res.GetHolder()))
	}
	return event
}
