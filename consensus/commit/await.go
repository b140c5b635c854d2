package commit

import pb "example.com/kith/consensus/commit/commitpb"

// resolution is what a reader learns of an intent, from harmless to worst.
type resolution int

const (
	aborted    resolution = iota
	applied               // whatever it wrote is in the local copy
	unresolved            // the reader has to start again
)

// awaited is a transaction that readers wait for.
type awaited struct {
	waiters []func(resolution)
	timer   *timer
}

// awaitAll calls done with the worst resolution of the pending transactions.
func (n *Node) awaitAll(pending []*pb.Pending, done func(worst resolution)) {
	worst, left := aborted, len(pending)+1
	one := func(r resolution) {
		worst = max(worst, r)
		left--
		if left == 0 {
			done(worst)
		}
	}
	for _, p := range pending {
		n.await(txnID(p.Txn), one)
	}
	one(aborted)
}

func (n *Node) await(id txnID, done func(resolution)) {
	if r := n.resolutionOf(id); r != unresolved {
		done(r)
		return
	}
	if a := n.awaited[id]; a != nil {
		a.waiters = append(a.waiters, done)
		return
	}
	a := &awaited{waiters: []func(resolution){done}}
	n.awaited[id] = a
	wait := n.roundTimeout(n.current)
	a.timer = n.after(wait+n.jitter(wait/2), func() {
		if n.intents[id] == nil { // an intent has its own timer
			n.recoverTxn(id)
		}
		a.timer = n.after(4*wait, func() { n.wakeAwaiting(id) })
	})
}

func (n *Node) resolutionOf(id txnID) resolution {
	if n.forgotten(id) {
		return applied
	}
	switch record := n.outcome(id); {
	case record == nil:
		return unresolved
	case record.Committed:
		return applied
	}
	return aborted
}

func (n *Node) wakeAwaiting(id txnID) {
	a := n.awaited[id]
	if a == nil {
		return
	}
	delete(n.awaited, id)
	a.timer.stop()
	r := n.resolutionOf(id)
	for _, done := range a.waiters {
		done(r)
	}
}
