package overlay

import (
	"context"
	"errors"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/overlay/admission"
)

func leave(t *testing.T, n *Network) {
	t.Helper()
	if recorded, err := n.Leave(t.Context(), false); err != nil || !recorded {
		t.Fatalf("leaving gave %v, %v", recorded, err)
	}
	_ = n.Close()
}

func TestLeavingEndsTheCertificateForMembersThatWereAway(t *testing.T) {
	for _, role := range []string{"member", "admin"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			admin := found(t)
			leaver, absent := add(t, admin, role), add(t, admin, "")
			awaitMesh(t, admin, leaver, absent)
			_ = absent.Close()
			must(0, leaver.book.Save())
			clone := copyDir(t, leaver.cfg.Dir)
			leave(t, leaver)

			admin, absent = restart(t, admin), restart(t, absent)
			eventually(t, "the absent member has heard", func() bool { return absent.IsRevoked(leaver.ID()) })
			_ = admin.Close()
			absent = restart(t, absent)
			copied := start(t, Config{Dir: clone})
			eventually(t, "the copy has been told", func() bool { return errors.Is(copied.CheckMembership(), admission.ErrLeft) })
			if absent.Connected(leaver.ID()) {
				t.Error("the copy got in")
			}
		})
	}
}

func TestWhatALeavingAdminSignedStaysValid(t *testing.T) {
	t.Parallel()
	founder := found(t)
	member, second := add(t, founder, ""), add(t, founder, "admin")
	_ = member.Close()
	// As after the restore of a backup that is older than both.
	restored := new(ledgertest.Ledger)
	founder.SetLedger(restored)
	second.SetLedger(restored)
	leftover := invite(t, founder, admission.InviteOptions{})
	leave(t, founder)

	member = restart(t, member)
	member.Learn(second.ID(), second.Addrs())
	awaitMesh(t, second, member, start(t, Config{Token: tokenListing(leftover, second)}))
	eventually(t, "the member has heard", func() bool { return member.IsRevoked(founder.ID()) })
	if !second.IsRevoked(founder.ID()) || member.CheckMembership() != nil || second.CheckMembership() != nil {
		t.Errorf("the member has %v, and the admin as %v", member.CheckMembership(), second.CheckMembership())
	}
}

func TestOfTwoAdminsThatLeaveAtOnceOneStays(t *testing.T) {
	t.Parallel()
	founder := found(t)
	results := make(chan error, 2)
	for _, admin := range []*Network{founder, add(t, founder, "admin")} {
		go func() {
			_, err := admin.Leave(t.Context(), false)
			results <- err
		}()
	}
	if a, b := receive(t, results), receive(t, results); (a == nil) == (b == nil) || !errors.Is(errors.Join(a, b), api.ErrCondition) {
		t.Errorf("they got %v and %v", a, b)
	}
}

func TestAnAdminThatIsNotRunningDoesNotCount(t *testing.T) {
	t.Parallel()
	founder := found(t)
	_ = add(t, founder, "admin").Close()
	wantError(t, founder.CheckLeave(t.Context()), "no other admin is running")
}

func TestAMemberThatCanTellNobodyLeavesOnlyByForce(t *testing.T) {
	t.Parallel()
	admin := found(t)
	member := add(t, admin, "")
	_ = admin.Close()
	member = restart(t, member)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := member.Leave(ctx, false); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("leaving gave %v", err)
	}
	if recorded, err := member.Leave(t.Context(), true); err != nil || recorded {
		t.Errorf("leaving by force gave %v, %v", recorded, err)
	}
}
