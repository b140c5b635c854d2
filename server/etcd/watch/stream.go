package watch

import (
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/internal/run"
	"example.com/kith/server/etcd/keyspace"
)

const (
	// queueBytes is how much a stream may have unsent before its watchers fall behind.
	queueBytes = 4 << 20
	// noWatcher is the id in a response that is for none of a stream's watchers, or for all.
	noWatcher = -1
)

// Stream is one client's watchers, and the responses that wait for it. Their headers have only the revision.
type Stream struct {
	feed        *feed
	needsQuorum bool
	ctx         context.Context
	stop        context.CancelFunc
	ready       chan struct{}
	drained     run.Signal

	watchers map[int64]*watcher
	nextID   int64
	queue    []*pb.WatchResponse
	queued   int
	err      error
	// behind counts the watchers that are. Those of them that no reader has now are waiting.
	behind, readers int
	waiting         []*watcher
	// progressAt is the least revision that the progress notice it is owed may name.
	progressAt int64
}

func (f *feed) open(needsQuorum bool) *Stream {
	s := &Stream{feed: f, needsQuorum: needsQuorum, ready: make(chan struct{}, 1), watchers: map[int64]*watcher{}}
	s.ctx, s.stop = context.WithCancel(f.ctx)
	f.streams[s] = struct{}{}
	if needsQuorum && f.cutOff {
		s.fail(ErrCutOff)
	}
	return s
}

func (s *Stream) lock()   { s.feed.hub.mu.Lock() }
func (s *Stream) unlock() { s.feed.hub.mu.Unlock() }

// Close ends the stream's watchers.
func (s *Stream) Close() {
	s.lock()
	defer s.unlock()
	s.stop()
	for _, w := range s.watchers {
		s.end(w)
	}
	delete(s.feed.streams, s)
	delete(s.feed.asking, s)
	if len(s.feed.streams) == 0 {
		s.feed.end()
	}
}

// Create adds a watcher, or queues its refusal. release is called when it is no more, and must not block.
func (s *Stream) Create(req *pb.WatchCreateRequest, release func()) {
	s.lock()
	defer s.unlock()
	f := s.feed
	w := &watcher{
		stream: s, id: req.WatchId, req: req, keys: keyspace.RangeOf(req.Key, req.RangeEnd), release: release, after: req.StartRevision - 1,
		noPuts: slices.Contains(req.Filters, pb.WatchCreateRequest_NOPUT), noDeletes: slices.Contains(req.Filters, pb.WatchCreateRequest_NODELETE),
	}
	if reason := s.objection(w); reason != "" {
		release()
		s.refuse(reason)
		return
	}
	if w.id == 0 {
		for s.watchers[s.nextID] != nil {
			s.nextID++
		}
		w.id = s.nextID
		s.nextID++
	}
	s.watchers[w.id] = w
	res := response(w.id, f.revision())
	res.Created = true
	s.enqueue(res, 0)
	if req.StartRevision == 0 {
		w.after = res.Header.Revision
	}
	if w.after < f.joinAt() {
		s.fallBehind(w)
	} else {
		f.add(w)
	}
}

// objection returns etcd's words for what is wrong with a watcher, or "".
func (s *Stream) objection(w *watcher) string {
	switch {
	case s.ctx.Err() != nil:
		return rpctypes.ErrorDesc(rpctypes.ErrGRPCWatchCanceled)
	case w.req.StartRevision < 0:
		return rpctypes.ErrCompacted.Error()
	case w.keys.End != "" && w.keys.End <= w.keys.Start:
		return "mvcc: watcher range is empty"
	case w.id != 0 && s.watchers[w.id] != nil:
		return "mvcc: duplicate watch ID provided on the WatchStream"
	}
	return ""
}

// Refuse answers a request to create a watcher.
func (s *Stream) Refuse(reason string) {
	s.lock()
	defer s.unlock()
	s.refuse(reason)
}

func (s *Stream) refuse(reason string) {
	res := response(noWatcher, s.feed.revision())
	res.Created, res.Canceled, res.CancelReason = true, true, reason
	s.enqueue(res, len(reason))
}

// Cancel ends a watcher, if it exists.
func (s *Stream) Cancel(id int64) {
	s.lock()
	defer s.unlock()
	if w := s.watchers[id]; w != nil {
		res := response(id, s.feed.revision())
		res.Canceled = true
		s.enqueue(res, 0)
		s.end(w)
	}
}

func (s *Stream) endCompacted(w *watcher, compacted int64) {
	res := response(w.id, 0) // a client must not take it for progress
	res.Canceled, res.CompactRevision = true, compacted
	s.enqueue(res, 0)
	s.end(w)
}

func (s *Stream) end(w *watcher) {
	delete(s.watchers, w.id)
	s.feed.remove(w)
	w.ended = true
	w.release()
	if w.behind {
		s.behind--
	}
	if s.behind == 0 {
		s.waiting = nil
	} else if len(s.waiting) > 2*s.behind {
		s.waiting = slices.DeleteFunc(s.waiting, func(w *watcher) bool { return w.ended })
	}
}

// Progress asks for a notice of the revision, which comes after every event up to it.
func (s *Stream) Progress() {
	s.lock()
	defer s.unlock()
	if _, asked := s.feed.asking[s]; !asked { // or frequent requests would put the answer off for ever
		s.feed.asking[s], s.progressAt = struct{}{}, s.feed.revision()
	}
	s.answerProgress()
}

func (s *Stream) answerProgress() {
	f := s.feed
	if _, asked := f.asking[s]; !asked || s.behind > 0 || f.through < s.progressAt {
		return
	}
	future, ahead := false, false
	for _, w := range s.watchers {
		future, ahead = future || f.revision() < w.req.StartRevision, ahead || f.through < max(w.after, w.req.StartRevision)
	}
	if ahead && !future { // the notice would take a client back
		return
	}
	delete(f.asking, s)
	if len(s.watchers) > 0 && !future { // etcd is silent then too
		s.enqueue(response(noWatcher, f.through), 0)
	}
}

func (s *Stream) isFull() bool { return s.queued >= queueBytes }

func (s *Stream) enqueue(res *pb.WatchResponse, size int) {
	s.queue, s.queued = append(s.queue, res), s.queued+size+eventOverhead
	run.Wake(s.ready)
}

func (s *Stream) fail(err error) {
	s.err = cmp.Or(s.err, err)
	run.Wake(s.ready)
}

// Next waits for responses. It fails with the cause of ctx's end, or with why the stream cannot go on.
func (s *Stream) Next(ctx context.Context) ([]*pb.WatchResponse, error) {
	for {
		select {
		case <-s.ready:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		s.lock()
		queue, wasFull, err := s.queue, s.isFull(), s.err
		s.queue, s.queued = nil, 0
		s.unlock()
		if wasFull {
			s.drained.Notify()
		}
		if len(queue) > 0 || err != nil {
			return queue, err
		}
	}
}

// AwaitRoom waits while the client is not reading, and reports whether the stream is still open.
func (s *Stream) AwaitRoom() bool {
	for s.ctx.Err() == nil {
		drained := s.drained.Next()
		s.lock()
		full := s.isFull()
		s.unlock()
		if !full {
			return true
		}
		select {
		case <-drained:
		case <-s.ctx.Done():
		}
	}
	return false
}
