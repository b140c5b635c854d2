package watch

import (
	"context"
	"errors"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/replication/ordered"
	"example.com/kith/replication/ordered/orderedpb"
)

const retryAfter = 100 * time.Millisecond

// ErrCutOff ends a stream that needs a quorum.
var ErrCutOff = errors.New("no quorum of the group can be reached")

type watchers = map[*watcher]struct{}

// feed follows the whole group.
type feed struct {
	hub  *Hub
	ctx  context.Context
	stop context.CancelFunc

	// through is the revision up to which events have been handed out.
	through int64
	// thinned is the last revision that keepWanted has seen a part of.
	thinned  int64
	advanced run.Signal
	cutOff   bool
	streams  map[*Stream]struct{}
	// asking are the streams that are owed a progress notice.
	asking map[*Stream]struct{}
	// byKey and byRange have the watchers that are level.
	byKey   map[string]watchers
	byRange map[ordered.Range]watchers
}

func startFeed(h *Hub, revision int64) *feed {
	f := &feed{
		hub: h, through: revision, streams: map[*Stream]struct{}{}, asking: map[*Stream]struct{}{},
		byKey: map[string]watchers{}, byRange: map[ordered.Range]watchers{},
	}
	f.ctx, f.stop = context.WithCancel(h.workers.Context())
	h.workers.Go(func() { f.follow(revision) })
	h.workers.Go(func() {
		for run.Sleep(f.ctx, h.progressEvery) {
			f.notifyIdle()
		}
	})
	return f
}

// revision returns the one after which a watch without a start begins.
func (f *feed) revision() int64 { return max(f.through, f.hub.seen.Load()) }

func (f *feed) follow(after int64) {
	for f.ctx.Err() == nil {
		req := &orderedpb.ChangesRequest{After: after, Previous: true, Wait: true, EveryRevision: true}
		err := readWhole(f.ctx, f.hub.source, req, f.keepWanted, func(c changes) error {
			// A page without news comes only after a quorum read, so the group was made anew.
			if c.latest < after {
				c.compacted = c.latest
			}
			if after = f.take(c); c.compacted != 0 {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) && f.ctx.Err() == nil {
			f.fail(err)
			run.Sleep(f.ctx, retryAfter)
		}
	}
}

// joinAt returns the revision that a watcher must have reached to be level.
func (f *feed) joinAt() int64 { return max(f.through, f.thinned) }

// keepWanted drops the events and previous values that no level watcher wants.
func (f *feed) keepWanted(events []*event) (kept []*event) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	for _, e := range events {
		wanted, previous := false, false
		f.eachWanting(e, func(w *watcher) { wanted, previous = true, previous || w.req.PrevKv })
		if !previous {
			e.withPrevious = e.plain
		}
		if wanted {
			kept = append(kept, e)
		}
		f.thinned = max(f.thinned, e.plain.Kv.ModRevision)
	}
	return kept
}

func (f *feed) eachWanting(e *event, visit func(*watcher)) {
	match := func(ws watchers) {
		for w := range ws {
			if w.wants(e) {
				visit(w)
			}
		}
	}
	match(f.byKey[e.key])
	for keys, ws := range f.byRange {
		if keys.Has(e.key) {
			match(ws)
		}
	}
}

// take hands out changes, and returns the revision to go on from.
func (f *feed) take(c changes) int64 {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	if c.compacted != 0 {
		f.restart(c)
	} else {
		f.handOut(c)
	}
	f.cutOff = false
	f.hub.Saw(f.through)
	f.advanced.Notify()
	for s := range f.asking {
		s.answerProgress()
	}
	return f.through
}

func (f *feed) handOut(c changes) {
	matched := map[*watcher][]*event{}
	pageBytes, delivered := 0, map[*Stream]int{}
	for _, e := range c.events {
		pageBytes += sizeOf(e.withPrevious)
		f.eachWanting(e, func(w *watcher) { matched[w] = append(matched[w], e) })
	}
	for w, events := range matched {
		if w.stream.isFull() {
			f.remove(w)
			w.after = max(w.after, f.through)
			w.stream.fallBehind(w)
		} else {
			delivered[w.stream] += w.deliver(events, c.through)
		}
	}
	for s, size := range delivered {
		s.queued += min(size, pageBytes)
	}
	f.through = max(f.through, c.through)
}

// restart goes on from the group's present, when what the feed needed is gone.
func (f *feed) restart(c changes) {
	wentBack := c.latest < f.through
	if wentBack {
		f.hub.seen.Store(c.latest)
	}
	for s := range f.streams {
		for _, w := range s.watchers {
			switch {
			case wentBack:
				s.endCompacted(w, c.compacted)
			case !w.behind: // it finds out for itself whether it has missed anything
				f.remove(w)
				w.after = max(w.after, f.through)
				s.fallBehind(w)
			}
		}
	}
	f.through, f.thinned = c.latest, 0
}

func (f *feed) fail(err error) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.cutOff = true
	f.advanced.Notify()
	lasting := !errors.Is(err, api.ErrUnavailable)
	for s := range f.streams {
		if lasting {
			s.fail(err)
		} else if s.needsQuorum {
			s.fail(ErrCutOff)
		}
	}
	if lasting {
		f.end()
	}
}

func (f *feed) end() {
	f.stop()
	if f.hub.feed == f {
		f.hub.feed = nil
	}
}

func (f *feed) notifyIdle() {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	for s := range f.streams {
		for _, w := range s.watchers {
			if w.req.ProgressNotify && !w.active && !w.behind && !f.cutOff && !s.isFull() && f.through >= max(w.after, w.req.StartRevision) {
				s.enqueue(response(w.id, f.through), 0)
			}
			w.active = false
		}
	}
}

func (f *feed) add(w *watcher) {
	if len(w.req.RangeEnd) == 0 {
		addTo(f.byKey, w.keys.Start, w)
	} else {
		addTo(f.byRange, w.keys, w)
	}
}

func (f *feed) remove(w *watcher) {
	removeFrom(f.byKey, w.keys.Start, w)
	removeFrom(f.byRange, w.keys, w)
}

func addTo[K comparable](index map[K]watchers, key K, w *watcher) {
	if index[key] == nil {
		index[key] = watchers{}
	}
	index[key][w] = struct{}{}
}

func removeFrom[K comparable](index map[K]watchers, key K, w *watcher) {
	delete(index[key], w)
	if len(index[key]) == 0 {
		delete(index, key)
	}
}
