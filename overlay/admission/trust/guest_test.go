package trust

import (
	"crypto/ed25519"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/audit"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/overlay/overlaypb"
)

func (w *world) inviteGuests(by Signer, uses uint32) Token {
	key, secret, _ := ed25519.GenerateKey(nil)
	must(0, w.as(by, func(r *Registry) error {
		return r.InviteGuests(key, GuestTerms{Grants: []string{"read:app/*"}, Ephemeral: true}, uses, time.Hour)
	}))
	return Token{Network: by.Network, Secret: secret, Guest: true}
}

func (w *world) redeemGuest(token Token, s Signer, name string) (Signer, error) {
	err := w.as(w.founder, func(r *Registry) (err error) {
		s.Chain, err = r.RedeemGuest(token.Claim(s.ID), name)
		return err
	})
	return s, err
}

func TestAGuestNeverPassesForAMember(t *testing.T) {
	w := newWorld(t)
	a, token := NewAuthority(w.founder.ID), w.inviteGuests(w.founder, 2)
	guest := must(w.redeemGuest(token, newPeer(w.founder.ID), "ci"))
	if id, ephemeral, err := a.VerifyGuest(guest.Chain); id != guest.ID || !ephemeral || err != nil {
		t.Fatalf("got %s, %t, %v", id, ephemeral, err)
	}
	if _, err := a.Verify(guest.Chain); err == nil {
		t.Error("a guest's chain proves a member")
	}
	if _, err := a.Verify(mint(guest, false).Chain); err == nil {
		t.Error("a guest has admitted a member")
	}
	member := mint(w.founder, false)
	byMember := must(sign(member.Key, &pb.GuestCertificate{Network: []byte(w.founder.ID), Subject: []byte(guest.ID)}))
	if _, _, err := a.VerifyGuest(append(Chain{byMember}, member.Chain...)); err == nil {
		t.Error("a member has admitted a guest")
	}
	w.wantRefusal(w.founder, token, "for a guest")
	if _, err := w.redeemGuest(w.invite(w.founder, false, 1), newPeer(w.founder.ID), "ci"); !errors.Is(err, api.ErrDenied) {
		t.Errorf("a member's token, used by a guest: %v", err)
	}
}

func TestGuestsInvitations(t *testing.T) {
	w := newWorld(t)
	token := w.inviteGuests(w.founder, 2)
	refused := func(s Signer, name, reason string) {
		t.Helper()
		if _, err := w.redeemGuest(token, s, name); !errors.Is(err, api.ErrDenied) || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want a refusal that says %q", err, reason)
		}
	}
	refused(newPeer(w.founder.ID), "ci\x1b[2J", "printable")
	first := must(w.redeemGuest(token, newPeer(w.founder.ID), "ci"))
	must(w.redeemGuest(token, first, "ci")) // it spends nothing
	must(w.redeemGuest(token, newPeer(w.founder.ID), "ci"))
	refused(newPeer(w.founder.ID), "ci", "used up")

	token = w.inviteGuests(w.founder, 5)
	thief := must(w.redeemGuest(token, newPeer(w.founder.ID), "ci"))
	if _, _, err := w.revoke(w.founder, thief).VerifyGuest(thief.Chain); !errors.Is(err, ErrRevoked) {
		t.Errorf("a revoked guest's chain: %v", err)
	}
	refused(newPeer(w.founder.ID), "ci", "cancelled")
}

func TestGuestsThatHaveGoneLeaveNothingBehind(t *testing.T) {
	w := newWorld(t)
	token := w.inviteGuests(w.founder, 1000)
	sizeAfter := func(jobs int) (size int) {
		for range jobs {
			guest := must(w.redeemGuest(token, newPeer(w.founder.ID), "ci"))
			must(0, w.as(w.founder, func(r *Registry) error { return r.Guests().Remove(guest.ID, "expire") }))
		}
		must(0, w.ledger.Update(t.Context(), func(tx ledger.Tx) error {
			for _, record := range must(tx.List("")) {
				if !strings.HasPrefix(record.Name, audit.Prefix) { // the trail has a bound of its own
					size += len(record.Name) + len(record.Value)
				}
			}
			return nil
		}))
		return size
	}
	if one, many := sizeAfter(1), sizeAfter(50); many != one {
		t.Errorf("the ledger has %d bytes after one guest, and %d after fifty more", one, many)
	}
}

func TestDemotion(t *testing.T) {
	w := newWorld(t)
	admin := w.admit(w.founder, true)
	admitted, expelled := w.admit(admin, false), w.admit(admin, false)
	w.revoke(admin, expelled)
	open := w.invite(admin, true, 1)
	setRole := func(by Signer, m Member) *Authority {
		a := NewAuthority(w.founder.ID) // one that hears the whole log at once
		must(0, w.as(by, func(r *Registry) error {
			_, err := r.SetRole(m, nil)
			a.Accept(r.Revocations())
			return err
		}))
		return a
	}
	a := setRole(w.founder, Member{admin.ID, false})
	for _, chain := range []Chain{admin.Chain, a.Reissued(admin.ID)} {
		if got := must(a.Verify(chain)); got != (Member{admin.ID, false}) {
			t.Errorf("the demoted admin is %+v", got)
		}
	}
	must(a.Verify(admitted.Chain))
	if !a.Revoked(expelled.ID) {
		t.Error("what it revoked as an admin is undone")
	}
	if _, err := a.Verify(mint(admin, false).Chain); err == nil {
		t.Error("it can still admit")
	}
	for _, forged := range []proto.Message{
		&pb.Revocation{Subject: []byte(admitted.ID)}, &pb.RoleChange{Member: []byte(admin.ID), Admin: true, Serial: 9},
	} {
		if a.Accept([]*pb.SignedRecord{must(admin.Sign(forged))}); a.Revoked(admitted.ID) || a.IsAdmin(admin.ID, true) {
			t.Errorf("its %T counts", forged)
		}
	}
	if _, err := w.tryInvite(admin, false, 1); !errors.As(err, new(*DemotedError)) {
		t.Errorf("it can still use the ledger: %v", err)
	}

	a = setRole(w.founder, Member{admin.ID, true})
	if admin.Chain = a.Reissued(admin.ID); !must(a.Verify(admin.Chain)).Admin {
		t.Error("it is no admin after its promotion")
	}
	w.wantRefusal(admin, open, "cancelled")

	a = setRole(w.founder, Member{w.founder.ID, false})
	if must(a.Verify(a.Reissued(w.founder.ID))).Admin || !must(a.Verify(admin.Chain)).Admin {
		t.Error("the founder has not handed over")
	}
}
