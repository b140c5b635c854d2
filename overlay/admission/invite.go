package admission

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/internal/maddr"
)

const (
	maxUses = 10000

	// What a token lists: enough to outlive its inviter, little enough to paste.
	tokenMembers    = 4
	tokenOwnAddrs   = 8
	tokenOtherAddrs = 3
)

// InviteOptions are the terms of an invitation.
type InviteOptions struct {
	Role string        // "member", the default, or "admin"
	Uses int           // how many peers may join with it; 1 by default
	TTL  time.Duration // 24 hours by default
}

// Invite records an invitation and returns its token. It needs an admin.
func (a *Admin) Invite(ctx context.Context, o InviteOptions) (string, error) {
	switch {
	case o.Role != "" && o.Role != "member" && o.Role != "admin":
		return "", api.Errorf(api.ErrInvalid, "there is no role %q; choose member or admin", o.Role)
	case o.Uses < 0 || o.Uses > maxUses:
		return "", api.Errorf(api.ErrInvalid, "an invitation has from 1 to %d uses, not %d", maxUses, o.Uses)
	case o.TTL < 0:
		return "", api.Errorf(api.ErrInvalid, "an invitation's time to live must be positive, not %s", o.TTL)
	}
	key, secret, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	err = a.administer(ctx, "invite", func(r *trust.Registry) error {
		return r.Invite(key, o.Role == "admin", uint32(cmp.Or(o.Uses, 1)), cmp.Or(o.TTL, 24*time.Hour))
	})
	if err != nil {
		return "", err
	}
	return trust.Token{Network: a.self.network, Secret: secret, Members: a.joinAddrs()}.Encode()
}

// Invitation is an invitation that can still be used.
type Invitation struct {
	ID      string
	Issuer  peer.ID
	Role    string
	Uses    int
	UsedBy  []peer.ID
	Expires time.Time
}

// Invitations lists the open invitations, soonest to expire first. It needs an admin.
func (a *Admin) Invitations(ctx context.Context) ([]Invitation, error) {
	var all []trust.Invitation
	err := a.administer(ctx, "list invitations", func(r *trust.Registry) (err error) {
		all, err = r.Invitations()
		return err
	})
	if err != nil {
		return nil, err
	}
	var open []Invitation
	for _, i := range all {
		role := "member"
		if i.Admin {
			role = "admin"
		}
		if i.Open(a.clock.Now()) {
			open = append(open, Invitation{ID: i.ID, Issuer: i.Issuer, Role: role, Uses: i.Uses, UsedBy: i.UsedBy, Expires: i.Expires})
		}
	}
	return open, nil
}

// CancelInvitation closes an invitation, given its token or a unique prefix of
// its ID, and returns the ID. It needs an admin.
func (a *Admin) CancelInvitation(ctx context.Context, which string) (id string, err error) {
	if trust.LooksLikeToken(which) {
		token, err := trust.ParseToken(which)
		if err != nil {
			return "", err
		}
		which = token.InvitationID()
	}
	err = a.administer(ctx, "cancel an invitation", func(r *trust.Registry) (err error) {
		id, err = r.Cancel(which)
		return err
	})
	return id, err
}

// joinAddrs lists members that a newcomer may dial. Relays carry members
// only, so relayed addresses are of no use to it.
func (a *Admin) joinAddrs() []peer.AddrInfo {
	var members []peer.AddrInfo
	limit := tokenOwnAddrs
	for _, c := range a.contacts() {
		direct := ma.FilterAddrs(c.Addrs(), func(addr ma.Multiaddr) bool {
			return !maddr.IsRelayed(addr) && (!maddr.IsLocal(addr) || c.Near || c.ID == a.self.id || addr.Equal(c.LastDialled))
		})
		if len(direct) > 0 && len(members) < tokenMembers {
			members = append(members, peer.AddrInfo{ID: c.ID, Addrs: variedAddrs(direct, limit)})
		}
		limit = tokenOtherAddrs
	}
	return members
}

// variedAddrs returns up to limit of addrs, with one of each transport before
// a second of any: the newcomer's network may pass only one.
func variedAddrs(addrs []ma.Multiaddr, limit int) []ma.Multiaddr {
	var first, rest []ma.Multiaddr
	seen := map[string]bool{}
	for _, addr := range addrs {
		if t := maddr.Transport(addr); !seen[t] {
			seen[t], first = true, append(first, addr)
		} else {
			rest = append(rest, addr)
		}
	}
	return append(first, rest...)[:min(len(addrs), limit)]
}
