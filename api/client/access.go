package client

import (
	"context"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// PeerRef names a peer. Name is empty if it is no longer known.
type PeerRef struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func toPeerRef(p *kithv1.PeerRef) PeerRef { return PeerRef{p.GetId(), p.GetName()} }

// Revocation says whom Revoke expelled, and what else that did.
type Revocation struct {
	PeerRef
	// Kept lists the members and guests whom the peer admitted. They stay.
	Kept []PeerRef `json:"kept"`
	// CancelledInvitations lists the open invitations that it had issued or used.
	CancelledInvitations []string `json:"cancelled_invitations"`
}

// OpenInvitation is an invitation that can still be used.
type OpenInvitation struct {
	ID        string    `json:"id"`
	Role      Role      `json:"role"`
	Uses      int       `json:"uses"`
	Used      int       `json:"used"`
	UsedBy    []PeerRef `json:"used_by"` // guests are only counted
	Issuer    PeerRef   `json:"issuer"`
	Expires   time.Time `json:"expires"`
	Grants    []string  `json:"grants"`
	Ephemeral bool      `json:"ephemeral"`
}

func (c *Client) access() kithv1connect.AccessServiceClient {
	return kithv1connect.NewAccessServiceClient(c.rpc)
}

// Revoke expels a peer for good, given its name, its ID or a unique prefix of
// either. It needs an admin and a quorum, and is safe to repeat. Without force
// it fails with api.ErrCondition if that would cost a group its quorum.
func (c *Client) Revoke(ctx context.Context, peer string, force bool) (Revocation, error) {
	res, err := write(ctx, c.access().Revoke, &kithv1.RevokeRequest{Peer: peer, Force: force})
	if err != nil {
		return Revocation{}, err
	}
	return Revocation{
		PeerRef:              toPeerRef(res.GetPeer()),
		Kept:                 convertAll(res.GetKept(), toPeerRef),
		CancelledInvitations: append([]string{}, res.GetCancelledInvitations()...),
	}, nil
}

// Invitations lists the open invitations, soonest to expire first. It needs an
// admin and a quorum.
func (c *Client) Invitations(ctx context.Context) ([]OpenInvitation, error) {
	res, err := read(ctx, c.access().ListInvitations, &kithv1.ListInvitationsRequest{})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetInvitations(), func(i *kithv1.OpenInvitation) OpenInvitation {
		return OpenInvitation{
			ID: i.GetId(), Role: Role(i.GetRole()), Uses: int(i.GetUses()), UsedBy: convertAll(i.GetUsedBy(), toPeerRef),
			Issuer: toPeerRef(i.GetIssuer()), Expires: i.GetExpires().AsTime(),
			Used: max(int(i.GetUsed()), len(i.GetUsedBy())), Grants: append([]string{}, i.GetGrants()...), Ephemeral: i.GetEphemeral(),
		}
	}), nil
}

// CancelInvitation closes an invitation, given its token or a unique prefix of
// its ID, and returns the ID. It needs an admin and a quorum.
func (c *Client) CancelInvitation(ctx context.Context, invitation string) (id string, err error) {
	res, err := write(ctx, c.access().CancelInvitation, &kithv1.CancelInvitationRequest{Invitation: invitation})
	return res.GetId(), err
}
