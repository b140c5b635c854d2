package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/guest"
	"example.com/kith/replication/groups"
)

const guestListTimeout = 3 * time.Second

// GroupHealth tells how the groups stand.
type GroupHealth interface {
	Survey(context.Context) []groups.Health
	Splits() []*kithv1.Group
}

// neededBy names the groups that cannot write without a peer.
func neededBy(survey []groups.Health, id peer.ID) (names []string) {
	for _, h := range survey {
		if slices.Contains(h.Needed, id) {
			names = append(names, h.Name)
		}
	}
	return names
}

// Access serves kith.v1.AccessService.
func Access(network *overlay.Network, mon *monitor.Monitor, guests *guest.Host, health GroupHealth) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterAccessServiceHandler(s, accessService{network, mon, guests, health})
	}
}

type accessService struct {
	network *overlay.Network
	monitor *monitor.Monitor
	guests  *guest.Host
	health  GroupHealth
}

func peerRef(mon *monitor.Monitor, id peer.ID) *kithv1.PeerRef {
	m, _ := mon.Member(id)
	return &kithv1.PeerRef{Id: id.String(), Name: m.Name}
}

func peerRefs(mon *monitor.Monitor, ids []peer.ID) (refs []*kithv1.PeerRef) {
	for _, id := range ids {
		refs = append(refs, peerRef(mon, id))
	}
	return refs
}

// resolvePeer also takes the full ID of a peer that has been forgotten.
func resolvePeer(mon *monitor.Monitor, text string) (peer.ID, error) {
	m, err := mon.Resolve(text)
	if id, bad := peer.Decode(text); errors.Is(err, api.ErrNotFound) && bad == nil {
		return id, nil
	}
	return m.ID, err
}

func (s accessService) Revoke(ctx context.Context, req *kithv1.RevokeRequest) (*kithv1.RevokeResponse, error) {
	// Without a quorum the list fails, and the revocation should have the time to say why.
	listing, cancel := context.WithTimeout(ctx, guestListTimeout)
	guests, unlisted := s.guests.Guests(listing)
	cancel()
	ref, id, record, err := resolveAmong(s.monitor, guests, req.GetPeer())
	if unlisted != nil && errors.Is(err, api.ErrNotFound) {
		err = unlisted
	}
	if err != nil {
		return nil, err
	}
	res := &kithv1.RevokeResponse{Peer: ref}
	// Where the overlay will refuse anyway, --force is the wrong advice.
	allowed := s.network.IsAdmin(s.network.ID()) && id != s.network.ID()
	if allowed && record == nil && !req.GetForce() && !s.network.IsRevoked(id) {
		if needing := neededBy(s.health.Survey(ctx), id); len(needing) > 0 {
			return nil, api.Errorf(api.ErrCondition, "without %s there would be no quorum in: %s. "+
				"Bring the other replicas back, or add peers, first; or revoke it anyway with --force", req.GetPeer(), strings.Join(needing, ", "))
		}
	}
	out, err := s.network.Revoke(ctx, id)
	res.Kept, res.CancelledInvitations = peerRefs(s.monitor, out.Kept), out.Cancelled
	for _, g := range guests {
		if i := slices.Index(out.Kept, peer.ID(g.Id)); i >= 0 {
			res.Kept[i] = guestRef(g)
		}
	}
	return res, err
}

func (s accessService) ListInvitations(ctx context.Context, _ *kithv1.ListInvitationsRequest) (*kithv1.ListInvitationsResponse, error) {
	open, err := s.network.Invitations(ctx)
	res := &kithv1.ListInvitationsResponse{}
	for _, i := range open {
		res.Invitations = append(res.Invitations, &kithv1.OpenInvitation{
			Id: i.ID, Role: i.Role, Uses: uint32(i.Uses), UsedBy: peerRefs(s.monitor, i.UsedBy),
			Issuer: peerRef(s.monitor, i.Issuer), Expires: timestamppb.New(i.Expires),
			Used: uint32(i.Used), Grants: i.Grants, Ephemeral: i.Ephemeral,
		})
	}
	return res, err
}

func (s accessService) CancelInvitation(ctx context.Context, req *kithv1.CancelInvitationRequest) (*kithv1.CancelInvitationResponse, error) {
	id, err := s.network.CancelInvitation(ctx, req.GetInvitation())
	return &kithv1.CancelInvitationResponse{Id: id}, err
}
