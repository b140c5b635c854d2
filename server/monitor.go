package server

import (
	"context"
	"sync"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/fleet"
)

const (
	// maxEventBacklog is how far a reader of events may fall behind.
	maxEventBacklog = 8192
	// maxNearby keeps a listing within one message, even with the largest attributes.
	maxNearby = 200
)

// Monitor serves kith.v1.MonitorService.
func Monitor(network *overlay.Network, mon *monitor.Monitor, broadcasts *fleet.Fleet) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterMonitorServiceHandler(s, monitorService{network, mon, broadcasts})
	}
}

type monitorService struct {
	network    *overlay.Network
	monitor    *monitor.Monitor
	broadcasts *fleet.Fleet
}

func (s monitorService) Events(ctx context.Context, req *kithv1.EventsRequest, stream kithv1connect.MonitorServiceEventsServerStream) error {
	backlog, overrun := make(chan *kithv1.EventsResponse, maxEventBacklog), make(chan struct{})
	cutOff := sync.OnceFunc(func() { close(overrun) })
	enqueue := func(res *kithv1.EventsResponse) {
		select {
		case backlog <- res:
		default:
			cutOff()
		}
	}
	defer s.monitor.Watch(func(m monitor.Member) { enqueue(s.event(m)) })()
	defer s.broadcasts.Watch(func(e fleet.Event) {
		broadcast := &kithv1.BroadcastEvent{Name: e.Name, Payload: e.Payload, PeerId: e.From, PeerName: e.FromName}
		enqueue(&kithv1.EventsResponse{Event: &kithv1.Event{Time: timestamppb.Now(), Kind: "broadcast", Broadcast: broadcast}})
	})()
	opening := []*kithv1.EventsResponse{{}}
	if req.GetCurrent() {
		for _, m := range s.monitor.Members() {
			opening = append(opening, s.event(m))
		}
	}
	for _, res := range opening {
		if err := stream.Send(res); err != nil {
			return err
		}
	}
	for {
		select {
		case res := <-backlog:
			if err := stream.Send(res); err != nil {
				return err
			}
		case <-overrun:
			return api.Errorf(api.ErrUnavailable, "more than %d events were left unread, so some are lost; ask again, with the current states", maxEventBacklog)
		case <-ctx.Done():
			return errStopping
		}
	}
}

func (s monitorService) event(m monitor.Member) *kithv1.EventsResponse {
	return &kithv1.EventsResponse{Event: &kithv1.Event{Time: timestamppb.Now(), Kind: "member", Member: memberMessage(s.network, s.monitor, m)}}
}

func (s monitorService) Nearby(_ context.Context, req *kithv1.NearbyRequest) (*kithv1.NearbyResponse, error) {
	near, further := s.monitor.Nearby(req.GetAttrs())
	res := &kithv1.NearbyResponse{}
	for _, r := range near[:min(len(near), maxNearby)] {
		res.Resources = append(res.Resources, &kithv1.NearbyResource{
			Resource: &kithv1.Resource{Name: r.Name, PeerId: r.Holder.ID.String(), PeerName: r.Holder.Name, Attrs: r.Attrs},
			Hops:     uint32(r.Hops), Updated: timestamppb.New(r.Updated), Availability: r.Holder.ARP.Availability,
		})
	}
	res.More = uint32(len(near) - len(res.Resources))
	for _, d := range further {
		res.Further = append(res.Further, &kithv1.Direction{PeerId: d.Via.ID.String(), PeerName: d.Via.Name, Hops: uint32(d.Hops)})
	}
	return res, nil
}
