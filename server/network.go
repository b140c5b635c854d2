package server

import (
	"cmp"
	"context"
	"slices"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
)

// Leave takes the peer out of the network, and reports whether the network has stored that.
type Leave func(ctx context.Context, force bool) (recorded bool, err error)

// Network serves kith.v1.NetworkService.
func Network(network *overlay.Network, mon *monitor.Monitor, leave Leave) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterNetworkServiceHandler(s, networkService{network, mon, leave})
	}
}

type networkService struct {
	network *overlay.Network
	monitor *monitor.Monitor
	leave   Leave
}

func (s networkService) Status(context.Context, *kithv1.StatusRequest) (*kithv1.StatusResponse, error) {
	id := s.network.ID()
	self, _ := s.monitor.Member(id) // the local peer is always known
	res := &kithv1.StatusResponse{Id: id.String(), Name: self.Name, NetworkId: s.network.NetworkID(), Role: "member"}
	res.NetworkLoad = s.monitor.Load()
	if s.network.IsAdmin(id) {
		res.Role = "admin"
	}
	for _, addr := range s.network.Addrs() {
		res.Addrs = append(res.Addrs, addr.String()+"/p2p/"+res.Id)
	}
	return res, nil
}

func (s networkService) Members(context.Context, *kithv1.MembersRequest) (*kithv1.MembersResponse, error) {
	res := &kithv1.MembersResponse{}
	for _, m := range s.monitor.Members() {
		res.Members = append(res.Members, memberMessage(s.network, s.monitor, m))
	}
	slices.SortFunc(res.Members, func(a, b *kithv1.Member) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return res, nil
}

func memberMessage(network *overlay.Network, mon *monitor.Monitor, m monitor.Member) *kithv1.Member {
	message := &kithv1.Member{
		Id:     m.ID.String(),
		Name:   m.Name,
		State:  m.State.String(),
		Labels: m.Labels,
		Arp: &kithv1.ARP{
			Availability: m.ARP.Availability,
			Reliability:  m.ARP.Reliability,
			Performance:  m.ARP.Performance,
			Score:        m.ARP.Score,
		},
		Local:   m.ID == network.ID(),
		Since:   timestamppb.New(m.Since),
		Updated: timestamppb.New(m.Updated),
	}
	if m.RTT > 0 {
		message.Rtt = durationpb.New(m.RTT)
	}
	path, _ := network.Path(m.ID)
	message.Path = path.Kind
	if path.Relay != "" {
		message.Relay = peerRef(mon, path.Relay)
	}
	return message
}

func (s networkService) Invite(ctx context.Context, req *kithv1.InviteRequest) (*kithv1.InviteResponse, error) {
	grants, err := access.ParseAll(req.GetGrants())
	if err != nil {
		return nil, err
	}
	token, err := s.network.Invite(ctx, admission.InviteOptions{
		Role: req.GetRole(), Uses: int(req.GetUses()), TTL: req.GetTtl().AsDuration(), Grants: grants, Ephemeral: req.GetEphemeral(),
	})
	return &kithv1.InviteResponse{Token: token}, err
}

func (s networkService) Leave(ctx context.Context, req *kithv1.LeaveRequest) (*kithv1.LeaveResponse, error) {
	recorded, err := s.leave(ctx, req.GetForce())
	return &kithv1.LeaveResponse{Id: s.network.ID().String(), Recorded: recorded}, err
}
