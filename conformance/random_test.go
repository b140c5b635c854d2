package conformance

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestRandomRequests")
	seeds     = flag.Uint64("seeds", 2, "how many seeds it runs")
	steps     = flag.Int("steps", 2000, "how many requests each seed makes")
)

func TestRandomRequests(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			sendRandomRequests(p, &generator{Rand: rand.New(rand.NewPCG(seed, 0))})
			t.Logf("up to revision %d: %v", p.revision, p.seen)
			for _, kind := range []string{"event", "*etcdserverpb.TxnRequest", "*etcdserverpb.CompactionRequest", "etcdserver: mvcc: required revision has been compacted"} {
				if p.seen[kind] == 0 {
					t.Errorf("the requests never led to %q", kind)
				}
			}
		})
	}
}

// sendRandomRequests sends each to any member, and watches at one with a replica and at the one without.
func sendRandomRequests(p *pair, g *generator) {
	const mostWatches = 6
	streams := []*watchPair{p.watchAt(1), p.watchAt(members - 1)}
	compareEvents := func() {
		for _, w := range streams {
			w.compareEvents()
		}
	}
	for range *steps {
		g.revision, g.compacted = p.revision, p.compacted
		if g.oneIn(25) {
			if w := pick(g, streams...); len(w.open) < mostWatches {
				w.create(g.watch())
			} else {
				w.cancel(pick(g, w.ids()[1:]...))
			}
			continue
		}
		request := g.request()
		if _, ok := request.(*pb.CompactionRequest); ok {
			compareEvents() // whether a slow watch survives a compaction depends on timing
		}
		p.send(g.IntN(members), request)
	}
	compareEvents()
	p.send(0, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
}
