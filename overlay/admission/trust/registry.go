package trust

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/overlay/overlaypb"
)

const (
	rosterPrefix    = "roster/"
	revocationsName = "revocations"

	// maxInvitations keeps a revocation, which reads them all, within one transaction.
	maxInvitations = 500
)

// Registry is an admin's view of the ledger during one transaction.
type Registry struct {
	tx        ledger.Tx
	signer    Signer
	now       time.Time
	authority *Authority
}

// OpenRegistry reads the ledger's revocations, and fails if they expel the
// signer. That read orders every admission before or after a revocation, so
// none is missing from the list of those that stay valid.
func OpenRegistry(tx ledger.Tx, signer Signer, known []*pb.SignedRecord, now time.Time) (*Registry, error) {
	r := &Registry{tx: tx, signer: signer, now: now, authority: NewAuthority(signer.Network)}
	var log pb.RevocationLog
	if _, err := r.get(revocationsName, &log); err != nil {
		return nil, err
	}
	r.authority.Accept(log.Revocations)
	r.authority.Accept(known)
	if r.authority.Left(signer.ID) {
		return nil, &LeftError{r.Revocations()}
	}
	if _, err := r.authority.Verify(signer.Chain); err != nil {
		return nil, api.Errorf(api.ErrUnavailable, "this admin may no longer act: %w", err)
	}
	return r, nil
}

// Revocations returns those in the ledger and those that were known before.
func (r *Registry) Revocations() []*pb.SignedRecord { return r.authority.Revocations() }

// Invitation is the state of one invitation.
type Invitation struct {
	ID        string
	Issuer    peer.ID // empty if it was revoked
	Admin     bool
	Uses      int
	UsedBy    []peer.ID
	Expires   time.Time
	Cancelled bool

	state *pb.InvitationState
}

// Open reports whether the invitation would still admit a newcomer.
func (i Invitation) Open(now time.Time) bool {
	return !i.Cancelled && len(i.UsedBy) < i.Uses && now.Before(i.Expires)
}

// InvitationID is the public name of the invitation that has this key.
func InvitationID(key ed25519.PublicKey) string {
	hash := sha256.Sum256(key)
	return hex.EncodeToString(hash[:8])
}

// Invite records an invitation, and makes room by dropping closed ones.
func (r *Registry) Invite(key ed25519.PublicKey, admin bool, uses uint32, ttl time.Duration) error {
	if admin && len(r.signer.Chain) >= MaxChain-1 {
		return api.Errorf(api.ErrCondition, "this admin is %d invitations away from the founder; invite admins on an earlier one", MaxChain-2)
	}
	all, err := r.Invitations()
	if err != nil {
		return err
	}
	count := len(all)
	for _, old := range all {
		// A closed invitation stays for a while, so that its refusal has a reason.
		if r.now.Sub(old.Expires) > 7*24*time.Hour || (count >= maxInvitations && !old.Open(r.now)) {
			if err := r.tx.Delete(ledger.InvitationPrefix + old.ID); err != nil {
				return err
			}
			count--
		}
	}
	if count >= maxInvitations {
		return api.Errorf(api.ErrCondition, "%d invitations are open, which is the limit; cancel some, or use --uses", maxInvitations)
	}
	record, err := r.signer.Sign(&pb.Invitation{Key: key, Admin: admin, Uses: uses, ExpiresUnixMs: r.now.Add(ttl).UnixMilli()})
	if err != nil {
		return err
	}
	return r.put(ledger.InvitationPrefix+InvitationID(key), &pb.InvitationState{Invitation: record})
}

// Invitations lists the invitations in the ledger, soonest to expire first.
func (r *Registry) Invitations() ([]Invitation, error) {
	records, err := r.tx.List(ledger.InvitationPrefix)
	if err != nil {
		return nil, err
	}
	all := make([]Invitation, len(records))
	for i, record := range records {
		state := new(pb.InvitationState)
		if err := proto.Unmarshal(record.Value, state); err != nil {
			return nil, fmt.Errorf("ledger record %s: %w", record.Name, err)
		}
		all[i] = r.judge(strings.TrimPrefix(record.Name, ledger.InvitationPrefix), state)
	}
	slices.SortStableFunc(all, func(a, b Invitation) int { return a.Expires.Compare(b.Expires) })
	return all, nil
}

// judge treats as cancelled an invitation that no current admin
// signed or left open, or that an expelled peer used and so still holds.
func (r *Registry) judge(id string, state *pb.InvitationState) Invitation {
	var terms pb.Invitation
	issuer, err := r.authority.openRecord(state.Invitation, &terms)
	if errors.Is(err, ErrRevoked) {
		_ = proto.Unmarshal(state.Invitation.GetSigned().GetPayload(), &terms) // for display, unless it was left open
		issuer, err = r.authority.leftOpen(state.Invitation)
	}
	inv := Invitation{
		ID: id, Issuer: issuer, Admin: terms.Admin, Uses: int(terms.Uses), Expires: time.UnixMilli(terms.ExpiresUnixMs),
		Cancelled: state.Cancelled || err != nil || InvitationID(terms.Key) != id, state: state,
	}
	for _, user := range state.UsedBy {
		inv.UsedBy = append(inv.UsedBy, peer.ID(user))
	}
	inv.Cancelled = inv.Cancelled || slices.ContainsFunc(inv.UsedBy, r.authority.expelled)
	return inv
}

