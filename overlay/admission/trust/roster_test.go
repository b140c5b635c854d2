package trust

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/audit"
)

func (w *world) admissionsOf(s Signer) (details []string) {
	must(0, w.as(w.founder, func(r *Registry) error {
		for _, stored := range must(r.tx.List(audit.Prefix)) {
			record := new(kithv1.AuditRecord)
			must(0, proto.Unmarshal(stored.Value, record))
			if record.Action == "admit" && record.Subject == s.ID.String() {
				details = append(details, record.Detail)
			}
		}
		return nil
	}))
	return details
}

func TestNobodyEntersARosterUnseen(t *testing.T) {
	w := newWorld(t)
	admin, expelled := w.admit(w.founder, true), w.admit(w.founder, true)
	known, unknown, late := w.admit(admin, false), mint(admin, true), mint(expelled, false)
	w.revoke(w.founder, expelled)
	for range 2 {
		must(0, w.as(w.founder, func(r *Registry) error { return r.EnrolChains([]Chain{known.Chain, unknown.Chain, late.Chain, nil}) }))
	}
	if got, want := w.admissionsOf(unknown), "role admin, found running with a certificate from "+admin.ID.String(); !slices.Equal(got, []string{want}) {
		t.Errorf("of a member that the ledger lacked, the trail says %q", got)
	}
	if got := w.admissionsOf(known); len(got) != 1 || !strings.Contains(got[0], "invitation") {
		t.Errorf("of one that it had, the trail says %q", got)
	}
	if got := w.admissionsOf(late); len(got) > 0 {
		t.Errorf("of one from a revoked admin, the trail says %q", got)
	}
}
