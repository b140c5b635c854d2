package server

import (
	"context"
	"math"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/consensus/election"
	"example.com/kith/overlay/fleet"
)

// keepAliveEvery spaces the signs of life, by which a leader's process learns that its peer has frozen.
const keepAliveEvery = 4 * time.Second

// Fleet serves kith.v1.FleetService.
func Fleet(f *fleet.Fleet) Service {
	return func(s *connect.Server) { kithv1connect.RegisterFleetServiceHandler(s, fleetService{f}) }
}

type fleetService struct{ fleet *fleet.Fleet }

func fleetRequest(name string, data []byte, to *kithv1.Audience) fleet.Request {
	return fleet.Request{Name: name, Data: data, Where: to.GetWhere(), OnlyAlive: to.GetOnlyAlive(), Fanout: int(min(to.GetFanout(), math.MaxInt32))}
}

func outcomeMessage(o fleet.Outcome) *kithv1.FleetOutcome {
	msg := &kithv1.FleetOutcome{Reached: uint32(o.Reached), WithoutResponder: uint32(o.WithoutResponder)}
	for _, m := range o.Missing {
		msg.Missing = append(msg.Missing, &kithv1.MissingPeer{PeerId: m.Peer.String(), PeerName: m.PeerName, Reason: m.Reason})
	}
	return msg
}

func (s fleetService) Query(ctx context.Context, req *kithv1.QueryRequest, stream kithv1connect.FleetServiceQueryServerStream) error {
	ctx, cancel := withReplyMargin(ctx)
	defer cancel()
	outcome, err := s.fleet.Query(ctx, fleetRequest(req.GetName(), req.GetArgs(), req.GetAudience()), func(r fleet.Reply) error {
		return stream.Send(&kithv1.QueryResponse{News: &kithv1.QueryResponse_Reply{Reply: &kithv1.QueryReply{
			PeerId: r.Peer.String(), PeerName: r.PeerName, Data: r.Data, Error: r.Failure, Elapsed: durationpb.New(r.Elapsed),
		}}})
	})
	if err != nil {
		return err
	}
	return stream.Send(&kithv1.QueryResponse{News: &kithv1.QueryResponse_Outcome{Outcome: outcomeMessage(outcome)}})
}

func (s fleetService) Broadcast(ctx context.Context, req *kithv1.BroadcastRequest) (*kithv1.BroadcastResponse, error) {
	outcome, err := s.fleet.Broadcast(ctx, fleetRequest(req.GetName(), req.GetPayload(), req.GetAudience()))
	if err != nil {
		return nil, err
	}
	return &kithv1.BroadcastResponse{Outcome: outcomeMessage(outcome)}, nil
}

func (s fleetService) Elect(ctx context.Context, req *kithv1.ElectRequest, stream kithv1connect.FleetServiceElectServerStream) error {
	role, algorithm := election.Candidate, election.RepeatedEcho
	if req.GetObserve() {
		role = election.Observer
	}
	switch req.GetAlgorithm() {
	case "", "echo":
	case "extinction":
		algorithm = election.Extinction
	default:
		return api.Errorf(api.ErrInvalid, "%.40q is not an election algorithm; choose echo or extinction", req.GetAlgorithm())
	}
	participant, err := s.fleet.Elect(ctx, req.GetName(), role, algorithm)
	if err != nil {
		return err
	}
	defer participant.Close()
	keepAlive := time.NewTicker(keepAliveEvery)
	defer keepAlive.Stop()
	for {
		select {
		case <-participant.Changed():
		case <-keepAlive.C:
		case <-ctx.Done():
			return errStopping
		}
		now := participant.Leadership()
		if err := stream.Send(&kithv1.ElectResponse{LeaderId: now.Leader.String(), LeaderName: now.LeaderName, Leading: now.Leading}); err != nil {
			return err
		}
	}
}
