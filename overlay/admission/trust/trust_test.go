package trust

import (
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/ledger/ledgertest"
	pb "example.com/kith/overlay/overlaypb"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPeer(network peer.ID) Signer {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	return Signer{Key: key, ID: must(peer.IDFromPrivateKey(key)), Network: network}
}

// mint certifies a new peer behind the ledger's back.
func mint(issuer Signer, admin bool) Signer {
	s := newPeer(issuer.Network)
	s.Chain = must(issuer.Certify(Member{s.ID, admin}))
	return s
}

// world is one network's ledger and clock.
type world struct {
	t       testing.TB
	founder Signer
	ledger  ledgertest.Ledger
	now     time.Time
}

func newWorld(t testing.TB) *world {
	founder := newPeer("")
	founder.Network = founder.ID
	founder.Chain = must(founder.Certify(Member{founder.ID, true}))
	return &world{t: t, founder: founder, now: time.Unix(1e9, 0)}
}

func (w *world) as(admin Signer, change func(*Registry) error) error {
	return w.ledger.Update(w.t.Context(), func(tx ledger.Tx) error {
		r, err := OpenRegistry(tx, admin, nil, w.now)
		if err != nil {
			return err
		}
		return change(r)
	})
}

func (w *world) tryInvite(by Signer, admin bool, uses uint32) (Token, error) {
	key, secret, _ := ed25519.GenerateKey(nil)
	return Token{Network: by.Network, Secret: secret}, w.as(by, func(r *Registry) error { return r.Invite(key, admin, uses, time.Hour) })
}

func (w *world) invite(by Signer, admin bool, uses uint32) Token {
	return must(w.tryInvite(by, admin, uses))
}

func (w *world) redeem(at Signer, token Token, s Signer) (Signer, error) {
	err := w.as(at, func(r *Registry) (err error) {
		s.Chain, err = r.Redeem(token.Claim(s.ID))
		return err
	})
	return s, err
}

func (w *world) admit(by Signer, admin bool) Signer {
	return must(w.redeem(by, w.invite(by, admin, 1), newPeer(by.Network)))
}

// revoke returns the authority of a member who has heard of every revocation.
func (w *world) revoke(by, subject Signer) *Authority {
	a := NewAuthority(by.Network)
	must(0, w.as(by, func(r *Registry) error {
		_, err := r.Revoke(subject.ID)
		a.Accept(r.Revocations())
		return err
	}))
	return a
}

func (w *world) wantRefusal(at Signer, token Token, reason string) {
	w.t.Helper()
	if _, err := w.redeem(at, token, newPeer(at.Network)); !errors.Is(err, api.ErrDenied) || !strings.Contains(err.Error(), reason) {
		w.t.Errorf("got %v, want a refusal that says %q", err, reason)
	}
}

func TestChains(t *testing.T) {
	w := newWorld(t)
	a := NewAuthority(w.founder.ID)
	admin := mint(w.founder, true)
	member := mint(admin, false)
	if got := must(a.Verify(member.Chain)); got != (Member{member.ID, false}) {
		t.Errorf("got %+v", got)
	}
	promoted := &pb.Signed{Signature: member.Chain[0].Signature, Payload: must(proto.Marshal(&pb.Certificate{
		Network: []byte(w.founder.ID), Subject: []byte(member.ID), Issuer: []byte(admin.ID), Admin: true,
	}))}
	impostor := newPeer(w.founder.ID)
	impostor.Chain = must(impostor.Certify(Member{impostor.ID, true}))
	for name, chain := range map[string]Chain{
		"empty":                  nil,
		"issued by a member":     mint(member, false).Chain,
		"of another network":     newWorld(t).founder.Chain,
		"self-signed":            impostor.Chain,
		"with a changed role":    append(Chain{promoted}, admin.Chain...),
		"with a link missing":    {member.Chain[0], member.Chain[2]},
		"that hides the founder": admin.Chain[:1],
		"too long":               slices.Repeat(w.founder.Chain, MaxChain+1),
	} {
		if _, err := a.Verify(chain); err == nil {
			t.Errorf("a chain %s was accepted", name)
		}
	}
}

func TestInvitationsCountAndExpire(t *testing.T) {
	w := newWorld(t)
	token := w.invite(w.founder, false, 2)
	first := must(w.redeem(w.founder, token, newPeer(w.founder.ID)))
	must(w.redeem(w.founder, token, first))
	must(w.redeem(w.founder, token, newPeer(w.founder.ID)))
	w.wantRefusal(w.founder, token, "used up")

	token = w.invite(w.founder, false, 1)
	w.now = w.now.Add(time.Hour)
	w.wantRefusal(w.founder, token, "expired at")
	w.now = w.now.Add(8 * 24 * time.Hour)
	w.invite(w.founder, false, 1)
	w.wantRefusal(w.founder, token, "unknown")
}

func TestAClaimServesOnlyItsMaker(t *testing.T) {
	w := newWorld(t)
	claim := w.invite(w.founder, false, 5).Claim(newPeer("").ID)
	claim.Subject = []byte(newPeer("").ID)
	if _, err := NewAuthority(w.founder.ID).CheckClaim(claim); err == nil {
		t.Error("a member who carried a claim could use it")
	}
}

func TestAMemberCannotPlantAnInvitation(t *testing.T) {
	w := newWorld(t)
	token, err := w.tryInvite(w.admit(w.founder, false), true, 1)
	if err != nil {
		t.Fatal(err)
	}
	w.wantRefusal(w.founder, token, "cancelled")
}

func TestARevokedAdminHoldsNothingOfUse(t *testing.T) {
	w := newWorld(t)
	shared := w.invite(w.founder, true, 5)
	admin := must(w.redeem(w.founder, shared, newPeer(w.founder.ID)))
	child, issued := w.admit(admin, false), w.invite(admin, false, 1)
	sleeper := mint(admin, true)

	a := w.revoke(w.founder, admin)
	must(a.Verify(child.Chain))
	for name, chain := range map[string]Chain{
		"its own certificate":         admin.Chain,
		"one made beforehand":         sleeper.Chain,
		"one made by that one":        mint(sleeper, false).Chain,
		"one made afterwards":         mint(admin, false).Chain,
		"a promotion of a kept child": must(admin.Certify(Member{child.ID, true})),
	} {
		if _, err := a.Verify(chain); !errors.Is(err, ErrRevoked) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	w.wantRefusal(w.founder, shared, "cancelled")
	w.wantRefusal(w.founder, issued, "cancelled")
	if _, err := w.tryInvite(admin, false, 1); err == nil {
		t.Error("it can still invite")
	}
	revenge := must(admin.Sign(&pb.Revocation{Subject: []byte(w.founder.ID)}))
	if expelled := a.Accept([]*pb.SignedRecord{revenge}); expelled != nil {
		t.Errorf("it revoked %v", expelled)
	}
}

func TestRevocationsOutliveTheirSigners(t *testing.T) {
	w := newWorld(t)
	heir, middle := w.admit(w.founder, true), w.admit(w.founder, true)
	grandchild := w.admit(middle, false)
	before := w.revoke(w.founder, middle)
	a := w.revoke(heir, w.founder)
	must(a.Verify(grandchild.Chain))
	if !a.Revoked(middle.ID) || slices.Equal(a.Digest(), before.Digest()) {
		t.Error("revoking the founder undid its revocation, or left the digest as it was")
	}
}
