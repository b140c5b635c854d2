package nodesim

import (
	"context"
	"fmt"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/simnet"
)

func TestAPeerWithNoReplicaWritesThroughTheNearest(t *testing.T) {
	const near, far = 5 * time.Millisecond, 40 * time.Millisecond // each way
	simulate(t, 1, func(w *world) {
		for len(w.all()) < 4 {
			join(w)
		}
		all := w.all()
		outsider, neighbour := all[3], all[1]
		w.place("red", all[:3]...)
		w.links.add(func(from, to int, link *simnet.Link) {
			link.Delay = far
			if min(from, to) == neighbour.index && max(from, to) == outsider.index {
				link.Delay = near
			}
		})
		time.Sleep(11 * time.Second) // what was measured before is now old
		put := func(i int) error {
			return outsider.call(10*time.Second, "put", func(ctx context.Context, c *client.Client) error {
				_, err := c.Put(ctx, fmt.Sprint("key", i), nil, client.InGroup("red"))
				return err
			})
		}
		_ = put(0) // it has the distances measured
		time.Sleep(time.Second)
		var through int
		const puts = 20
		for i := range puts {
			began := time.Now()
			if put(i) == nil && time.Since(began) < 3*far { // through another it takes four
				through++
			}
		}
		if through < puts-2 { // a few may meet a change of epoch
			w.failf("%d of %d puts took the short way", through, puts)
		}
	})
}
