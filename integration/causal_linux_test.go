package integration

import (
	"testing"

	"example.com/kith/internal/causalcheck"
)

func TestInternetCausalOrderHoldsWhileBothSidesOfAPartitionWrite(t *testing.T) {
	w := newInternet(t)
	a := w.server("a").found()
	b, c := w.server("b"), w.server("c")
	a.invite(b, c)
	eventually(t, w.whole)
	a.cli("group", "create", "g", "--consistency=causal", "--timeout=50s").ok()
	h := newWeakHistory(t, "g", a.client, b.client, c.client)
	for _, alone := range []*machine{c, a} {
		h.work(0, 1, 2)
		restore := alone.silence()
		alone.cli("put", alone.name, "v", "--group=g").ok()
		h.work(0, 1, 2)
		b.cli("get", alone.name, "--group=g").fails(3)
		restore()
		h.work(0, 1, 2)
		h.converges(causalcheck.Causal)
	}
}
