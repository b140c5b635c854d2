package allot

import (
	"cmp"
	"slices"
	"time"
)

const (
	// OfferLife is how long an offer stands.
	OfferLife = 2 * time.Second
	// MaxWants bounds the submitters that wait at one worker.
	MaxWants = 256
)

// want is a submitter's wish for some runs of one command.
type want[K comparable] struct {
	key   K
	needs Needs
	count int
	until time.Duration
	turn  float64
	// offers are yet to be fetched.
	offers []ID
}

func (t *Table[K]) wantOf(key K) *want[K] {
	if i := slices.IndexFunc(t.wants, func(w *want[K]) bool { return w.key == key }); i >= 0 {
		return t.wants[i]
	}
	return nil
}

// Want notes that a submitter would begin count more runs, unless until passes first. One that
// asks again by then keeps its turn, and a count of 0 gives that up. It fails beyond MaxWants.
func (t *Table[K]) Want(key K, needs Needs, count int, until time.Duration) (ok bool) {
	w := t.wantOf(key)
	switch {
	case count == 0:
		if w != nil {
			t.Decline(w.offers...)
			t.wants = slices.DeleteFunc(t.wants, func(other *want[K]) bool { return other == w })
		}
		return true
	case w == nil && len(t.wants) >= MaxWants:
		return false
	case w == nil:
		w = &want[K]{key: key, needs: needs}
		t.enqueue(w)
	}
	w.needs, w.count, w.until = needs, max(count-len(w.offers), 0), until
	return true
}

// enqueue gives a want its next turn, behind those whose turn is no later.
func (t *Table[K]) enqueue(w *want[K]) {
	cost := 1 / float64(max(t.slots, 1))
	for kind, n := range w.needs {
		cost = max(cost, min(float64(n)/float64(max(len(t.items[kind]), 1)), 1))
	}
	w.turn = t.clock + cost
	t.wants = append(slices.DeleteFunc(t.wants, func(other *want[K]) bool { return other == w }), w)
	slices.SortStableFunc(t.wants, func(a, b *want[K]) int { return cmp.Compare(a.turn, b.turn) })
}

// Offers returns the bookings that have been made for a want since the last call.
// Follow each with Book or Decline, or let it lapse.
func (t *Table[K]) Offers(now time.Duration, key K) (offers []ID) {
	t.advance(now)
	if w := t.wantOf(key); w != nil {
		offers, w.offers = w.offers, nil
	}
	return offers
}

// Decline ends offers that have not been accepted.
func (t *Table[K]) Decline(offers ...ID) {
	t.bookings = slices.DeleteFunc(t.bookings, func(b *booking) bool { return b.expires != 0 && slices.Contains(offers, b.id) })
}

// advance makes the offers that are due, and returns the room that no want is waiting for.
func (t *Table[K]) advance(now time.Duration) *room {
	t.wants = slices.DeleteFunc(t.wants, func(w *want[K]) bool { return w.until <= now })
	t.bookings = slices.DeleteFunc(t.bookings, func(b *booking) bool { return b.expires != 0 && b.expires <= now })
	for {
		left := t.unbooked(now)
		w := t.next(left)
		if w == nil {
			return left
		}
		b := t.add(now, w.needs)
		b.expires = now + OfferLife
		w.offers, w.count = append(w.offers, b.id), w.count-1
		t.clock = max(t.clock, w.turn)
		t.enqueue(w)
	}
}

// next returns the first want that fits. Each before it keeps its items from those behind
// it, or small needs would starve a large one. It keeps no slot, since the run that frees
// its items frees one.
func (t *Table[K]) next(left *room) *want[K] {
	for _, w := range t.wants {
		if w.count == 0 || t.items.Lacks(w.needs) != "" {
			continue
		}
		if left.fits(w.needs) {
			return w
		}
		if len(left.short(w.needs)) > 0 {
			left.holdBack(w.needs)
		}
	}
	return nil
}

// Next returns when an offer may fall due with no other call in between, or limit if that is sooner.
func (t *Table[K]) Next(now, limit time.Duration) time.Duration {
	consider := func(at time.Duration) {
		if at > now {
			limit = min(limit, at)
		}
	}
	for _, b := range t.bookings {
		consider(b.expires)
		consider(b.ending.from)
	}
	for _, w := range t.wants {
		consider(w.until)
	}
	return limit
}
