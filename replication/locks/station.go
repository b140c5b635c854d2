package locks

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/locks/lockpb"
)

const (
	tickEvery = 50 * time.Millisecond
	// commitTimeout is a little less than a call's default, whose advice it gives.
	commitTimeout = 9 * time.Second
	retryEvery    = 200 * time.Millisecond
	// tokenReturn is how long one who will not wait gives an idle token to come back.
	tokenReturn = 2 * time.Second
)

// station is this peer's part in one lock, for as long as somebody here waits for
// it or shares its token. One goroutine makes all its commits.
type station struct {
	s    *Service
	key  key
	wake chan struct{}

	waiters []*waiter        // in the order of their arrival
	rings   map[uint64]*ring // by place
	leaving map[uint64]bool  // places to take out of the line

	// line is the latest state seen, or nil before the first.
	line    *pb.Line
	version uint64
	// since is when the first place and its beat were first seen as they are.
	since time.Duration
	// unsure says that the line was deleted, before or after that state.
	unsure bool
}

// waiter is one call of Acquire.
type waiter struct {
	place   *pb.Place // in token mode, the model for a place that it may found
	try     bool
	arrived time.Duration
	news    chan struct{}

	// listed says that it has been in line, and so outwaits a loss of the quorum.
	listed bool
	// suspect is the beat that a try is watching, because it looked overdue.
	suspect *uint64
	ahead   int
	lease   *kithv1.Lease
	err     error
}

func (s *Service) newPlace(ttl time.Duration, token bool) *pb.Place {
	return &pb.Place{Id: rand.Uint64() | 1, Peer: []byte(s.self), TtlMillis: ttl.Milliseconds(), Token: token}
}

// plan is one transaction that a station wants.
type plan struct {
	remove []uint64
	// evict is removed if it is still first, under this beat.
	evict, evictBeat uint64
	// places are put in line. One of them that is first claims the lock.
	places []*pb.Place
	// tries are those of the places that stay out of the line behind a live holder.
	tries []*pb.Place
	// founding is put in line only if the last place is not a token that can be joined.
	founding *ring
	useless  []uint64
	// renew is the first fence of a token that is here.
	renew uint64
}

func (p *plan) apply(r *record) {
	for _, id := range p.remove {
		r.remove(id)
	}
	if p.evict != 0 && front(r.line).GetId() == p.evict && r.line.Beat == p.evictBeat {
		r.remove(p.evict)
	}
	for _, place := range p.places {
		if !slices.Contains(p.tries, place) || !looksLive(r.line, r.clock.Now()) || front(r.line).Token {
			r.add(place)
		}
	}
	if last := lastToken(r.line); p.founding != nil && (last == nil || slices.Contains(p.useless, last.Id)) {
		r.add(p.founding.place)
	}
	if p.beats(r) {
		r.beat()
	}
}

// looksLive reports whether the first place's lease is running, by the wall clock.
func looksLive(line *pb.Line, now time.Time) bool {
	return front(line) != nil && now.Sub(time.UnixMilli(line.BeatMillis)).Abs() <= ttlOf(front(line))
}

// beats reports whether the plan claims or renews the first place.
func (p *plan) beats(r *record) bool {
	first := front(r.line).GetId()
	return slices.ContainsFunc(p.places, func(own *pb.Place) bool { return own.Id == first }) ||
		p.founding != nil && p.founding.place.Id == first || p.renew != 0 && r.holds(p.renew)
}

