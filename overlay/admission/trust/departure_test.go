package trust

import (
	"bytes"
	"errors"
	"testing"

	"example.com/kith/internal/ledger/ledgertest"
	pb "example.com/kith/overlay/overlaypb"
)

func TestADepartureEndsOnlyItsSignersCertificate(t *testing.T) {
	w := newWorld(t)
	member, victim := w.admit(w.founder, false), w.admit(w.founder, false)
	forged := must(member.Sign(&pb.Departure{Subject: []byte(victim.ID)}))
	borrowed := &pb.SignedRecord{Signed: forged.Signed, Chain: victim.Chain}
	stranger := must(newWorld(t).founder.Depart())

	a := NewAuthority(w.founder.Network)
	left := a.AcceptDepartures([]*pb.SignedRecord{forged, borrowed, stranger, must(w.founder.Depart()), must(member.Depart())})
	if _, err := a.Verify(member.Chain); len(left) != 1 || !errors.Is(err, ErrRevoked) {
		t.Errorf("%v have left, and the member's certificate gives %v", left, err)
	}
	must(a.Verify(victim.Chain))
}

func TestARevocationOverridesWhatAnAdminKeptWhenItLeft(t *testing.T) {
	w := newWorld(t)
	stolen := w.admit(w.founder, true)
	accomplice, token := mint(stolen, true), w.invite(stolen, false, 2)
	early := NewAuthority(w.founder.Network)
	must(0, w.as(stolen, func(r *Registry) error {
		err := r.Leave([]Member{{accomplice.ID, true}})
		early.Accept(r.Revocations())
		return err
	}))
	must(w.redeem(w.founder, token, newPeer(w.founder.Network)))
	w.wantRefusal(w.founder, w.invitationBehindTheLedgersBack(stolen), "cancelled")

	log := w.revoke(w.founder, stolen).Revocations()
	early.Accept(log)
	late := NewAuthority(w.founder.Network)
	late.Accept(log[1:])
	if _, err := early.Verify(accomplice.Chain); !errors.Is(err, ErrRevoked) || !bytes.Equal(early.Digest(), late.Digest()) {
		t.Errorf("the accomplice gets %v; the digests are %x and %x", err, early.Digest(), late.Digest())
	}
	w.wantRefusal(w.founder, token, "cancelled")
}

// invitationBehindTheLedgersBack plants one that by signs, whether or not it is an admin.
func (w *world) invitationBehindTheLedgersBack(by Signer) Token {
	token := w.invite(w.founder, false, 1)
	must(0, w.as(w.founder, func(r *Registry) error {
		name, state, terms := "invitation/"+token.InvitationID(), new(pb.InvitationState), new(pb.Invitation)
		must(r.get(name, state))
		must(r.authority.openRecord(state.Invitation, terms))
		state.Invitation = must(by.Sign(terms))
		return r.put(name, state)
	}))
	return token
}

func TestAnAdminDoesNotCutItselfOffWithItsIssuer(t *testing.T) {
	w := newWorld(t)
	second := w.admit(w.founder, true)
	w.ledger = ledgertest.Ledger{} // as after the restore of an older backup
	if _, err := w.revoke(second, w.founder).Verify(second.Chain); err != nil {
		t.Errorf("the last admin is gone: %v", err)
	}
}
