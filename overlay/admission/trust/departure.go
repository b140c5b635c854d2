package trust

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/ledger"
	pb "example.com/kith/overlay/overlaypb"
)

// A peer that leaves signs the end of its own certificate. An admin signs a
// revocation, because what it signed for others must be settled too, in order
// with the other revocations. A member signs a departure, which needs no order
// and no ledger, and however many there are cannot crowd out a revocation.

// Depart signs the departure of a member that is no admin.
func (s Signer) Depart() (*pb.SignedRecord, error) {
	return s.Sign(&pb.Departure{Subject: []byte(s.ID)})
}

// AcceptDepartures applies those that are new and validly signed, and returns
// the members that have left by them.
func (a *Authority) AcceptDepartures(departures []*pb.SignedRecord) (left []peer.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, d := range departures {
		var departure pb.Departure
		if proto.Unmarshal(d.GetSigned().GetPayload(), &departure) != nil || a.departed[peer.ID(departure.Subject)] != nil {
			continue
		}
		// A revocation of the member itself is no obstacle, or the digests would
		// depend on which of the two came first.
		members, err := verifyChain(a.network, d.GetChain())
		if err != nil || members[0] != (Member{ID: peer.ID(departure.Subject)}) || a.checkIssuers(members) != nil {
			continue
		}
		if id := members[0].ID; open(id, d.GetSigned(), &departure) == nil {
			a.departed[id] = d
			a.departuresDigest.toggle(string(id))
			left = append(left, id)
		}
	}
	return left
}

// Departures returns what AcceptDepartures has applied.
func (a *Authority) Departures() []*pb.SignedRecord {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Collect(maps.Values(a.departed))
}

// DepartureOf returns the departures of those of the peers that have one.
func (a *Authority) DepartureOf(ids ...peer.ID) (departures []*pb.SignedRecord) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, id := range ids {
		if d := a.departed[id]; d != nil {
			departures = append(departures, d)
		}
	}
	return departures
}

// DeparturesDigest is equal for authorities that have accepted the same departures.
func (a *Authority) DeparturesDigest() []byte {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Clone(a.departuresDigest[:])
}

// Left reports whether id has ended its own certificate, and nobody has expelled it.
func (a *Authority) Left(id peer.ID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.left(id)
}

func (a *Authority) left(id peer.ID) bool {
	return (a.revoked[id] != nil || a.departed[id] != nil) && !a.expelled(id)
}

// openInvitation decodes an invitation, and fails unless a current admin signed it or left it open.
func (a *Authority) openInvitation(invitation *pb.SignedRecord, terms proto.Message) (peer.ID, error) {
	issuer, err := a.openRecord(invitation, terms)
	if err == nil {
		return issuer, nil
	}
	_ = proto.Unmarshal(invitation.GetSigned().GetPayload(), terms) // for display, unless it was left open
	if issuer, err = a.leftOpen(invitation); err != nil {
		return "", err
	}
	return issuer, open(issuer, invitation.GetSigned(), terms)
}

// leftOpen returns the issuer of an invitation, if it vouched for that when it left.
func (a *Authority) leftOpen(invitation *pb.SignedRecord) (peer.ID, error) {
	members, err := verifyChain(a.network, invitation.GetChain())
	if err != nil {
		return "", err
	}
	hash, r := hashOf(invitation), a.revoked[members[0].ID]
	if r == nil || !slices.ContainsFunc(r.invitations, func(open []byte) bool { return bytes.Equal(open, hash) }) {
		return "", ErrRevoked
	}
	return members[0].ID, nil
}

func hashOf(d *pb.SignedRecord) []byte {
	hash := sha256.Sum256(d.GetSigned().GetPayload())
	return hash[:]
}

// LeftError says that the ledger already has the signer's own revocation.
type LeftError struct{ Revocations []*pb.SignedRecord }

func (*LeftError) Error() string { return "this admin has left the network" }

// Admins lists the other admins whose certificates have not ended.
func (r *Registry) Admins() ([]peer.ID, error) {
	rosters, err := r.tx.List(RosterPrefix)
	if err != nil {
		return nil, err
	}
	admins, err := r.authority.Admins(rosters)
	return slices.DeleteFunc(admins, func(id peer.ID) bool { return id == r.signer.ID }), err
}

// Admins lists all admins, given the records under RosterPrefix.
func (a *Authority) Admins(rosters []ledger.Record) ([]peer.ID, error) {
	admins := []peer.ID{a.network}
	for _, record := range rosters {
		var roster pb.Roster
		if err := proto.Unmarshal(record.Value, &roster); err != nil {
			return nil, fmt.Errorf("ledger record %s: %w", record.Name, err)
		}
		for _, entry := range roster.Admitted {
			if entry.Admin {
				admins = append(admins, peer.ID(entry.Subject))
			}
		}
	}
	return slices.DeleteFunc(admins, func(id peer.ID) bool { return a.Revoked(id) || !a.IsAdmin(id, true) }), nil
}

// StillAdmin reports whether a peer that was an admin has been neither revoked nor demoted.
func (r *Registry) StillAdmin(id peer.ID) bool {
	return !r.Revoked(id) && r.authority.IsAdmin(id, true)
}

// Revoked reports whether a revocation names id.
func (r *Registry) Revoked(id peer.ID) bool { return r.authority.Revoked(id) }

// Leave records the signer's own revocation. Its open invitations stay valid,
// and so do the certificates that it issued: those in its roster, and those of
// the given members, which a roster from a backup may lack.
func (r *Registry) Leave(members []Member) error {
	var roster pb.Roster
	if _, err := r.get(RosterPrefix+r.signer.ID.String(), &roster); err != nil {
		return err
	}
	invitations, err := r.Invitations()
	if err != nil {
		return err
	}
	revocation := &pb.Revocation{Subject: []byte(r.signer.ID), Kept: keep(roster.Admitted, members)}
	for _, inv := range invitations {
		if inv.Issuer == r.signer.ID && inv.Open(r.now) {
			revocation.Invitations = append(revocation.Invitations, hashOf(inv.state.Invitation))
		}
	}
	record, err := r.signer.Sign(revocation)
	if err != nil {
		return err
	}
	r.authority.Accept([]*pb.SignedRecord{record})
	act := ledger.Act{Action: "leave", Subject: r.signer.ID.String(), Detail: describeRole(true)}
	return cmp.Or(r.put(revocationsName, &pb.RevocationLog{Revocations: r.Revocations()}), r.tx.Audit(act))
}

// keep adds to a roster the members that it lacks.
func keep(roster []*pb.Admission, members []Member) []*pb.Admission {
	listed := keptSet(roster)
	for _, m := range members {
		if !listed[m] {
			listed[m] = true
			roster = append(roster, &pb.Admission{Subject: []byte(m.ID), Admin: m.Admin})
		}
	}
	return roster
}

// IssuedBy returns the members of a verified chain whom issuer admitted.
func IssuedBy(issuer peer.ID, chain Chain) (members []Member) {
	for _, signed := range chain {
		var cert pb.Certificate
		if proto.Unmarshal(signed.GetPayload(), &cert) == nil && peer.ID(cert.Issuer) == issuer {
			members = append(members, Member{peer.ID(cert.Subject), cert.Admin})
		}
	}
	return members
}
