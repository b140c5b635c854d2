package locks

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/mutex"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/locks/lockpb"
)

// forgetAfter is for how many times to live a peer stays in a ring that it has no use for.
const forgetAfter = 6

// ring is this peer's part among those that share one token.
type ring struct {
	entry *pb.Entry
	node  *mutex.Node[peer.ID]
	// creating says that this peer has yet to mint the token.
	creating bool
	// queued says that the entry has been seen in the queue.
	queued bool
	// asking says that the ring owes this peer a turn.
	asking bool
	// renewed says that the token has just been renewed, as well as it can be.
	renewed bool
	fence   uint64 // of the grant that is out, or 0
	owner   string // of that grant
	used    time.Duration
}

func (st *lockState) newRing(entry *pb.Entry, now time.Duration) *ring {
	r := &ring{entry: entry, creating: peer.ID(entry.Peer) == st.env.self, used: now}
	r.node = mutex.New(mutex.Config[peer.ID]{
		Self: st.env.self, Founder: peer.ID(entry.Peer), Timeout: mutex.TimeoutFor(ttlOf(entry)),
		Send: func(to peer.ID, m mutex.Message[peer.ID]) { st.env.transmit(to, st.key, entry.Id, m) },
	})
	st.rings[entry.Id] = r
	return r
}

func (r *ring) receive(now time.Duration, m mutex.Message[peer.ID]) {
	r.used = now
	r.node.Receive(now, m)
}

func (r *ring) leave() {
	r.fence = 0
	r.node.Leave()
}

// returnable reports whether this peer may take the entry out of the queue: it is
// the only one that could grant the lock under it, and has not.
func (r *ring) returnable() bool {
	_, _, held := r.node.Held()
	return r.creating || held && r.fence == 0
}

func (st *lockState) giveBack(r *ring) {
	st.leaving[r.entry.Id] = true
	delete(st.rings, r.entry.Id)
}

func (st *lockState) ringOf(fence uint64) *ring {
	for _, r := range st.rings {
		if fence != 0 && r.fence == fence {
			return r
		}
	}
	return nil
}

// lastToken returns the last entry if it is a token's. Only that one takes new
// requests, so that a token makes way for whoever waits behind it.
func lastToken(queue *pb.Queue) *pb.Entry {
	if entries := queue.GetEntries(); len(entries) > 0 && entries[len(entries)-1].Token {
		return entries[len(entries)-1]
	}
	return nil
}

func (st *lockState) tokenWaiter() *waiter {
	if i := slices.IndexFunc(st.waiters, func(w *waiter) bool { return w.entry.Token }); i >= 0 {
		return st.waiters[i]
	}
	return nil
}

// stepRings is the part of nextTxn for tokens. It reports whether p is needed.
func (st *lockState) stepRings(now time.Duration, p *txnPlan) (needed bool) {
	st.requestToken(now)
	for _, r := range st.rings {
		needed = st.stepRing(now, r, p) || needed
	}
	if st.tokenWaiter() != nil && !st.expectsToken(now) && p.creating == nil { // its ring has just ended
		run.Wake(st.wake)
	}
	return needed
}

func (st *lockState) expectsToken(now time.Duration) bool {
	for _, r := range st.rings {
		if r.fence != 0 || r.asking && !r.node.Stranded(now) {
			return true
		}
	}
	return false
}

// requestToken has the first waiter ask in the last ring, or create a new one.
func (st *lockState) requestToken(now time.Duration) {
	w := st.tokenWaiter()
	if w == nil || st.expectsToken(now) {
		return
	}
	var r *ring
	switch last := lastToken(st.queue); {
	case last == nil || st.isUnusable(now, last):
		r = st.newRing(st.env.newEntry(ttlOf(w.entry), true), now)
	case st.rings[last.Id] == nil:
		r = st.newRing(last, now)
		r.queued = true
	default:
		r = st.rings[last.Id]
	}
	r.asking, r.used = true, now
}

// isUnusable reports whether a token's entry could not serve this peer.
func (st *lockState) isUnusable(now time.Duration, entry *pb.Entry) bool {
	if r := st.rings[entry.Id]; r != nil {
		return r.node.Stranded(now)
	}
	founder := peer.ID(entry.Peer)
	return founder == st.env.self || st.env.dead(founder) || st.leaving[entry.Id]
}

// stepRing moves one ring on, and reports whether it needs p to be committed.
func (st *lockState) stepRing(now time.Duration, r *ring, p *txnPlan) (needed bool) {
	w, ttl, at := st.tokenWaiter(), ttlOf(r.entry), position(st.queue, r.entry.Id)
	r.queued = r.queued || at >= 0
	if r.queued && at < 0 {
		delete(st.rings, r.entry.Id)
		return false
	}
	r.asking = r.asking && w != nil
	if r.asking && r.queued {
		for _, w := range st.waiters {
			w.queued = w.queued || w.entry.Token
		}
	}
	r.node.Want(now, r.asking)
	r.node.Tick(now)
	token, until, held := r.node.Held()
	switch {
	case r.fence != 0:
		// Its holder has stopped renewing. The next must get a fence that voids this one.
		r.used = now
		if now >= until {
			st.giveBack(r)
		}
	case r.creating && w == nil, r.node.Spent():
		st.giveBack(r)
	case r.creating && !r.queued:
		p.creating = r
		if last := lastToken(st.queue); last != nil && st.isUnusable(now, last) {
			p.unusable = append(p.unusable, last.Id)
		}
		return true
	case r.creating:
		p.entries = append(p.entries, r.entry)
		return at == 0
	case held && r.asking:
		margin := ttl * 2 / 3
		if r.renewed {
			margin = ttl / 3
		}
		r.fence, _ = r.node.Enter(now, margin)
		if r.fence != 0 {
			r.asking, r.used, r.owner = false, now, w.entry.Owner
			st.grant(w, r.fence, ttl, until)
		} else {
			p.renew = token.First
		}
		r.renewed = false
		return r.fence == 0
	case held && (len(st.queue.Entries) > 1 || now-r.used > ttl):
		st.giveBack(r)
	case !held && !r.asking && now-r.used > forgetAfter*ttl:
		delete(st.rings, r.entry.Id)
	}
	return false
}

// applyToRings takes in what a commit, which began at the given time, did for the
// rings. It reports whether there was room in the queue.
func (st *lockState) applyToRings(p *txnPlan, after *record, began time.Duration) (ok bool) {
	ok = true
	for id, r := range st.rings {
		token, _, held := r.node.Held()
		at, until := position(after.queue, id), began+ttlOf(r.entry)
		switch {
		case r == p.creating && at < 0: // it joins the token that was there first
			delete(st.rings, id)
			ok = len(after.queue.Entries) < maxEntries
		case r.creating && at == 0 && p.beats(after):
			first, end := after.fences()
			r.creating, r.queued, r.renewed = false, true, true
			r.node.Mint(first, end, until)
		case r == p.creating:
			r.queued = true
		case !held || token.First != p.renew:
		case after.holds(p.renew):
			r.renewed = true
			r.node.Extend(until)
		default:
			r.node.Spend()
		}
	}
	return ok
}
