// Package allot decides who gets a worker's slots and items, such as its GPUs.
//
// A run first has a booking, which counts against the capacity, and takes its slot and
// items once it has claimed its task. Those who find no room leave a want, and are offered
// bookings in turn. That is self-clocked fair queueing, in which a run costs its largest share
// of anything that the worker has.
package allot

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Needs counts items by kind. Every run needs a slot as well.
type Needs map[string]int

// Items names items by kind.
type Items map[string][]string

// Lacks says what of some needs the items could never meet, or returns "".
func (all Items) Lacks(needs Needs) string {
	for _, kind := range slices.Sorted(maps.Keys(needs)) {
		if has := len(all[kind]); needs[kind] > has {
			return fmt.Sprintf("needs %d %s and has %d", needs[kind], kind, has)
		}
	}
	return ""
}

// ID names a booking. It is never 0.
type ID uint64

type booking struct {
	id    ID
	needs Needs
	made  time.Duration
	// expires is when an offer lapses, and 0 once it has been accepted.
	expires time.Duration
	batch   string
	asked   bool // for its items
	holding bool
	items   Items
	taken   time.Duration
	// ending is when its run is expected to end so soon that the next may be booked.
	ending span
}

// Table is one worker's capacity, its bookings, and the wants of its submitters, which
// are told apart by a K. It is not safe for concurrent use.
type Table[K comparable] struct {
	slots    int
	items    Items
	lastID   ID
	bookings []*booking // the oldest first
	wants    []*want[K] // by turn
	clock    float64    // the latest turn that was served
	forecast forecast
}

// New returns a table with no capacity, whose IDs follow lastID.
func New[K comparable](lastID ID) *Table[K] {
	return &Table[K]{lastID: lastID, forecast: newForecast()}
}

// SetCapacity leaves runs what they hold. An item that is held is given to no other,
// even if it was unlisted in between.
func (t *Table[K]) SetCapacity(slots int, items Items) { t.slots, t.items = slots, items }

// room is what is left of a capacity. Its counts may be negative.
type room struct {
	slots int
	items Needs
}

func (r *room) fits(needs Needs) bool { return r.slots > 0 && len(r.short(needs)) == 0 }

func (r *room) short(needs Needs) (kinds []string) {
	for kind, n := range needs {
		if n > 0 && n > r.items[kind] {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (r *room) holdBack(needs Needs) {
	for kind, n := range needs {
		r.items[kind] -= n
	}
}

// roomAfter returns what is left beside the bookings that count.
func (t *Table[K]) roomAfter(counts func(*booking) bool) *room {
	r := &room{slots: t.slots, items: Needs{}}
	for kind, items := range t.items {
		r.items[kind] = len(items)
	}
	for _, b := range t.bookings {
		if !counts(b) {
			continue
		}
		r.slots--
		if !b.holding {
			r.holdBack(b.needs)
		}
		for kind, items := range b.items {
			for _, item := range items {
				if slices.Contains(t.items[kind], item) {
					r.items[kind]--
				}
			}
		}
	}
	return r
}

func (t *Table[K]) unbooked(now time.Duration) *room {
	return t.roomAfter(func(b *booking) bool { return !b.ending.contains(now) })
}

func (t *Table[K]) find(id ID) *booking {
	if i := slices.IndexFunc(t.bookings, func(b *booking) bool { return b.id == id }); i >= 0 {
		return t.bookings[i]
	}
	return nil
}

func (t *Table[K]) add(now time.Duration, needs Needs) *booking {
	t.lastID++
	b := &booking{id: t.lastID, needs: needs, made: now}
	t.bookings = append(t.bookings, b)
	return b
}

// Book accepts an offer for a task of a batch. Without an offer that stands, it books
// only what no want is waiting for. Follow it with Release.
func (t *Table[K]) Book(now time.Duration, offer ID, needs Needs, batch string) (id ID, ok bool) {
	left := t.advance(now)
	b := t.find(offer)
	if b == nil || b.expires == 0 {
		if !left.fits(needs) {
			return 0, false
		}
		b = t.add(now, needs)
	}
	b.needs, b.expires, b.batch = needs, 0, batch
	return b.id, true
}

// Take gives a booking its slot and items, if they are free. They may not be, if the run
// that it was to follow has not ended yet, or the capacity has shrunk.
func (t *Table[K]) Take(now time.Duration, id ID) (items Items, ok bool) {
	b := t.find(id)
	if !b.asked {
		b.asked = true
		t.forecast.noteLead(now - b.made)
	}
	if !t.roomAfter(func(other *booking) bool { return other.holding || other.asked && other.id < id }).fits(b.needs) {
		return nil, false
	}
	items = Items{}
	for kind, n := range b.needs {
		free := slices.Clone(t.items[kind])
		for _, other := range t.bookings {
			free = slices.DeleteFunc(free, func(item string) bool { return slices.Contains(other.items[kind], item) })
		}
		items[kind] = free[:n]
	}
	b.holding, b.items, b.taken, b.ending = true, items, now, t.forecast.ending(b.batch, now)
	return items, true
}

// Release ends a booking, if it has not ended yet.
func (t *Table[K]) Release(now time.Duration, id ID) {
	if b := t.find(id); b != nil && b.holding {
		t.forecast.noteRun(b.batch, now-b.taken)
	}
	t.bookings = slices.DeleteFunc(t.bookings, func(b *booking) bool { return b.id == id })
}

// Usage is what a worker has, and what its runs hold.
type Usage struct {
	// Booked counts the slots that a newcomer cannot have.
	Slots, Running, Booked int
	Items, Held            Needs
}

// Usage returns the present one.
func (t *Table[K]) Usage(now time.Duration) Usage {
	u := Usage{Slots: t.slots, Booked: t.slots - t.advance(now).slots, Items: Needs{}, Held: Needs{}}
	for kind, items := range t.items {
		u.Items[kind] = len(items)
	}
	for _, b := range t.bookings {
		if b.holding {
			u.Running++
		}
		for kind, items := range b.items {
			u.Held[kind] += len(items)
		}
	}
	return u
}

// WaitsFor says why a run with some needs cannot be booked now, or returns "".
func (t *Table[K]) WaitsFor(now time.Duration, needs Needs) string {
	left := t.advance(now)
	short := left.short(needs)
	if len(short) == 0 && left.slots <= 0 {
		return "a free slot"
	}
	slices.Sort(short)
	for i, kind := range short {
		short[i] = fmt.Sprint(needs[kind], " free ", kind)
	}
	return strings.Join(short, " and ")
}
