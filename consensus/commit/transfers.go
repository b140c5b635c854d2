package commit

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/quorum"
)

// Transfers tells when large envelopes last moved to and from a peer. They may be
// slow, and smaller ones may overtake them. It guides timing only.
type Transfers func(peer string) (sent, received time.Time)

const (
	// largeBytes is the most that messages which share an envelope have together, so
	// that none of them waits for the bytes of a large one.
	largeBytes = 24 << 10
	// bulkyBytes take a slow link longer than a round trip.
	bulkyBytes = 128 << 10
	// maxTransferWait bounds a wait that transfers prolong, since they may be others'.
	maxTransferWait = 5 * time.Minute
	// leastBytesPerSecond is the slowest link that a voter allows for, which cannot
	// see how far the same request has got to the others.
	leastBytesPerSecond = 128 << 10
	// remindEvery is how often the members are asked to leave an epoch open.
	remindEvery = 2 * time.Second
)

func isLarge(m proto.Message) bool { return proto.Size(m) > largeBytes }

// votersTimeout is how long a voter leaves the transaction to its coordinator.
func (b *batch) votersTimeout() time.Duration {
	return b.timeout + time.Duration(b.bytes/leastBytesPerSecond)*time.Second
}

// lastMoved returns when an answer from a member, or else a large request to it, may
// last have been under way.
func (n *Node) lastMoved(addr Addr, largeRequest bool) time.Time {
	if n.opts.Transfers == nil {
		return time.Time{}
	}
	sent, received := n.opts.Transfers(addr.Peer)
	if largeRequest && sent.After(received) {
		return sent
	}
	return received
}

func (n *Node) lastMovedAmong(m *membership, set quorum.Set, largeRequest bool) (last time.Time) {
	for _, i := range (set & n.reachable(m)).Members() {
		if moved := n.lastMoved(m.addrs[i], largeRequest); moved.After(last) {
			last = moved
		}
	}
	return last
}

// afterTransfers is after, but the wait runs from the time that moved returns if that
// is later. The timer in force is kept in slot.
func (n *Node) afterTransfers(slot **timer, wait time.Duration, moved func() time.Time, fn func()) {
	limit := n.now.Add(maxTransferWait)
	var look func()
	look = func() {
		if left := moved().Add(wait).Sub(n.now); left > 0 && n.now.Before(limit) {
			*slot = n.after(left, look)
		} else {
			fn()
		}
	}
	(*slot).stop()
	*slot = n.after(wait, look)
}

// stepTravelling keeps the members told of transactions that may be on their way for longer than an epoch lasts.
func (n *Node) stepTravelling() {
	n.travelling = slices.DeleteFunc(n.travelling, func(id txnID) bool {
		p := n.proposals[id]
		return (p == nil || p.phase != voting && !p.proposedCommit()) && n.withheld[id] == nil
	})
	if len(n.travelling) == 0 {
		n.reminder.stop()
	} else if !n.reminder.active() {
		n.reminder = n.after(remindEvery, func() { n.ping(func(l *link) bool { return !l.down }) })
	}
}

func (n *Node) sendingIn() uint32 {
	if len(n.travelling) == 0 {
		return 0
	}
	return n.travelling[0].epoch()
}

// isNeeded reports whether closing an epoch would refuse a transaction that is on its way.
func (n *Node) isNeeded(epoch uint32) bool {
	needs := func(sendingIn uint32) bool { return n.state.Closed < sendingIn && sendingIn <= epoch }
	return needs(n.sendingIn()) || slices.ContainsFunc(n.linkOrder, func(l *link) bool {
		return needs(l.sendingIn) && n.now.Sub(l.askedAt) < 3*remindEvery
	})
}
