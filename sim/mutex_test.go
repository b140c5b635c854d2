package sim

import (
	"math"
	"testing"
	"time"
)

func TestMutexMessagesGrowWithTheLogarithm(t *testing.T) {
	for _, peers := range []int{8, 64, 512} {
		for _, contenders := range []int{1, 4} {
			network := Network{Peers: peers, Seed: 1, Topology: "random", RTT: 50 * time.Millisecond}
			r, err := Mutex(t.Context(), MutexOptions{Network: network, Grants: 3000, Contenders: contenders, Hold: 10 * time.Millisecond})
			// One request at a time takes the harmonic number H(N-1) of messages.
			want := 0.0
			for i := 1; i < peers; i++ {
				want += 1 / float64(i)
			}
			if err != nil || r.Messages > want+1 || contenders == 1 && math.Abs(r.Messages-want) > 0.2 {
				t.Errorf("%d contenders: %+v, %v; want about %.2f messages", contenders, r, err, want)
			}
		}
	}
}
