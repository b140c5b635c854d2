package guest

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/ledger"
	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/overlay/admission/trust"
	pb "example.com/kith/overlay/overlaypb"
)

// runner is an ephemeral guest that keeps its data directory, with an admin that serves, renews and sweeps it.
type runner struct {
	t      *testing.T
	id     peer.ID
	token  trust.Token
	admin  trust.Signer
	ledger ledgertest.Ledger
	member *known
	// thaw is when the admin, if it is paused, goes on.
	thaw atomic.Pointer[time.Time]
}

func onRunner(t *testing.T, uses uint32, scenario func(*runner)) {
	synctest.Test(t, func(t *testing.T) {
		r := &runner{t: t}
		r.thaw.Store(new(time.Now()))
		_, r.id = r.newPeer()
		r.admin.Key, r.admin.ID = r.newPeer()
		r.admin.Network = r.admin.ID
		chain, err := r.admin.Certify(trust.Member{ID: r.admin.ID, Admin: true})
		key, secret, keyErr := ed25519.GenerateKey(nil)
		r.check(errors.Join(err, keyErr))
		r.admin.Chain, r.token = chain, trust.Token{Network: r.admin.ID, Secret: secret, Guest: true}
		r.check(r.update(func(reg *trust.Registry) error {
			return reg.InviteGuests(key, trust.GuestTerms{Ephemeral: true}, uses, time.Hour)
		}))
		r.member = loadKnown(r, t.TempDir(), slog.New(slog.DiscardHandler))
		go renew(t.Context(), r, r.member)
		go sweep(t.Context(), r, r, func() bool {
			time.Sleep(time.Until(*r.thaw.Load()))
			return true
		})
		time.Sleep(time.Second) // off their beat
		scenario(r)
	})
}

func (r *runner) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *runner) newPeer() (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	r.check(err)
	id, err := peer.IDFromPrivateKey(key)
	r.check(err)
	return key, id
}

func (r *runner) update(change func(*trust.Registry) error) error {
	return r.ledger.Update(r.t.Context(), func(tx ledger.Tx) error {
		reg, err := trust.OpenRegistry(tx, r.admin, nil, time.Now())
		if err != nil {
			return err
		}
		return change(reg)
	})
}

func (r *runner) ReadLedger(ctx context.Context, name string) (value []byte, err error) {
	err = r.ledger.Update(ctx, func(tx ledger.Tx) (err error) {
		value, _, err = tx.Get(name)
		return err
	})
	return value, err
}

func (r *runner) ListLedger(ctx context.Context, prefix string) (records []ledger.Record, err error) {
	err = r.ledger.Update(ctx, func(tx ledger.Tx) (err error) {
		records, err = tx.List(prefix)
		return err
	})
	return records, err
}

func (r *runner) Renew(_ context.Context, ids []peer.ID) error {
	if !time.Now().After(*r.thaw.Load()) {
		return errors.New("the admin does not answer")
	}
	return r.update(func(reg *trust.Registry) error { return reg.Guests().Renew(ids[0]) })
}

func (r *runner) Expire(_ context.Context, expired []*pb.Guest) error {
	return r.update(func(reg *trust.Registry) error { return reg.Guests().Expire(expired[0]) })
}

// start joins with the token, and connects until stop.
func (r *runner) start() (stop func()) {
	r.t.Helper()
	r.check(r.update(func(reg *trust.Registry) error {
		_, err := reg.RedeemGuest(r.token.Claim(r.id), "ci")
		return err
	}))
	caller, err := r.member.arrive(r.t.Context(), r.id)
	r.check(err)
	return func() { r.member.depart(caller, r.id) }
}

func (r *runner) work(d time.Duration) {
	r.t.Helper()
	defer r.start()()
	time.Sleep(d)
}

func (r *runner) record() *pb.Guest {
	all, err := listGuests(r.t.Context(), r)
	if r.check(err); len(all) == 0 {
		return nil
	}
	return all[0]
}

// awaitDeletion returns the guest's last record.
func (r *runner) awaitDeletion() (last *pb.Guest) {
	r.t.Helper()
	for range 600 {
		record := r.record()
		if record == nil {
			return last
		}
		last = record
		time.Sleep(time.Second)
	}
	r.t.Fatal("the guest is never deleted")
	return nil
}

func TestAGuestThatJoinsAgainIsNotTakenForTheOneThatExpired(t *testing.T) {
	onRunner(t, 2, func(r *runner) {
		r.work(time.Second)
		old := r.awaitDeletion()
		defer r.start()()
		for range 3 * sweepPause / time.Second {
			r.check(r.Expire(r.t.Context(), []*pb.Guest{old})) // by a slower admin
			if time.Sleep(time.Second); r.record() == nil {
				r.t.Fatal("it is deleted while it runs")
			}
		}
	})
}

func TestAGuestThatRunsBrieflyButOftenStays(t *testing.T) {
	onRunner(t, 1, func(r *runner) {
		for job := range 10 {
			r.work(time.Second)
			if time.Sleep(59 * time.Second); r.record() == nil {
				r.t.Fatalf("it is deleted within a minute of job %d", job)
			}
		}
	})
}

// Nobody can renew a guest while the only admin is paused.
func TestAnAdminThatWasPausedDeletesNoRunningGuest(t *testing.T) {
	onRunner(t, 1, func(r *runner) {
		defer r.start()()
		time.Sleep(sweepPause)
		r.thaw.Store(new(time.Now().Add(10 * time.Minute)))
		if time.Sleep(11 * time.Minute); r.record() == nil {
			r.t.Error("it is deleted while it runs")
		}
	})
}

func TestAGuestIsDeletedTwoToThreeMinutesAfterItDisconnects(t *testing.T) {
	for job := time.Second; job < 2*time.Minute; job += 7 * time.Second {
		onRunner(t, 1, func(r *runner) {
			r.work(job)
			began := time.Now()
			if r.awaitDeletion(); time.Since(began) < 2*time.Minute || time.Since(began) > 3*time.Minute+time.Second {
				r.t.Errorf("after a job of %v it stays for %v", job, time.Since(began))
			}
		})
	}
}
