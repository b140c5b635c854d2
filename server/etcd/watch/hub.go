// Package watch serves all the etcd watchers of a peer from one watch of their group.
//
// A feed hands each event to the watchers that are level with it, and never waits for
// one. A watcher that begins in the past, or whose stream has too much unsent, is
// behind: it reads the group's history at its client's pace until it is level again.
package watch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kith/internal/run"
	"example.com/kith/replication/ordered/orderedpb"
)

// Source is a group's history.
type Source interface {
	// Revision returns the latest.
	Revision(ctx context.Context) (int64, error)
	// Watch is that of ordered.Service.
	Watch(ctx context.Context, req *orderedpb.ChangesRequest, send func(*orderedpb.Changes) error) error
}

// Hub runs a feed while any stream is open.
type Hub struct {
	source Source
	// progressEvery is how often an idle watcher that has asked for it hears the revision.
	progressEvery time.Duration
	workers       *run.Group
	// seen is the highest revision that this peer has told a client.
	seen atomic.Int64

	mu   sync.Mutex // also guards every feed, stream and watcher
	feed *feed
}

// NewHub returns a hub that costs nothing until a stream is opened.
func NewHub(source Source, progressEvery time.Duration) *Hub {
	workers, _ := run.NewGroup()
	return &Hub{source: source, progressEvery: progressEvery, workers: workers}
}

// Close comes after that of every stream.
func (h *Hub) Close() error { return h.workers.Close() }

// Saw notes a revision that a client is about to be told. Watches that begin now begin after it.
func (h *Hub) Saw(revision int64) {
	for seen := h.seen.Load(); seen < revision && !h.seen.CompareAndSwap(seen, revision); {
		seen = h.seen.Load()
	}
}

// Seen returns the highest revision that is known here, or 0.
func (h *Hub) Seen() int64 { return h.seen.Load() }

// Open begins a stream. One that needs a quorum ends with ErrCutOff when there is none.
func (h *Hub) Open(ctx context.Context, needsQuorum bool) (*Stream, error) {
	if s := h.join(needsQuorum, 0); s != nil {
		return s, nil
	}
	before := h.seen.Load()
	revision, err := h.source.Revision(ctx)
	if err != nil {
		return nil, err
	}
	h.seen.CompareAndSwap(before, revision) // which is lower if the group was made anew
	return h.join(needsQuorum, revision), nil
}

// join starts a feed at a revision, if there is none. It returns nil if that is 0.
func (h *Hub) join(needsQuorum bool, revision int64) *Stream {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.feed == nil {
		if revision == 0 {
			return nil
		}
		h.feed = startFeed(h, revision)
	}
	return h.feed.open(needsQuorum)
}

// Await returns once the watchers that are level have been handed all events up to a
// revision, or up to the last that is known here, or when ctx ends.
func (h *Hub) Await(ctx context.Context, revision int64) {
	for ctx.Err() == nil {
		h.mu.Lock()
		f := h.feed
		if f == nil || f.cutOff || f.through >= min(revision, h.seen.Load()) {
			h.mu.Unlock()
			return
		}
		advanced := f.advanced.Next()
		h.mu.Unlock()
		select {
		case <-advanced:
		case <-f.ctx.Done():
		case <-ctx.Done():
		}
	}
}
