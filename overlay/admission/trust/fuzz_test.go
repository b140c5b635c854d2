package trust

import (
	"testing"

	"example.com/kith/internal/ledger"
)

// FuzzLedger damages each record that an admin reads in turn. Any member that
// holds a replica could have written it.
func FuzzLedger(f *testing.F) {
	w := newWorld(f)
	w.revoke(w.founder, w.admit(w.founder, true))
	var records []ledger.Record
	must(0, w.ledger.Update(f.Context(), func(tx ledger.Tx) (err error) {
		records, err = tx.List("")
		return err
	}))
	for _, r := range records {
		f.Add(r.Value)
		f.Add(r.Value[:len(r.Value)/2])
	}
	// Its invitation is in no seed, and cannot be forged.
	unknown, newcomer := w.invite(w.founder, true, 1), newPeer(w.founder.ID)
	names := []string{revocationsName, RosterPrefix + w.founder.ID.String(), ledger.InvitationPrefix + unknown.InvitationID()}
	f.Fuzz(func(t *testing.T, value []byte) {
		for _, name := range names {
			damaged := &world{t: t, founder: w.founder, now: w.now}
			must(0, damaged.ledger.Update(t.Context(), func(tx ledger.Tx) error { return tx.Put(name, value) }))
			if _, err := damaged.redeem(w.founder, unknown, newcomer); err == nil {
				t.Fatalf("damage to %s admitted a peer", name)
			}
			_ = damaged.as(w.founder, func(r *Registry) error {
				_, err := r.Revoke(w.founder.ID)
				return err
			})
		}
	})
}
