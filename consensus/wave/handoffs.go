package wave

import (
	"math"
	"slices"
	"time"
)

// Never is the time of a timer that is not set.
const Never = time.Duration(math.MaxInt64)

// maxHandoffs bounds what a node remembers of its explorers. Past it, the
// oldest are no longer made good if they are lost.
const maxHandoffs = 4096

// Handoffs holds the messages that a node has sent, and still answers for. Its
// zero value is empty.
type Handoffs[M any] struct {
	open []Handoff[M]
	last uint64
}

// Handoff is one of those messages.
type Handoff[M any] struct {
	To      ID
	Message M

	ticket uint64
	due    time.Duration
}

// Add remembers a message, and returns the ticket that acknowledges it.
func (h *Handoffs[M]) Add(to ID, message M, due time.Duration) (ticket uint64) {
	if len(h.open) == maxHandoffs {
		h.open = slices.Delete(h.open, 0, maxHandoffs/4)
	}
	h.last++
	h.open = append(h.open, Handoff[M]{to, message, h.last, due})
	return h.last
}

// Ack forgets a message that has arrived.
func (h *Handoffs[M]) Ack(from ID, ticket uint64) {
	h.Remove(func(o Handoff[M]) bool { return o.ticket == ticket && o.To == from })
}

// Overdue removes and returns the messages whose time is up.
func (h *Handoffs[M]) Overdue(now time.Duration) []Handoff[M] {
	return h.Remove(func(o Handoff[M]) bool { return o.due <= now })
}

// Remove removes and returns the messages that match.
func (h *Handoffs[M]) Remove(match func(Handoff[M]) bool) (removed []Handoff[M]) {
	h.open = slices.DeleteFunc(h.open, func(o Handoff[M]) bool {
		if !match(o) {
			return false
		}
		removed = append(removed, o)
		return true
	})
	return removed
}

// Next returns when a message will be overdue.
func (h *Handoffs[M]) Next() time.Duration {
	next := Never
	for i := range h.open {
		next = min(next, h.open[i].due)
	}
	return next
}
