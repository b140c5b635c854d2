package client

import (
	"context"
	"iter"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// EventKind says what an event is about. Later versions add kinds, so ignore
// those that you do not know.
type EventKind string

// The kinds of event.
const (
	// MemberEvent means that a member is new, or has changed its state.
	MemberEvent EventKind = "member"
	// BroadcastEvent means that a member has called Broadcast.
	BroadcastEvent EventKind = "broadcast"
)

// Event is a change, as the client's peer learned of it.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Member is set for a MemberEvent.
	Member *Member `json:"member,omitempty"`
	// Broadcast is set for a BroadcastEvent.
	Broadcast *Broadcast `json:"broadcast,omitempty"`
}

// Broadcast is what a member has sent to the others.
type Broadcast struct {
	Name    string `json:"name"`
	Payload []byte `json:"payload_base64"`
	// Text is the Payload again. In JSON, what is not UTF-8 is replaced.
	Text string `json:"payload"`
	// PeerID and PeerName are the sender's.
	PeerID   string `json:"peer_id"`
	PeerName string `json:"peer_name"`
}

// Nearby is what the client's peer knows of the resources around it.
type Nearby struct {
	// Resources are the matches, nearest first, and at most 200.
	Resources []NearbyResource `json:"resources"`
	// More is how many matches were left out.
	More int `json:"more"`
	// Further tells, if nothing matches, where something probably does.
	Further []Direction `json:"further"`
}

// NearbyResource is a resource that dissemination has brought to the client's peer.
type NearbyResource struct {
	Resource
	// Hops is the number of links to the holder.
	Hops int `json:"hops"`
	// Updated is when the holder last published the resource.
	Updated time.Time `json:"updated"`
	// Availability is the holder's.
	Availability float64 `json:"availability"`
}

// Direction is a neighbour behind which a match probably lies.
type Direction struct {
	PeerID   string `json:"peer_id"`
	PeerName string `json:"peer_name"`
	// Hops is the least distance at which it can be.
	Hops int `json:"hops"`
}

func (c *Client) monitor() kithv1connect.MonitorServiceClient {
	return kithv1connect.NewMonitorServiceClient(c.rpc)
}

// Events yields changes until ctx ends or the loop does. With current, it
// begins with each member in its present state. If the peer stops, or the
// caller falls too far behind, it ends with an api.ErrUnavailable.
func (c *Client) Events(ctx context.Context, current bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		_, err := read(ctx, func(ctx context.Context, req *kithv1.EventsRequest) (none struct{}, err error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stream, err := c.monitor().Events(ctx, req)
			if err != nil {
				return none, err
			}
			defer stream.Close()
			for {
				res, err := stream.Receive()
				if err != nil || res.GetEvent() != nil && !yield(toEvent(res.GetEvent()), nil) {
					return none, err
				}
			}
		}, &kithv1.EventsRequest{Current: current})
		if err != nil && ctx.Err() == nil {
			yield(Event{}, err)
		}
	}
}

func toEvent(e *kithv1.Event) Event {
	event := Event{Time: e.GetTime().AsTime(), Kind: EventKind(e.GetKind())}
	if e.GetMember() != nil {
		event.Member = new(toMember(e.GetMember()))
	}
	if b := e.GetBroadcast(); b != nil {
		event.Broadcast = &Broadcast{b.GetName(), nonNilBytes(b.GetPayload()), string(b.GetPayload()), b.GetPeerId(), b.GetPeerName()}
	}
	return event
}

// Nearby lists the resources with all of attrs that the client's peer has
// heard of. It asks no other peer, so far resources may be missing.
func (c *Client) Nearby(ctx context.Context, attrs map[string]string) (Nearby, error) {
	res, err := read(ctx, c.monitor().Nearby, &kithv1.NearbyRequest{Attrs: attrs})
	if err != nil {
		return Nearby{}, err
	}
	return Nearby{
		Resources: convertAll(res.GetResources(), func(r *kithv1.NearbyResource) NearbyResource {
			return NearbyResource{toResource(r.GetResource()), int(r.GetHops()), r.GetUpdated().AsTime(), r.GetAvailability()}
		}),
		More: int(res.GetMore()),
		Further: convertAll(res.GetFurther(), func(d *kithv1.Direction) Direction {
			return Direction{d.GetPeerId(), d.GetPeerName(), int(d.GetHops())}
		}),
	}, nil
}