// Cancel closes the invitation whose ID begins with prefix, and returns the ID.
func (r *Registry) Cancel(prefix string) (string, error) {
	all, err := r.Invitations()
	if err != nil {
		return "", err
	}
	all = slices.DeleteFunc(all, func(i Invitation) bool { return !strings.HasPrefix(i.ID, prefix) })
	switch {
	case len(all) == 0:
		return "", api.Errorf(api.ErrNotFound, "there is no such invitation; see `peer invite list`")
	case len(all) > 1 || prefix == "":
		return "", api.Errorf(api.ErrInvalid, "%q does not pick out one invitation; give more of its ID", prefix)
	}
	all[0].state.Cancelled = true
	return all[0].ID, r.put(ledger.InvitationPrefix+all[0].ID, all[0].state)
}

// Redeem spends one use of an invitation and returns the newcomer's chain. A
// newcomer that asks again, having missed the answer, spends nothing more.
func (r *Registry) Redeem(claim *pb.Claim) (Chain, error) {
	subject, err := r.authority.CheckClaim(claim)
	if err != nil {
		return nil, err
	}
	id, state := InvitationID(claim.Key), new(pb.InvitationState)
	found, err := r.get(ledger.InvitationPrefix+id, state)
	if err != nil {
		return nil, err
	}
	inv := r.judge(id, state)
	again := slices.Contains(inv.UsedBy, subject)
	switch {
	case !found:
		return nil, api.Errorf(api.ErrDenied, "the invitation is unknown, or expired long ago")
	case inv.Cancelled:
		return nil, api.Errorf(api.ErrDenied, "the invitation was cancelled")
	case !r.now.Before(inv.Expires):
		return nil, api.Errorf(api.ErrDenied, "the invitation expired at %s", inv.Expires.UTC().Format(time.RFC3339))
	case !again && len(inv.UsedBy) >= inv.Uses:
		return nil, api.Errorf(api.ErrDenied, "the invitation is used up: it was already used by %d of %d peers", len(inv.UsedBy), inv.Uses)
	}
	if !again {
		state.UsedBy = append(state.UsedBy, []byte(subject))
		if err := r.put(ledger.InvitationPrefix+id, state); err != nil {
			return nil, err
		}
	}
	member := Member{ID: subject, Admin: inv.Admin}
	if err := r.enrol(member); err != nil {
		return nil, err
	}
	return r.signer.Certify(member)
}

func (r *Registry) enrol(m Member) error {
	name, roster := rosterPrefix+r.signer.ID.String(), new(pb.Roster)
	if _, err := r.get(name, roster); err != nil {
		return err
	}
	entry := &pb.Admission{Subject: []byte(m.ID), Admin: m.Admin}
	if slices.ContainsFunc(roster.Admitted, func(a *pb.Admission) bool { return proto.Equal(a, entry) }) {
		return nil
	}
	roster.Admitted = append(roster.Admitted, entry)
	return r.put(name, roster)
}

// Outcome is what a revocation did beside expelling its subject.
type Outcome struct {
	Kept      []peer.ID // members whom the subject admitted, and who stay
	Cancelled []string  // the open invitations that it had issued or used
}

// Revoke records the revocation of subject. Repeating it changes nothing.
func (r *Registry) Revoke(subject peer.ID) (Outcome, error) {
	var roster pb.Roster
	if _, err := r.get(rosterPrefix+subject.String(), &roster); err != nil {
		return Outcome{}, err
	}
	invitations, err := r.Invitations()
	if err != nil {
		return Outcome{}, err
	}
	// The whole roster is kept, revoked peers too: one of those may be a link
	// in the chain of a member who stays.
	// So is the signer's own line, which a roster from a backup may lack.
	kept := keep(roster.Admitted, IssuedBy(subject, r.signer.Chain))
	record, err := r.signer.Sign(&pb.Revocation{Subject: []byte(subject), Kept: kept})
	if err != nil {
		return Outcome{}, err
	}
	r.authority.Accept([]*pb.SignedRecord{record})

	var out Outcome
	for _, a := range roster.Admitted {
		if id := peer.ID(a.Subject); !r.authority.Revoked(id) {
			out.Kept = append(out.Kept, id)
		}
	}
	for _, inv := range invitations {
		if inv.Open(r.now) && (inv.Issuer == subject || slices.Contains(inv.UsedBy, subject)) {
			out.Cancelled = append(out.Cancelled, inv.ID)
		}
	}
	return out, r.put(revocationsName, &pb.RevocationLog{Revocations: r.Revocations()})
}

func (r *Registry) get(name string, into proto.Message) (bool, error) {
	value, found, err := r.tx.Get(name)
	if err != nil || !found {
		return false, err
	}
	if err := proto.Unmarshal(value, into); err != nil {
		return false, fmt.Errorf("ledger record %s: %w", name, err)
	}
	return true, nil
}

func (r *Registry) put(name string, m proto.Message) error {
	value, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return r.tx.Put(name, value)
}