func (st *station) run() {
	s := st.s
	ctx, cancel := context.WithCancel(s.ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	follow := sync.OnceFunc(func() { following.Go(func() { st.follow(ctx) }) })
	tick := time.NewTicker(tickEvery)
	defer tick.Stop()
	for ctx.Err() == nil {
		s.mu.Lock()
		p, needed := st.think(s.now())
		over := !needed && len(st.waiters)+len(st.rings) == 0
		if over {
			delete(s.stations, st.key)
		}
		s.mu.Unlock()
		switch {
		case over:
			return
		case needed:
			if !st.commit(ctx, p) {
				run.Sleep(ctx, retryEvery)
			}
		default:
			follow()
			select {
			case <-st.wake:
			case <-tick.C:
			case <-ctx.Done():
			}
		}
	}
	st.close()
}

func (st *station) follow(ctx context.Context) {
	for ; ctx.Err() == nil; run.Sleep(ctx, retryEvery) {
		st.s.ledger.follow(ctx, st.key, func(line *pb.Line, version uint64) {
			st.s.mu.Lock()
			defer st.s.mu.Unlock()
			if version == 0 {
				st.unsure = true
			} else if version > st.version {
				st.see(line, version)
			}
			run.Wake(st.wake)
		})
	}
}

func (st *station) see(line *pb.Line, version uint64) {
	if front(line).GetId() != front(st.line).GetId() || line.Beat != st.line.GetBeat() {
		st.since = st.s.now()
	}
	st.line, st.version = line, max(st.version, version)
}

// think does what needs no commit, and returns the commit that is needed, if any.
func (st *station) think(now time.Duration) (p *plan, needed bool) {
	p = &plan{}
	needed = st.tendRings(now, p)
	nearest := len(st.line.GetPlaces()) // the best position of anybody here
	for _, w := range slices.Clone(st.waiters) {
		at := position(st.line, w.place.Id)
		switch {
		case w.place.Token:
			nearest = min(nearest, 1)
		case at > 0 && w.try && st.isTaken(now, w):
			st.dismiss(w, errHeld(st.key))
		default:
			if p.places, needed = append(p.places, w.place), needed || at <= 0; w.try {
				p.tries = append(p.tries, w.place)
			}
			if nearest = min(nearest, max(at, 0)); at > 0 && at != w.ahead {
				w.ahead = at
				run.Wake(w.news)
			}
		}
	}
	if len(st.waiters) > 0 && st.isOverdue(now, nearest) {
		p.evict, p.evictBeat = front(st.line).Id, st.line.Beat
	}
	p.remove = slices.Collect(maps.Keys(st.leaving))
	return p, needed || p.evict != 0 || len(p.remove) > 0 || st.unsure && len(st.waiters)+len(st.rings) > 0
}

// isOverdue reports whether the first place may be removed. Those far back in the
// line leave that to those near the front, for a moment.
func (st *station) isOverdue(now time.Duration, nearest int) bool {
	first := front(st.line)
	if first == nil {
		return false
	}
	if st.line.Beat == 0 && st.s.dead(peer.ID(first.Peer)) { // it holds nothing yet, so a wrong verdict costs only its turn
		return true
	}
	return now-st.since >= ttlOf(first)+time.Duration(min(max(nearest-1, 0), 20))*tickEvery
}

// isTaken reports whether one who will not wait should give up. Nobody else may be
// there to notice a holder's death, so a lease that looks overdue by the wall clock
// is watched until it is renewed or ends.
func (st *station) isTaken(now time.Duration, w *waiter) bool {
	if looksLive(st.line, st.s.ledger.clock.Now()) && w.suspect == nil {
		return !front(st.line).Token || now-w.arrived > tokenReturn
	}
	if w.suspect == nil {
		w.suspect = new(st.line.Beat)
	}
	return st.line.Beat != 0 && st.line.Beat != *w.suspect
}

// dismiss ends a wait without a grant.
func (st *station) dismiss(w *waiter, err error) {
	st.waiters = slices.DeleteFunc(st.waiters, func(other *waiter) bool { return other == w })
	if w.err = err; !w.place.Token {
		st.leaving[w.place.Id] = true
	}
	run.Wake(w.news)
}

func (st *station) grant(w *waiter, fence uint64, ttl, until time.Duration) {
	st.waiters = slices.DeleteFunc(st.waiters, func(other *waiter) bool { return other == w })
	w.lease = st.key.lease(fence, ttl, until-w.arrived)
	run.Wake(w.news)
}

// commit carries out a plan, and reports whether that worked.
func (st *station) commit(ctx context.Context, p *plan) bool {
	s := st.s
	s.mu.Lock()
	st.unsure = false
	asking := slices.Clone(st.waiters)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	began := s.now()
	after, err := s.ledger.update(ctx, st.key, p.apply)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		st.fail(asking, p, err)
		return false
	}
	for _, id := range p.remove {
		delete(st.leaving, id)
	}
	// The watch may have shown a later state meanwhile. A line that is gone has no version to compare.
	if after.lineVersion >= st.version || len(after.line.Places) == 0 {
		st.unsure = st.unsure || st.version > after.lineVersion && st.since >= began
		st.see(after.line, after.lineVersion)
	}
	first := front(after.line)
	ttl := ttlOf(first)
	fence, _ := after.fences()
	for _, w := range slices.Clone(st.waiters) {
		if !slices.Contains(p.places, w.place) {
			continue
		}
		switch at := position(after.line, w.place.Id); {
		case at < 0 && w.try:
			st.dismiss(w, errHeld(st.key))
		case at < 0:
			st.dismiss(w, errFull(st.key))
		case at == 0 && began+ttl-s.now() >= ttl/3: // or else it renews first
			st.grant(w, fence, ttl, began+ttl)
		default:
			w.listed = true
		}
	}
	return st.settleRings(p, after, began)
}

// fail passes a commit's error to the waiters that it leaves without hope.
func (st *station) fail(asking []*waiter, p *plan, err error) {
	passing := errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknown)
	if st.unsure = true; errors.Is(err, api.ErrUnknown) {
		err = api.Errorf(api.ErrUnavailable, "no quorum of the group %q confirmed the request for the lock in time; see `peer group show`", st.key.group)
	}
	for _, w := range asking {
		if slices.Contains(st.waiters, w) && (!passing || !w.listed || w.try) {
			st.dismiss(w, err)
		}
	}
	if len(st.waiters) > 0 {
		return
	}
	// Whatever is left in the line is removed by those whom it hinders.
	for _, id := range p.remove {
		delete(st.leaving, id)
	}
	maps.DeleteFunc(st.rings, func(_ uint64, r *ring) bool { return r.fence == 0 })
}

// close spares others the wait for what this peer will not use.
func (st *station) close() {
	s := st.s
	s.mu.Lock()
	for _, w := range slices.Clone(st.waiters) {
		st.dismiss(w, errClosing)
	}
	for _, r := range st.rings {
		if r.returnable() {
			st.giveBack(r)
		}
	}
	p := &plan{remove: slices.Collect(maps.Keys(st.leaving))}
	s.mu.Unlock()
	if len(p.remove) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = s.ledger.update(ctx, st.key, p.apply) // or they expire
	}
}
