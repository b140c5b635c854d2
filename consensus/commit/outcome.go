package commit

import (
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// withheld is a commit whose writes were left out of the outcome for members that
// have yet to vote, since the request for that vote is bringing them.
type withheld struct {
	full    *pb.Outcome // nil past maxWithheldBytes
	bytes   int
	members *membership
	silent  quorum.Set
	expiry  *timer
	// overtakes says that the outcome may arrive before that request, and be ignored.
	overtakes bool
}

const (
	// resentBytes is the most that is simply sent a second time.
	resentBytes                   = 8 << 10
	maxWithheld, maxWithheldBytes = 2 * maxProposals, 32 << 20
)

// decide spreads and applies an outcome. heard is the message that told it, if any.
func (n *Node) decide(p *proposal, committed bool, by Path, heard *pb.Outcome) {
	n.retire(p)
	if n.opts.Decided != nil {
		n.opts.Decided([]byte(p.id), committed)
	}
	bare := &pb.Outcome{Txn: []byte(p.id), Committed: committed}
	full, informed := bare, p.yes
	switch in := n.intents[p.id]; {
	case !committed:
	case p.batch != nil:
		full = &pb.Outcome{Txn: bare.Txn, Committed: true, WithWrites: true, Writes: p.batch.prepare.Writes}
		informed |= n.withhold(p, full)
		n.stats.Commits[by]++
	case in != nil:
		full = &pb.Outcome{Txn: bare.Txn, Committed: true, WithWrites: true, Writes: in.Writes}
	case heard != nil:
		full = heard
	}
	reachable := n.reachable(p.members)
	for i, addr := range p.members.addrs {
		switch {
		case addr == n.opts.Self || !reachable.Has(i):
		case informed.Has(i):
			n.send(addr, outcomeMessage(bare))
		default:
			n.send(addr, outcomeMessage(full))
		}
	}
	n.apply(p.id, full)
	if p.batch != nil {
		n.conclude(p.batch, p.members, committed)
	}
}

// withhold returns the members that get the writes again only if they say no.
func (n *Node) withhold(p *proposal, full *pb.Outcome) quorum.Set {
	silent := p.asked &^ p.yes &^ p.no
	if silent == 0 || p.batch.bytes <= min(resentBytes, n.opts.Tuning.PageBytes) {
		return 0
	}
	// Past the bound, and after the wait, catching up brings them.
	if len(n.withheld) < maxWithheld {
		w := &withheld{members: p.members, silent: silent, overtakes: isLarge(p.batch.prepare)}
		if !w.overtakes || n.withheldBytes() < maxWithheldBytes {
			w.full, w.bytes = full, p.batch.bytes
		}
		n.withheld[p.id] = w
		moved := func() time.Time { return n.lastMovedAmong(w.members, w.silent, true) }
		n.afterTransfers(&w.expiry, p.batch.timeout, moved, func() { delete(n.withheld, p.id) })
	}
	return silent
}

func (n *Node) withheldBytes() (total int) {
	for _, w := range n.withheld {
		total += w.bytes
	}
	return total
}

func (n *Node) onLateVote(from Addr, v *pb.Vote) {
	w := n.withheld[txnID(v.Txn)]
	if w == nil || !w.silent.Has(w.members.index(from)) {
		return
	}
	if v.Verdict != pb.Verdict_VERDICT_YES && w.full != nil {
		n.send(from, outcomeMessage(w.full))
	} else if w.overtakes {
		n.send(from, outcomeMessage(&pb.Outcome{Txn: v.Txn, Committed: true}))
	}
	w.silent &^= quorum.Set(0).With(w.members.index(from))
	if w.silent == 0 {
		w.expiry.stop()
		delete(n.withheld, txnID(v.Txn))
	}
}
