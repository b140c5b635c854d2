package client

import (
	"context"
	"errors"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Access is what one peer may do. Beyond Role, it describes guests only.
type Access struct {
	PeerRef
	Role       Role      `json:"role"`
	Grants     []string  `json:"grants"`
	Ephemeral  bool      `json:"ephemeral"`
	AdmittedBy PeerRef   `json:"admitted_by,omitzero"`
	Admitted   time.Time `json:"admitted,omitzero"`
	// Invitation is the ID of the one that it used.
	Invitation string `json:"invitation,omitempty"`
}

func toAccess(a *kithv1.Access) Access {
	return Access{
		PeerRef: toPeerRef(a.GetPeer()), Role: Role(a.GetRole()), Grants: append([]string{}, a.GetGrants()...), Ephemeral: a.GetEphemeral(),
		AdmittedBy: toPeerRef(a.GetAdmittedBy()), Admitted: timeOrZero(a.GetAdmitted()), Invitation: a.GetInvitation(),
	}
}

// RoleChange is what Promote or Demote did.
type RoleChange struct {
	PeerRef
	Role Role `json:"role"`
	// Changed is false if the peer had that role already.
	Changed bool `json:"changed"`
	// Told says that the peer has its new certificate. If not, it gets that from the next member it meets.
	Told bool `json:"told"`
	// CancelledInvitations lists the open invitations that a demoted admin had issued.
	CancelledInvitations []string `json:"cancelled_invitations"`
}

func toRoleChange(c *kithv1.RoleChange) RoleChange {
	return RoleChange{toPeerRef(c.GetPeer()), Role(c.GetRole()), c.GetChanged(), c.GetTold(), append([]string{}, c.GetCancelledInvitations()...)}
}

func (c *Client) roles() kithv1connect.RoleServiceClient {
	return kithv1connect.NewRoleServiceClient(c.rpc)
}

// AllAccess lists the admins, the members and then the guests. It needs a quorum.
// On a guest it lists that guest alone.
func (c *Client) AllAccess(ctx context.Context) ([]Access, error) {
	res, err := read(ctx, c.roles().ShowAccess, &kithv1.ShowAccessRequest{})
	return convertAll(res.GetPeers(), toAccess), err
}

// Access describes one peer, given its name, its ID or a unique prefix of either.
func (c *Client) Access(ctx context.Context, peer string) (Access, error) {
	if peer == "" {
		return Access{}, api.Errorf(api.ErrInvalid, "the peer's name is empty")
	}
	res, err := read(ctx, c.roles().ShowAccess, &kithv1.ShowAccessRequest{Peer: peer})
	if err != nil {
		return Access{}, err
	}
	if len(res.GetPeers()) != 1 {
		return Access{}, errors.New("the answer does not describe one peer")
	}
	return toAccess(res.GetPeers()[0]), nil
}

// SetAccess replaces a guest's grants, such as "read:app/*". Within ten seconds every
// member that has a quorum holds it to them. It needs an admin and a quorum.
func (c *Client) SetAccess(ctx context.Context, peer string, grants []string) (Access, error) {
	res, err := write(ctx, c.roles().SetAccess, &kithv1.SetAccessRequest{Peer: peer, Grants: grants})
	return toAccess(res.GetAccess()), err
}

// Promote makes a running member an admin. It needs an admin and a quorum.
func (c *Client) Promote(ctx context.Context, peer string) (RoleChange, error) {
	res, err := write(ctx, c.roles().Promote, &kithv1.PromoteRequest{Peer: peer})
	return toRoleChange(res.GetChange()), err
}

// Demote makes an admin a member. It needs an admin and a quorum. An admin that
// demotes itself gets api.ErrCondition unless another is running.
func (c *Client) Demote(ctx context.Context, peer string) (RoleChange, error) {
	res, err := write(ctx, c.roles().Demote, &kithv1.DemoteRequest{Peer: peer})
	return toRoleChange(res.GetChange()), err
}
