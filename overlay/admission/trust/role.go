package trust

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/overlay/overlaypb"
)

// Certificates never expire, so a new one alone would take nothing from an admin.
// A change of role therefore goes into the log of revocations: what an admin signed
// before its demotion comes earlier there, and stays valid.

// role is a member's latest change of role.
type role struct {
	serial uint64
	admin  bool
	chain  Chain
	kept   map[Member]bool // after a demotion: the certificates that it issued and that stay valid
}

// acceptRole applies a record if it is a change of role that is new and validly signed.
func (a *Authority) acceptRole(d *pb.SignedRecord) {
	var change pb.RoleChange
	if proto.Unmarshal(d.GetSigned().GetPayload(), &change) != nil || change.Serial <= a.roles[peer.ID(change.Member)].serial {
		return
	}
	if _, err := a.openRecord(d, &change); err != nil {
		return
	}
	id := peer.ID(change.Member)
	a.roles[id] = role{change.Serial, change.Admin, append(Chain{change.Certificate}, d.Chain...), keptSet(change.Kept)}
	a.rolesDigest.toggle(string(hashOf(d)))
	a.log = append(a.log, d)
}

func (a *Authority) demoted(id peer.ID) bool { return a.roles[id].serial > 0 && !a.roles[id].admin }

// IsAdmin reports whether a member is an admin now, given whether its certificate said so.
func (a *Authority) IsAdmin(id peer.ID, certified bool) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if r, changed := a.roles[id]; changed {
		return r.admin
	}
	return certified
}

// Reissued returns the chain that a member got when its role last changed, or nil.
func (a *Authority) Reissued(id peer.ID) Chain {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.roles[id].chain
}

// RolesDigest is equal for authorities that have accepted the same changes of role.
func (a *Authority) RolesDigest() []byte {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Clone(a.rolesDigest[:])
}

// SetRole makes a member an admin, or an admin a member. The members and guests
// that a demoted admin admitted stay, and its open invitations are cancelled.
// reached are members that it has admitted, which a roster from a backup may lack.
func (r *Registry) SetRole(m Member, reached []Member) (cancelled []string, err error) {
	switch {
	case r.Revoked(m.ID):
		return nil, api.Errorf(api.ErrCondition, "%s was revoked, or has left", m.ID)
	case m.Admin && len(r.signer.Chain) >= MaxChain-1:
		return nil, errLongChain
	}
	if err := r.enrol(m); err != nil {
		return nil, err
	}
	chain, err := r.signer.Certify(m)
	if err != nil {
		return nil, err
	}
	change := &pb.RoleChange{Member: []byte(m.ID), Admin: m.Admin, Serial: r.authority.roles[m.ID].serial + 1, Certificate: chain[0]}
	if !m.Admin {
		var roster pb.Roster
		if _, err := r.get(RosterPrefix+m.ID.String(), &roster); err != nil {
			return nil, err
		}
		change.Kept = keep(roster.Admitted, append(IssuedBy(m.ID, r.signer.Chain), reached...))
		if cancelled, err = r.cancelIssuedBy(m.ID); err != nil {
			return nil, err
		}
	}
	record, err := r.signer.Sign(change)
	if err != nil {
		return nil, err
	}
	r.authority.Accept([]*pb.SignedRecord{record})
	act := ledger.Act{Action: "demote", Subject: m.ID.String()}
	if m.Admin {
		act.Action = "promote"
	}
	return cancelled, cmp.Or(r.put(revocationsName, &pb.RevocationLog{Revocations: r.Revocations()}), r.tx.Audit(act))
}

// IsAdmin reports whether the ledger has a member as an admin.
func (r *Registry) IsAdmin(id peer.ID) (bool, error) {
	admins, err := r.Admins()
	return id == r.signer.ID || slices.Contains(admins, id), err
}

// cancelIssuedBy is explicit, so that a later promotion does not open them again.
func (r *Registry) cancelIssuedBy(issuer peer.ID) (cancelled []string, err error) {
	all, err := r.Invitations()
	for _, inv := range all {
		if err == nil && inv.Issuer == issuer && inv.Open(r.now) {
			cancelled, err = append(cancelled, inv.ID), r.cancel(inv)
		}
	}
	return cancelled, err
}
