package watch

import (
	"errors"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/replication/ordered/orderedpb"
)

// maxReaders is how many of a stream's watchers read the history at once.
const maxReaders = 4

var errEnough = errors.New("one page is enough")

// fallBehind is for a watcher that the feed does not have.
func (s *Stream) fallBehind(w *watcher) {
	w.behind = true
	s.behind++
	s.waiting = append(s.waiting, w)
	if s.readers < maxReaders && s.feed.hub.workers.Go(s.catchUp) {
		s.readers++
	}
}

// catchUp gives the waiting watchers a page each, in turn, until none is left.
func (s *Stream) catchUp() {
	for s.AwaitRoom() {
		w, req := s.nextWaiting()
		if w == nil {
			return
		}
		var page changes
		keep := func(events []*event) []*event {
			s.lock()
			defer s.unlock()
			return w.filter(events)
		}
		err := readWhole(s.ctx, s.feed.hub.source, req, keep, func(c changes) error {
			page = c
			return errEnough
		})
		if errors.Is(err, errEnough) {
			err = nil
		}
		s.advance(w, page, err)
		if err != nil {
			run.Sleep(s.ctx, retryAfter)
		}
	}
}

// nextWaiting returns nil to a reader that is needed no more.
func (s *Stream) nextWaiting() (*watcher, *orderedpb.ChangesRequest) {
	s.lock()
	defer s.unlock()
	for len(s.waiting) > 0 {
		w := s.waiting[0]
		s.waiting = s.waiting[1:]
		if !w.ended { // it waits only if its replica is behind the feed's
			return w, &orderedpb.ChangesRequest{Range: w.keys.Message(), After: w.after, Previous: w.req.PrevKv, Wait: true, EveryRevision: true}
		}
	}
	s.readers--
	return nil, nil
}

func (s *Stream) advance(w *watcher, page changes, err error) {
	s.lock()
	defer s.unlock()
	switch {
	case w.ended:
	case err != nil && !errors.Is(err, api.ErrUnavailable):
		s.fail(err)
	case page.compacted != 0:
		s.endCompacted(w, page.compacted)
	default:
		s.feed.hub.Saw(page.through)
		size := w.deliver(w.filter(page.events), page.through)
		s.queued += size
		w.after = max(w.after, page.through)
		if w.after < s.feed.joinAt() {
			s.waiting = append(s.waiting, w)
			return
		}
		w.behind = false
		s.behind--
		s.feed.add(w)
	}
	s.answerProgress()
}
