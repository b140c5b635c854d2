package trust

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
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
	// RosterPrefix begins the names of the admins' rosters.
	RosterPrefix    = "roster/"
	revocationsName = "revocations"

	// maxInvitations keeps a revocation, which reads them all, within one transaction.
	maxInvitations = 500
)

var (
	errUnknownInvitation = api.Errorf(api.ErrDenied, "the invitation is unknown, or expired long ago")
	errLongChain         = api.Errorf(api.ErrCondition, "this admin is %d invitations away from the founder; make admins on an earlier one", MaxChain-2)
)

// Registry is an admin's view of the ledger during one transaction.
type Registry struct {
	records
	signer    Signer
	now       time.Time
	authority *Authority
}

// OpenRegistry reads the ledger's revocations, and fails if they expel the
// signer. That read orders every admission before or after a revocation, so
// none is missing from the list of those that stay valid.
func OpenRegistry(tx ledger.Tx, signer Signer, known []*pb.SignedRecord, now time.Time) (*Registry, error) {
	r := &Registry{records: records{tx}, signer: signer, now: now, authority: NewAuthority(signer.Network)}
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
	if r.authority.demoted(signer.ID) {
		return nil, &DemotedError{r.Revocations()}
	}
	return r, nil
}

// DemotedError says that the ledger has the signer's demotion.
type DemotedError struct{ Revocations []*pb.SignedRecord }

func (*DemotedError) Error() string { return "this peer is no longer an admin" }

// Revocations returns those in the ledger and those that were known before.
func (r *Registry) Revocations() []*pb.SignedRecord { return r.authority.Revocations() }

// Invitation is the state of one invitation.
type Invitation struct {
	ID         string
	Issuer     peer.ID // empty if it was revoked
	Admin      bool
	Guests     *GuestTerms // nil unless it admits guests
	Uses, Used int
	UsedBy     []peer.ID // members only
	Expires    time.Time
	Cancelled  bool

	name  string // of its record
	state *pb.InvitationState
}

// Open reports whether the invitation would still admit a newcomer.
func (i Invitation) Open(now time.Time) bool { return i.check(now, false) == nil }

// check returns why the invitation does not admit a newcomer, which may be asking again.
func (i Invitation) check(now time.Time, again bool) error {
	switch {
	case i.Cancelled:
		return api.Errorf(api.ErrDenied, "the invitation was cancelled")
	case !now.Before(i.Expires):
		return api.Errorf(api.ErrDenied, "the invitation expired at %s", i.Expires.UTC().Format(time.RFC3339))
	case !again && i.Used >= i.Uses:
		return api.Errorf(api.ErrDenied, "the invitation is used up: it was already used by %d of %d peers", i.Used, i.Uses)
	}
	return nil
}

// InvitationID is the public name of the invitation that has this key.
func InvitationID(key ed25519.PublicKey) string {
	hash := sha256.Sum256(key)
	return hex.EncodeToString(hash[:8])
}

// Invite records an invitation.
func (r *Registry) Invite(key ed25519.PublicKey, admin bool, uses uint32, ttl time.Duration) error {
	if admin && len(r.signer.Chain) >= MaxChain-1 {
		return errLongChain
	}
	if err := r.auditInvitation(key, describeRole(admin), uses, ttl); err != nil {
		return err
	}
	return r.record(ledger.InvitationPrefix+InvitationID(key), &pb.Invitation{Key: key, Admin: admin, Uses: uses, ExpiresUnixMs: r.now.Add(ttl).UnixMilli()})
}

func describeRole(admin bool) string {
	if admin {
		return "role admin"
	}
	return "role member"
}

func (r *Registry) auditInvitation(key ed25519.PublicKey, terms string, uses uint32, ttl time.Duration) error {
	return r.tx.Audit(ledger.Act{Action: "invite", Subject: InvitationID(key), Detail: fmt.Sprintf("%s, uses %d, ttl %s", terms, uses, ttl)})
}

// record signs and stores an invitation, and makes room by dropping closed ones.
func (r *Registry) record(name string, terms proto.Message) error {
	all, err := r.Invitations()
	if err != nil {
		return err
	}
	count := len(all)
	for _, old := range all {
		// A closed invitation stays for a while, so that its refusal has a reason.
		if r.now.Sub(old.Expires) > 7*24*time.Hour || (count >= maxInvitations && !old.Open(r.now)) {
			if err := r.tx.Delete(old.name); err != nil {
				return err
			}
			count--
		}
	}
	if count >= maxInvitations {
		return api.Errorf(api.ErrCondition, "%d invitations are open, which is the limit; cancel some, or use --uses", maxInvitations)
	}
	record, err := r.signer.Sign(terms)
	if err != nil {
		return err
	}
	return r.put(name, &pb.InvitationState{Invitation: record})
}

