package integration

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
)

// BenchmarkTopics compares publishing, through three replicas, with putting
// objects whose order nobody fixes.
func BenchmarkTopics(b *testing.B) {
	n := startNetwork(b, 3)
	n.awaitReplicas(3)
	message := make([]byte, 128)
	for _, clients := range []int{1, 48} {
		for _, verb := range []string{"put", "publish"} {
			b.Run(fmt.Sprintf("%s/clients=%d", verb, clients), func(b *testing.B) {
				var next atomic.Int64
				var all sync.WaitGroup
				for i := range clients {
					all.Go(func() {
						for peer := n.peers[i%3].Client; next.Add(1) <= int64(b.N); {
							send := peer.Publish
							if verb == "put" {
								send = peer.Put
							}
							if _, err := send(b.Context(), fmt.Sprint("name", i), message); err != nil {
								b.Error(err)
								return
							}
						}
					})
				}
				all.Wait()
			})
		}
	}
}
