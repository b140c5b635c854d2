package commit

import (
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
)

// backfill fetches the commits above the floor that this replica missed while it
// had no link to a member. The floor would bring them too, but half a minute
// later. Until then reads bring single keys of them, and a replica that was the
// only one to survive would hold parts of transactions.
type backfill struct {
	// wanted are the peers to ask, and asked has the token of each request that is out.
	wanted  map[string]bool
	asked   map[Addr]uint64
	pulling bool
}

func (n *Node) askForMissed() {
	b := &n.backfill
	if len(b.wanted) == 0 || b.pulling || n.sweep != nil || !n.isMember() {
		return
	}
	for _, l := range n.linkOrder {
		if b.wanted[l.addr.Peer] && !l.down {
			delete(b.wanted, l.addr.Peer)
			b.asked[l.addr] = n.nextToken()
			n.send(l.addr, &pb.Message{Body: &pb.Message_Close{Close: &pb.Close{Token: b.asked[l.addr]}}})
		}
	}
}

func (n *Node) onBackfillReport(r report) {
	b := &n.backfill
	if token, asked := b.asked[r.from]; !asked || token != r.GetToken() {
		return
	}
	delete(b.asked, r.from)
	hasMore := slices.ContainsFunc(r.Digests, func(d *pb.Digest) bool {
		t := n.tallies[d.GetEpoch()]
		return d.GetEpoch() > n.state.Floor && (t == nil || t.commits < d.GetCommits())
	})
	switch {
	case b.pulling || n.sweep != nil:
		b.wanted[r.from.Peer] = true
	case hasMore && r.Listed <= n.state.Floor:
		b.pulling = true
		n.pullAll([]report{r}, n.epoch(), func(pullResult) { b.pulling = false })
	}
}
