package overlay

import (
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/admission"
	pb "example.com/kith/overlay/overlaypb"
)

func TestARevocationReachesEveryone(t *testing.T) {
	admin := found(t)
	victim, witness, absent := add(t, admin, ""), add(t, admin, ""), add(t, admin, "")
	awaitMesh(t, admin, victim, witness, absent)
	_ = absent.Close()
	seen, told := eventsOf(witness, Revoked), eventsOf(victim, Revoked)

	must(admin.Revoke(t.Context(), victim.ID()))
	if a, b := receive(t, seen), receive(t, told); a.Peer != victim.ID() || b.Peer != victim.ID() {
		t.Fatalf("got %+v and %+v", a, b)
	}
	if witness.Connected(victim.ID()) || admin.Connected(victim.ID()) || slices.Contains(witness.Known(), victim.ID()) {
		t.Error("the revoked peer is still connected or known")
	}

	_ = admin.Close()
	restart(t, witness)
	absent = restart(t, absent)
	eventually(t, "the absent member has heard", func() bool {
		return absent.IsRevoked(victim.ID()) && !absent.Connected(victim.ID())
	})
	_ = victim.Close()
	_, err := Open(victim.cfg)
	wantError(t, err, "revoked")
}

func TestRevokingTheFounderKeepsThoseItAdmitted(t *testing.T) {
	founder := found(t)
	member, second := add(t, founder, ""), add(t, founder, "admin")
	leftover := invite(t, founder, admission.InviteOptions{Role: "admin"})

	out := must(second.Revoke(t.Context(), founder.ID()))
	if !slices.Equal(out.Kept, []peer.ID{member.ID(), second.ID()}) || len(out.Cancelled) != 1 {
		t.Errorf("got %+v", out)
	}
	wantError(t, join(t, open(t, Config{Token: tokenListing(leftover, second)})), "cancelled")
	awaitMesh(t, second, restart(t, member), add(t, second, ""))
}

func TestAMembersRevocationIsIgnored(t *testing.T) {
	admin := found(t)
	member, victim := add(t, admin, ""), add(t, admin, "")
	forged := must(member.self.Signer().Sign(&pb.Revocation{Subject: []byte(victim.ID())}))
	// News is handled in order, so the marker shows that the forgery was seen.
	marker := found(t).mesh.ownContact()
	member.mesh.news.SendMessage(&pb.News{Revocations: []*pb.SignedRecord{forged}, Contacts: []*pb.Contact{marker.Encode()}}, admin.ID())
	eventually(t, "the news has arrived", func() bool { return slices.Contains(admin.Known(), marker.ID) })
	if admin.IsRevoked(victim.ID()) {
		t.Error("a member revoked a peer")
	}
}
