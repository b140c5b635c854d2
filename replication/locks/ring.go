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
	place *pb.Place
	node  *mutex.Node[peer.ID]
	// founding says that this peer has yet to mint the token.
	founding bool
	// listed says that the place has been seen in the line.
	listed bool
	// asking says that the ring owes this peer a turn.
	asking bool
	// renewed says that the token has just been renewed, as well as it can be.
	renewed bool
	fence   uint64 // of the grant that is out, or 0
	used    time.Duration
}

func (st *station) newRing(place *pb.Place, now time.Duration) *ring {
	r := &ring{place: place, founding: peer.ID(place.Peer) == st.s.self, used: now}
	r.node = mutex.New(mutex.Config[peer.ID]{
		Self: st.s.self, Founder: peer.ID(place.Peer), Patience: mutex.PatienceFor(ttlOf(place)),
		Send: func(to peer.ID, m mutex.Message[peer.ID]) { st.s.transmit(to, st.key, place.Id, m) },
	})
	st.rings[place.Id] = r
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

// returnable reports whether this peer may take the place out of the line: it is
// the only one that could grant the lock under it, and has not.
func (r *ring) returnable() bool {
	_, _, held := r.node.Held()
	return r.founding || held && r.fence == 0
}

func (st *station) giveBack(r *ring) {
	st.leaving[r.place.Id] = true
	delete(st.rings, r.place.Id)
}

func (st *station) ringOf(fence uint64) *ring {
	for _, r := range st.rings {
		if fence != 0 && r.fence == fence {
			return r
		}
	}
	return nil
}

// lastToken returns the last place if it is a token's. Only that one takes new
// requests, so that a token makes way for whoever waits behind it.
func lastToken(line *pb.Line) *pb.Place {
	if places := line.GetPlaces(); len(places) > 0 && places[len(places)-1].Token {
		return places[len(places)-1]
	}
	return nil
}

func (st *station) tokenWaiter() *waiter {
	if i := slices.IndexFunc(st.waiters, func(w *waiter) bool { return w.place.Token }); i >= 0 {
		return st.waiters[i]
	}
	return nil
}

// tendRings is the part of think for tokens. It reports whether p is needed.
func (st *station) tendRings(now time.Duration, p *plan) (needed bool) {
	st.seekTurn(now)
	for _, r := range st.rings {
		needed = st.tend(now, r, p) || needed
	}
	if st.tokenWaiter() != nil && !st.hasTurnComing(now) && p.founding == nil { // its ring has just ended
		run.Wake(st.wake)
	}
	return needed
}

func (st *station) hasTurnComing(now time.Duration) bool {
	for _, r := range st.rings {
		if r.fence != 0 || r.asking && !r.node.Stranded(now) {
			return true
		}
	}
	return false
}

// seekTurn has the first waiter ask in the last ring, or found a new one.
func (st *station) seekTurn(now time.Duration) {
	w := st.tokenWaiter()
	if w == nil || st.hasTurnComing(now) {
		return
	}
	var r *ring
	switch last := lastToken(st.line); {
	case last == nil || st.isUseless(now, last):
		r = st.newRing(st.s.newPlace(ttlOf(w.place), true), now)
	case st.rings[last.Id] == nil:
		r = st.newRing(last, now)
		r.listed = true
	default:
		r = st.rings[last.Id]
	}
	r.asking, r.used = true, now
}

// isUseless reports whether a token's place could not serve this peer.
func (st *station) isUseless(now time.Duration, place *pb.Place) bool {
	if r := st.rings[place.Id]; r != nil {
		return r.node.Stranded(now)
	}
	founder := peer.ID(place.Peer)
	return founder == st.s.self || st.s.dead(founder) || st.leaving[place.Id]
}

// tend moves one ring on, and reports whether it needs p to be committed.
func (st *station) tend(now time.Duration, r *ring, p *plan) (needed bool) {
	w, ttl, at := st.tokenWaiter(), ttlOf(r.place), position(st.line, r.place.Id)
	if r.listed = r.listed || at >= 0; r.listed && at < 0 {
		delete(st.rings, r.place.Id)
		return false
	}
	if r.asking = r.asking && w != nil; r.asking && r.listed {
		for _, w := range st.waiters {
			w.listed = w.listed || w.place.Token
		}
	}
	r.node.Want(now, r.asking)
	r.node.Tick(now)
	token, until, held := r.node.Held()
	switch {
	case r.fence != 0:
		// Its holder has stopped renewing. The next must get a fence that voids this one.
		if r.used = now; now >= until {
			st.giveBack(r)
		}
	case r.founding && w == nil, r.node.Spent():
		st.giveBack(r)
	case r.founding && !r.listed:
		p.founding = r
		if last := lastToken(st.line); last != nil && st.isUseless(now, last) {
			p.useless = append(p.useless, last.Id)
		}
		return true
	case r.founding:
		p.places = append(p.places, r.place)
		return at == 0
	case held && r.asking:
		margin := ttl * 2 / 3
		if r.renewed {
			margin = ttl / 3
		}
		if r.fence, _ = r.node.Enter(now, margin); r.fence != 0 {
			r.asking, r.used = false, now
			st.grant(w, r.fence, ttl, until)
		} else {
			p.renew = token.First
		}
		r.renewed = false
		return r.fence == 0
	case held && (len(st.line.Places) > 1 || now-r.used > ttl):
		st.giveBack(r)
	case !held && !r.asking && now-r.used > forgetAfter*ttl:
		delete(st.rings, r.place.Id)
	}
	return false
}

// settleRings takes in what a commit, which began at the given time, did for the
// rings. It reports whether there was room in the line.
func (st *station) settleRings(p *plan, after *record, began time.Duration) (ok bool) {
	ok = true
	for id, r := range st.rings {
		token, _, held := r.node.Held()
		at, until := position(after.line, id), began+ttlOf(r.place)
		switch {
		case r == p.founding && at < 0: // it joins the token that was there first
			delete(st.rings, id)
			ok = len(after.line.Places) < maxPlaces
		case r.founding && at == 0 && p.beats(after):
			first, end := after.fences()
			r.founding, r.listed, r.renewed = false, true, true
			r.node.Mint(first, end, until)
		case r == p.founding:
			r.listed = true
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
