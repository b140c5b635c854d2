package trust

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/overlay/overlaypb"
)

const maxGuestName = 255

// GuestTerms are what an invitation gives each guest that uses it.
type GuestTerms struct {
	Grants    []string
	Ephemeral bool
}

// String is for the audit trail.
func (t GuestTerms) String() string {
	text := "role guest, " + describeGrants(t.Grants)
	if t.Ephemeral {
		text += ", ephemeral"
	}
	return text
}

func describeGrants(grants []string) string {
	return "allow " + cmp.Or(strings.Join(grants, " "), "nothing")
}

// VerifyGuest returns the guest that chain proves: a guest's certificate, and then
// its issuer's chain. The issuer may have been revoked since. The guests that it
// admitted while it could have records in the ledger, and no others do.
func (a *Authority) VerifyGuest(chain Chain) (id peer.ID, ephemeral bool, err error) {
	if len(chain) == 0 {
		return "", false, errors.New("there is no certificate")
	}
	issuers, err := verifyChain(a.network, chain[1:])
	if err != nil {
		return "", false, err
	}
	var cert pb.GuestCertificate
	if err := open(issuers[0].ID, chain[0], &cert); err != nil {
		return "", false, err
	}
	id, err = peer.IDFromBytes(cert.Subject)
	switch {
	case err != nil:
		return "", false, fmt.Errorf("a certificate names no peer: %w", err)
	case peer.ID(cert.Network) != a.network:
		return "", false, ErrForeign
	case !issuers[0].Admin:
		return "", false, errors.New("a certificate was not issued by an admin")
	case a.Revoked(id):
		return id, false, fmt.Errorf("%s was %w", id, ErrRevoked)
	}
	return id, cert.Ephemeral, nil
}

// InviteGuests is Invite for guests.
func (r *Registry) InviteGuests(key ed25519.PublicKey, terms GuestTerms, uses uint32, ttl time.Duration) error {
	if err := r.auditInvitation(key, terms.String(), uses, ttl); err != nil {
		return err
	}
	return r.record(ledger.GuestInvitationPrefix+InvitationID(key), &pb.GuestInvitation{
		Key: key, Grants: terms.Grants, Ephemeral: terms.Ephemeral, Uses: uses, ExpiresUnixMs: r.now.Add(ttl).UnixMilli(),
	})
}

// judgeForGuests is judge. Guests are counted and not listed, so that thousands
// leave nothing behind, and Revoke cancels the invitation of one outright.
func (r *Registry) judgeForGuests(id string, state *pb.InvitationState) Invitation {
	var terms pb.GuestInvitation
	issuer, err := r.authority.openInvitation(state.Invitation, &terms)
	return Invitation{
		ID: id, Issuer: issuer, Guests: &GuestTerms{terms.Grants, terms.Ephemeral}, Uses: int(terms.Uses), Used: int(state.UsedByGuests),
		Expires: time.UnixMilli(terms.ExpiresUnixMs), Cancelled: state.Cancelled || err != nil || InvitationID(terms.Key) != id,
		name: ledger.GuestInvitationPrefix + id, state: state,
	}
}

// RedeemGuest is Redeem for a guest.
func (r *Registry) RedeemGuest(claim *pb.Claim, name string) (Chain, error) {
	subject, err := r.authority.CheckClaim(claim)
	if err != nil {
		return nil, err
	}
	if api.CheckName("guest", name) != nil || len(name) > maxGuestName || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return nil, api.Errorf(api.ErrDenied, "a guest's name must be printable, and have 1 to %d bytes", maxGuestName)
	}
	id := InvitationID(claim.Key)
	guest, err := r.Guests().Get(subject)
	if err == nil && guest.GetInvitation() != id {
		guest, err = r.admitGuest(id, subject, name)
	}
	if err != nil {
		return nil, err
	}
	cert, err := sign(r.signer.Key, &pb.GuestCertificate{Network: []byte(r.signer.Network), Subject: guest.Id, Ephemeral: guest.Ephemeral})
	return append(Chain{cert}, r.signer.Chain...), err
}

func (r *Registry) admitGuest(invitation string, id peer.ID, name string) (*pb.Guest, error) {
	state := new(pb.InvitationState)
	found, err := r.get(ledger.GuestInvitationPrefix+invitation, state)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errUnknownInvitation
	}
	inv := r.judgeForGuests(invitation, state)
	if err := inv.check(r.now, false); err != nil {
		return nil, err
	}
	state.UsedByGuests++
	if err := r.put(inv.name, state); err != nil {
		return nil, err
	}
	guest := &pb.Guest{
		Id: []byte(id), Name: name, Grants: inv.Guests.Grants, Ephemeral: inv.Guests.Ephemeral,
		Invitation: invitation, AdmittedBy: []byte(r.signer.ID), AdmittedUnixMs: r.now.UnixMilli(),
	}
	return guest, cmp.Or(r.Guests().Put(guest), r.tx.Audit(ledger.Act{
		Action: "admit", Subject: id.String(), SubjectName: name, Detail: fmt.Sprintf("%s, invitation %s", inv.Guests, invitation), Routine: guest.Ephemeral || inv.Uses > 1,
	}))
}

// SetGrants replaces a guest's grants, and returns its record.
func (r *Registry) SetGrants(id peer.ID, grants []string) (*pb.Guest, error) {
	guest, err := r.Guests().Get(id)
	if guest == nil {
		return nil, cmp.Or(err, api.Errorf(api.ErrNotFound, "%s is not a guest", id))
	}
	if slices.Equal(guest.Grants, grants) {
		return guest, nil
	}
	guest.Grants = grants
	return guest, cmp.Or(r.Guests().Put(guest), r.tx.Audit(ledger.Act{Action: "access set", Subject: id.String(), SubjectName: guest.Name, Detail: describeGrants(grants)}))
}

// Guests returns the guests' records.
func (r *Registry) Guests() Guests { return Guests{r.records} }

// revokeGuest deletes the subject's record, if it is a guest, and lists the guests
// that it admitted, if it is an admin. It returns a guest's name.
func (r *Registry) revokeGuest(subject peer.ID, invitations []Invitation, out *Outcome) (name string, err error) {
	all, err := r.Guests().All()
	if err != nil {
		return "", err
	}
	for _, guest := range all {
		if peer.ID(guest.AdmittedBy) == subject {
			out.Kept = append(out.Kept, peer.ID(guest.Id))
		}
		if peer.ID(guest.Id) != subject {
			continue
		}
		for _, inv := range invitations {
			if inv.ID == guest.Invitation && inv.Open(r.now) {
				out.Cancelled = append(out.Cancelled, inv.ID)
				if err := r.cancel(inv); err != nil {
					return "", err
				}
			}
		}
		name, err = guest.Name, r.Guests().change(subject, nil)
	}
	return name, err
}
