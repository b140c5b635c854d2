package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"example.com/kith/api/client"
)

// readsHandled returns each peer's count for its own replica of a group.
func readsHandled(group string, peers []*node) []float64 {
	counts := make([]float64, len(peers))
	for i, p := range peers {
		p.must(func(ctx context.Context) error {
			g, err := p.Client.Group(ctx, group)
			counts[i] = float64(g.ReadsHandled)
			return err
		})
	}
	return counts
}

// readThrough reads a key once through each of the peers, all at once.
func readThrough(t testing.TB, group string, peers []*node) {
	var readers sync.WaitGroup
	for _, p := range peers {
		readers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			if _, err := p.Client.Get(ctx, "k", client.InGroup(group)); err != nil {
				t.Errorf("through %s: %v", p.Name, err)
			}
		})
	}
	readers.Wait()
}

// BenchmarkReadsPerReplica shows what share of all reads each of nine replicas
// handles. An operation is one read through each peer.
func BenchmarkReadsPerReplica(b *testing.B) {
	n := startZones(b, "aaabbbccc")
	for i, form := range []string{"majority", "grid:3x3", "zones"} {
		group := fmt.Sprint("g", i)
		n.peers[0].group("create", group, "--replicas=9", "--quorum", form)
		n.peers[0].cli("put", "k", "v", "--group", group).ok()
		b.Run(form, func(b *testing.B) {
			before := readsHandled(group, n.peers)
			for b.Loop() {
				readThrough(b, group, n.peers)
			}
			shares, sum := readsHandled(group, n.peers), 0.0
			for i := range shares {
				shares[i] = (shares[i] - before[i]) / float64(b.N*len(n.peers))
				sum += shares[i]
			}
			b.Logf("share of the reads at each replica: %.2f", shares)
			b.ReportMetric(sum, "replicas/read")
			b.ReportMetric(sum/float64(len(shares)), "mean-share")
			b.ReportMetric(slices.Max(shares), "busiest-share")
		})
	}
}
