package guest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/audit"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/overlay/admission/trust"
	pb "example.com/kith/overlay/overlaypb"
)

// oneTx reads the ledger within a transaction, which spares it a copy for each read.
type oneTx struct{ ledger.Tx }

func (l oneTx) ReadLedger(_ context.Context, name string) ([]byte, error) {
	value, _, err := l.Get(name)
	return value, err
}

func (l oneTx) ListLedger(_ context.Context, prefix string) ([]ledger.Record, error) {
	return l.List(prefix)
}

// Jobs come in batches, one between two sweeps, while one guest stays and is renewed.
func TestTenThousandEphemeralGuestsLeaveNothingBehind(t *testing.T) {
	const jobs, perSweep = 10_000, 200
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, _, err := crypto.GenerateEd25519Key(nil)
	check(err)
	id, err := peer.IDFromPrivateKey(key)
	check(err)
	founder := trust.Signer{Key: key, ID: id, Network: id}
	founder.Chain, err = founder.Certify(trust.Member{ID: id, Admin: true})
	check(err)
	check(new(ledgertest.Ledger).Update(t.Context(), func(tx ledger.Tx) error {
		registry, err := trust.OpenRegistry(tx, founder, nil, time.Now())
		check(err)
		ctx, dir, records := t.Context(), t.TempDir(), registry.Guests()
		before, err := tx.List("")
		check(err)
		member := loadKnown(oneTx{tx}, dir, slog.New(slog.DiscardHandler))
		visit := func(id peer.ID) (depart func()) {
			check(records.Put(&pb.Guest{Id: []byte(id), Name: "job", Grants: []string{"write:builds/*"}, Ephemeral: true}))
			caller, err := member.arrive(ctx, id)
			check(err)
			return func() { member.depart(caller, id) }
		}
		var seen sightings
		now := time.Now()
		sweep := func() {
			due := member.dueForRenewal(now)
			for _, id := range due {
				check(records.Renew(id))
			}
			member.noteRenewal(due, time.Now())
			guests, err := records.All()
			check(err)
			var expired []*pb.Guest
			now = now.Add(sweepPause)
			seen, expired = seen.next(now, guests)
			for _, g := range expired {
				check(records.Expire(g))
			}
			check(member.refresh(ctx))
			member.save()
		}
		settle := func(want int) {
			t.Helper()
			for range expireAfter/sweepPause + 2 {
				sweep()
			}
			guests, err := records.All()
			if check(err); len(guests) != want || len(seen) != want || len(member.guests) != want {
				t.Errorf("the ledger has %d guests, the admin watches %d and the member knows %d; want %d", len(guests), len(seen), len(member.guests), want)
			}
		}

		leave := visit("stays")
		for job := range jobs {
			if visit(peer.ID(fmt.Sprint(job)))(); job%perSweep == 0 {
				sweep()
			}
		}
		settle(1)
		leave()
		settle(0)

		all, err := tx.List("")
		check(err)
		trail := 0
		for _, record := range all {
			old := slices.ContainsFunc(before, func(r ledger.Record) bool { return r.Name == record.Name })
			if strings.HasPrefix(record.Name, audit.Prefix) {
				trail++
			} else if !old && record.Name != trust.GuestSummary && !strings.HasPrefix(record.Name, "audit/count/") {
				t.Errorf("the ledger keeps %s", record.Name)
			}
		}
		if files, err := os.ReadDir(dir); trail != 1000 || len(files) > 0 || err != nil {
			t.Errorf("the audit trail has %d records, and the member the files %v (%v)", trail, files, err)
		}
		return nil
	}))
}
