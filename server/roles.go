package server

import (
	"cmp"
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
	"example.com/kith/internal/access"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/guest"
	"example.com/kith/overlay/overlaypb"
)

// Roles serves kith.v1.RoleService.
func Roles(network *overlay.Network, mon *monitor.Monitor, guests *guest.Host) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterRoleServiceHandler(s, roleService{network, mon, guests})
	}
}

type roleService struct {
	network *overlay.Network
	monitor *monitor.Monitor
	guests  *guest.Host
}

// resolveAmong is resolvePeer for members and guests. record is nil unless it is a
// guest. Guests choose their names, so none may pass for a member, or for an ID.
func resolveAmong(mon *monitor.Monitor, guests []*overlaypb.Guest, text string) (_ *kithv1.PeerRef, id peer.ID, record *overlaypb.Guest, _ error) {
	matching := func(match func(name, id string) bool) []*overlaypb.Guest {
		return slices.DeleteFunc(slices.Clone(guests), func(g *overlaypb.Guest) bool { return !match(g.Name, peer.ID(g.Id).String()) })
	}
	id, err := peer.Decode(text)
	found := matching(func(_, guestID string) bool { return guestID == id.String() })
	if err != nil {
		var m monitor.Member
		m, err = mon.Resolve(text)
		id, found = m.ID, matching(func(name, _ string) bool { return name == text })
		if err == nil && len(found) > 0 {
			return nil, "", nil, api.Errorf(api.ErrInvalid, "%q matches the member %s and the guest %s; give the peer ID", text, id, peer.ID(found[0].Id))
		}
		if errors.Is(err, api.ErrNotFound) && len(found) == 0 {
			found = matching(func(name, guestID string) bool {
				return strings.HasPrefix(name, text) || strings.HasPrefix(guestID, text)
			})
		}
	}
	switch {
	case len(found) > 1:
		return nil, "", nil, api.Errorf(api.ErrInvalid, "%q matches %d guests, such as %s and %s; give the peer ID", text, len(found), peer.ID(found[0].Id), peer.ID(found[1].Id))
	case len(found) == 1:
		return guestRef(found[0]), peer.ID(found[0].Id), found[0], nil
	case errors.Is(err, api.ErrNotFound):
		return nil, "", nil, api.Errorf(api.ErrNotFound, "no peer matches %q; `peer members` lists the members, and `peer access show` the guests too", text)
	}
	return peerRef(mon, id), id, nil, err
}

func guestRef(g *overlaypb.Guest) *kithv1.PeerRef {
	return &kithv1.PeerRef{Id: peer.ID(g.Id).String(), Name: g.Name}
}

// resolve finds a member or a guest, and no peer that is merely a well-formed ID.
func (s roleService) resolve(ctx context.Context, text string) (peer.ID, *overlaypb.Guest, error) {
	guests, err := s.guests.Guests(ctx)
	if err != nil {
		return "", nil, err
	}
	_, id, record, err := resolveAmong(s.monitor, guests, text)
	if _, known := s.monitor.Member(id); err == nil && record == nil && (!known || s.network.IsRevoked(id)) {
		err = api.Errorf(api.ErrNotFound, "%s is neither a member nor a guest", id)
	}
	return id, record, err
}

func (s roleService) guestAccess(g *overlaypb.Guest) *kithv1.Access {
	return &kithv1.Access{
		Peer: guestRef(g), Role: "guest", Grants: g.Grants, Ephemeral: g.Ephemeral, Invitation: g.Invitation,
		AdmittedBy: peerRef(s.monitor, peer.ID(g.AdmittedBy)), Admitted: timestamppb.New(time.UnixMilli(g.AdmittedUnixMs)),
	}
}

func (s roleService) ShowAccess(ctx context.Context, req *kithv1.ShowAccessRequest) (_ *kithv1.ShowAccessResponse, err error) {
	var members []peer.ID
	var guests []*overlaypb.Guest
	if req.Peer == "" {
		for _, m := range s.monitor.Members() {
			if m.State != monitor.Left && !s.network.IsRevoked(m.ID) {
				members = append(members, m.ID)
			}
		}
		guests, err = s.guests.Guests(ctx)
	} else if id, record, failure := s.resolve(ctx, req.Peer); record != nil {
		guests = append(guests, record)
	} else {
		members, err = append(members, id), failure
	}
	if err != nil {
		return nil, err
	}
	admins, err := s.guests.Admins(ctx)
	res := &kithv1.ShowAccessResponse{}
	for _, id := range members {
		role := "member"
		if slices.Contains(admins, id) {
			role = "admin"
		}
		res.Peers = append(res.Peers, &kithv1.Access{Peer: peerRef(s.monitor, id), Role: role})
	}
	for _, g := range guests {
		res.Peers = append(res.Peers, s.guestAccess(g))
	}
	rank := map[string]int{"admin": 0, "member": 1, "guest": 2}
	slices.SortFunc(res.Peers, func(a, b *kithv1.Access) int {
		return cmp.Or(rank[a.Role]-rank[b.Role], cmp.Compare(a.Peer.Name, b.Peer.Name), cmp.Compare(a.Peer.Id, b.Peer.Id))
	})
	return res, err
}

func (s roleService) SetAccess(ctx context.Context, req *kithv1.SetAccessRequest) (*kithv1.SetAccessResponse, error) {
	grants, err := access.ParseAll(req.Grants)
	if err != nil {
		return nil, err
	}
	id, record, err := s.resolve(ctx, req.Peer)
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, api.Errorf(api.ErrInvalid, "%s is a member, which may do everything; only a guest has grants", req.Peer)
	}
	if record, err = s.network.SetGrants(ctx, id, grants); err != nil {
		return nil, err
	}
	return &kithv1.SetAccessResponse{Access: s.guestAccess(record)}, nil
}

func (s roleService) Promote(ctx context.Context, req *kithv1.PromoteRequest) (*kithv1.PromoteResponse, error) {
	change, err := s.change(ctx, req.Peer, "admin", s.network.Promote)
	return &kithv1.PromoteResponse{Change: change}, err
}

func (s roleService) Demote(ctx context.Context, req *kithv1.DemoteRequest) (*kithv1.DemoteResponse, error) {
	change, err := s.change(ctx, req.Peer, "member", s.network.Demote)
	return &kithv1.DemoteResponse{Change: change}, err
}

func (s roleService) change(ctx context.Context, text, role string, apply func(context.Context, peer.ID) (admission.RoleChange, error)) (*kithv1.RoleChange, error) {
	id, record, err := s.resolve(ctx, text)
	// An admin that has been down for long is forgotten, and can still be demoted by its ID.
	if errors.Is(err, api.ErrNotFound) && id != "" && role == "member" {
		if admins, _ := s.guests.Admins(ctx); slices.Contains(admins, id) {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	if record != nil {
		return nil, api.Errorf(api.ErrInvalid, "%s is a guest; to make it a member, run `peer leave` there and invite it again", text)
	}
	out, err := apply(ctx, id)
	return &kithv1.RoleChange{Peer: peerRef(s.monitor, id), Role: role, Changed: out.Changed, Told: out.Told, CancelledInvitations: out.Cancelled}, err
}