// Invitations lists the invitations in the ledger, soonest to expire first.
func (r *Registry) Invitations() ([]Invitation, error) {
	ofMembers, err := r.list(ledger.InvitationPrefix, r.judge)
	if err != nil {
		return nil, err
	}
	ofGuests, err := r.list(ledger.GuestInvitationPrefix, r.judgeForGuests)
	all := slices.Concat(ofMembers, ofGuests)
	slices.SortStableFunc(all, func(a, b Invitation) int { return a.Expires.Compare(b.Expires) })
	return all, err
}

func (r *Registry) list(prefix string, judge func(id string, state *pb.InvitationState) Invitation) ([]Invitation, error) {
	records, err := r.tx.List(prefix)
	if err != nil {
		return nil, err
	}
	all := make([]Invitation, len(records))
	for i, record := range records {
		state := new(pb.InvitationState)
		if err := proto.Unmarshal(record.Value, state); err != nil {
			return nil, fmt.Errorf("ledger record %s: %w", record.Name, err)
		}
		all[i] = judge(strings.TrimPrefix(record.Name, prefix), state)
	}
	return all, nil
}

// judge treats as cancelled an invitation that no current admin
// signed or left open, or that an expelled peer used and so still holds.
func (r *Registry) judge(id string, state *pb.InvitationState) Invitation {
	var terms pb.Invitation
	issuer, err := r.authority.openInvitation(state.Invitation, &terms)
	inv := Invitation{
		ID: id, Issuer: issuer, Admin: terms.Admin, Uses: int(terms.Uses), Used: len(state.UsedBy), Expires: time.UnixMilli(terms.ExpiresUnixMs),
		Cancelled: state.Cancelled || err != nil || InvitationID(terms.Key) != id, name: ledger.InvitationPrefix + id, state: state,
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
	if all[0].state.Cancelled {
		return all[0].ID, nil
	}
	return all[0].ID, cmp.Or(r.cancel(all[0]), r.tx.Audit(ledger.Act{Action: "invite cancel", Subject: all[0].ID}))
}

func (r *Registry) cancel(inv Invitation) error {
	inv.state.Cancelled = true
	return r.put(inv.name, inv.state)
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
	if !found {
		if _, forGuests, _ := r.tx.Get(ledger.GuestInvitationPrefix + id); forGuests {
			return nil, api.Errorf(api.ErrDenied, "the invitation is for a guest, and this version of `peer` cannot be one; upgrade it")
		}
		return nil, errUnknownInvitation
	}
	inv := r.judge(id, state)
	again := slices.Contains(inv.UsedBy, subject)
	if err := inv.check(r.now, again); err != nil {
		return nil, err
	}
	if !again {
		state.UsedBy = append(state.UsedBy, []byte(subject))
		act := ledger.Act{Action: "admit", Subject: subject.String(), Detail: describeRole(inv.Admin) + ", invitation " + id}
		if err := cmp.Or(r.put(inv.name, state), r.tx.Audit(act)); err != nil {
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
	name, roster := RosterPrefix+r.signer.ID.String(), new(pb.Roster)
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
	Kept      []peer.ID // members and guests whom the subject admitted, and who stay
	Cancelled []string  // the open invitations that it had issued or used
}

// Revoke records the revocation of subject. Repeating it changes nothing.
func (r *Registry) Revoke(subject peer.ID) (Outcome, error) {
	var roster pb.Roster
	if _, err := r.get(RosterPrefix+subject.String(), &roster); err != nil {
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
	expelled := r.authority.Accept([]*pb.SignedRecord{record})

	var out Outcome
	for _, a := range roster.Admitted {
		if id := peer.ID(a.Subject); !r.authority.Revoked(id) && !slices.Contains(out.Kept, id) {
			out.Kept = append(out.Kept, id)
		}
	}
	for _, inv := range invitations {
		if inv.Open(r.now) && (inv.Issuer == subject || slices.Contains(inv.UsedBy, subject)) {
			out.Cancelled = append(out.Cancelled, inv.ID)
		}
	}
	name, err := r.revokeGuest(subject, invitations, &out)
	if err == nil && len(expelled) > 0 {
		err = r.tx.Audit(ledger.Act{Action: "revoke", Subject: subject.String(), SubjectName: name})
	}
	if err != nil {
		return Outcome{}, err
	}
	return out, r.put(revocationsName, &pb.RevocationLog{Revocations: r.Revocations()})
}
