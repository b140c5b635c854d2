package integration

import (
	"slices"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/wasmtest"
)

// BenchmarkPluginCall alternates a built-in operation and a WebAssembly one on
// three replicas, each as one thread. The pause lets an instance get ready.
func BenchmarkPluginCall(b *testing.B) {
	n := startNetwork(b, 3)
	n.awaitReplicas(3)
	n.addPlugin(wasmtest.Build(b, "../plugins/examples/bank"))
	took := map[string][]time.Duration{}
	for b.Loop() {
		for _, op := range []string{"counter.add", "bank.deposit"} {
			time.Sleep(20 * time.Millisecond)
			began := time.Now()
			if _, err := n.peers[0].Client.Call(b.Context(), op, op, []byte("1"), client.Threads(1)); err != nil {
				b.Fatal(err)
			}
			took[op] = append(took[op], time.Since(began))
		}
	}
	b.ReportMetric(0, "ns/op")
	for op, times := range took {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1e3, op+"-p50-ms")
	}
}
