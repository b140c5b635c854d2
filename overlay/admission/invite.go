package admission

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/internal/maddr"
)

const (
	maxUses = 10000
	// maxGuestUses is higher, as guests are only counted.
	maxGuestUses = 1000000

	// What a token lists: enough to outlive its inviter, little enough to paste.
	tokenMembers    = 4
	tokenOwnAddrs   = 8
	tokenOtherAddrs = 3
)

// InviteOptions are the terms of an invitation.
type InviteOptions struct {
	Role string        // "member", the default, "admin" or "guest"
	Uses int           // how many peers may join with it; 1 by default
	TTL  time.Duration // 24 hours by default
	// Grants and Ephemeral are for guests.
	Grants    access.Grants
	Ephemeral bool
}

func (o InviteOptions) check() error {
	guest, limit := o.Role == "guest", maxUses
	if guest {
		limit = maxGuestUses
	}
	switch {
	case o.Role != "" && o.Role != "member" && o.Role != "admin" && !guest:
		return api.Errorf(api.ErrInvalid, "there is no role %.64q; choose member, admin or guest", o.Role)
	case !guest && (len(o.Grants) > 0 || o.Ephemeral):
		return api.Errorf(api.ErrInvalid, "only a guest has grants or is ephemeral; a member may do everything")
	case o.Uses < 0 || o.Uses > limit:
		return api.Errorf(api.ErrInvalid, "an invitation has from 1 to %d uses, not %d", limit, o.Uses)
	case o.TTL < 0:
		return api.Errorf(api.ErrInvalid, "an invitation's time to live must be positive, not %s", o.TTL)
	}
	return nil
}

// Invite records an invitation and returns its token. It needs an admin.
func (a *Admin) Invite(ctx context.Context, o InviteOptions) (string, error) {
	if err := o.check(); err != nil {
		return "", err
	}
	guest, uses, ttl := o.Role == "guest", uint32(cmp.Or(o.Uses, 1)), cmp.Or(o.TTL, 24*time.Hour)
	key, secret, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	err = a.administer(ctx, "invite", func(r *trust.Registry) error {
		if guest {
			return r.InviteGuests(key, trust.GuestTerms{Grants: o.Grants.Strings(), Ephemeral: o.Ephemeral}, uses, ttl)
		}
		return r.Invite(key, o.Role == "admin", uses, ttl)
	})
	if err != nil {
		return "", err
	}
	return trust.Token{Network: a.self.network, Secret: secret, Members: a.joinAddrs(), Guest: guest}.Encode()
}

// Invitation is an invitation that can still be used.
type Invitation struct {
	ID      string
	Issuer  peer.ID
	Role    string
	Uses    int
	Used    int
	UsedBy  []peer.ID // members only
	Expires time.Time
	trust.GuestTerms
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
		listed := Invitation{ID: i.ID, Issuer: i.Issuer, Role: "member", Uses: i.Uses, Used: i.Used, UsedBy: i.UsedBy, Expires: i.Expires}
		if i.Admin {
			listed.Role = "admin"
		} else if i.Guests != nil {
			listed.Role, listed.GuestTerms = "guest", *i.Guests
		}
		if i.Open(a.clock.Now()) {
			open = append(open, listed)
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
