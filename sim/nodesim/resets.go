package nodesim

import (
	"slices"
	"time"
)

// A reset is an act that gives a group a new incarnation. It is the only excuse
// that the checks accept, and only for what the documentation announces.
type reset struct {
	group string
	// span ends when the network has settled again. Until then, two incarnations may answer.
	span
	kind resetKind
	// keptSince is when the backup of a restore began. Earlier writes are kept.
	keptSince time.Time
	// partial says that the operator accepted parts of transactions.
	partial bool
	// lost names the large objects that were reported as lost.
	lost []string
}

type resetKind int

const (
	// lossless keeps every acknowledged write.
	lossless resetKind = iota
	// lossy may lose any, and has said so.
	lossy
	// restored goes back to the latest backup.
	restored
	// emptied deletes the group and creates it again.
	emptied
	// saved is no reset, but the backup to which the next goes back.
	saved
)

// beginReset records a reset that is under way, until its end is set.
func (w *world) beginReset(group string, kind resetKind) *reset {
	r := &reset{group: group, kind: kind, span: span{time.Now(), time.Now().Add(year)}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resets = append(w.resets, r)
	return r
}

// finish ends resets once the network has settled.
func (w *world) finish(resets ...*reset) {
	w.settle()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range resets {
		r.ended = time.Now()
	}
}

// resetDuring reports whether a reset of a group overlaps a span, and meets a condition.
func (w *world) resetDuring(group string, s span, condition func(*reset) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.resets, func(r *reset) bool {
		return r.group == group && r.kind != saved && !r.began.After(s.ended) && !s.began.After(r.ended) && condition(r)
	})
}

func anyReset(*reset) bool { return true }

func isPartial(r *reset) bool { return r.partial }

func losesWrites(r *reset) bool { return r.kind != lossless }

// mayBeLost reports whether a write to a group that was acknowledged at the end of s may rightly be gone.
func (w *world) mayBeLost(group string, s span) bool {
	return w.resetDuring(group, since(s.began), func(r *reset) bool {
		return losesWrites(r) && (r.kind != restored || !s.ended.Before(r.keptSince))
	})
}
