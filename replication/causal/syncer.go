package causal

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	pb "example.com/kith/replication/causal/causalpb"
)

const maxHolders = 1024

// syncer keeps one copy in step with the group's other holders: the peers that
// have a copy, or should.
type syncer struct {
	local   *localCopy
	peers   *peers
	workers *run.Group
	log     *slog.Logger
	ctx     context.Context // ends when the copy is dropped
	// ready is closed once the copy has fetched what it could.
	ready     chan struct{}
	markReady func()

	mu      sync.Mutex
	holders map[peer.ID]*holder
	unsaved bool
}

// holder is what a copy knows of another.
type holder struct {
	cursor *pb.Cursor
	// seen is what it had when it last asked or answered.
	seen map[uint64]uint64
	// due says that a pull is wanted, and wantHolders that it should ask for holders too.
	due, wantHolders, running bool
	// failed says that the last pull did.
	failed bool
}

func newSyncer(ctx context.Context, local *localCopy, peers *peers, workers *run.Group, log *slog.Logger) (*syncer, error) {
	saved := &pb.Holders{}
	if _, err := local.load(holdersKey, saved); err != nil {
		return nil, err
	}
	s := &syncer{local: local, peers: peers, workers: workers, log: log, ctx: ctx, ready: make(chan struct{}), holders: map[peer.ID]*holder{}}
	s.markReady = sync.OnceFunc(func() { close(s.ready) })
	s.add(wire.IDs[peer.ID](saved.Peers)...)
	return s, nil
}

func (s *syncer) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// add notes holders.
func (s *syncer) add(ids ...peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if id == s.peers.self || s.holders[id] != nil || s.peers.state(id) == monitor.Left {
			continue
		}
		// Holders that died without leaving stay listed for ever, unless a live one needs the room.
		if len(s.holders) >= maxHolders && s.peers.state(id) < monitor.Dead {
			s.evictDead()
		}
		if len(s.holders) < maxHolders {
			s.holders[id], s.unsaved = &holder{due: true, wantHolders: true}, true
		}
	}
}

// evictDead forgets one dead holder, if there is one. The caller holds mu.
func (s *syncer) evictDead() {
	for id, h := range s.holders {
		if !h.running && s.peers.state(id) >= monitor.Dead {
			delete(s.holders, id)
			return
		}
	}
}

func (s *syncer) all() []peer.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.holders))
}

func (s *syncer) live() []peer.ID {
	return slices.DeleteFunc(s.all(), func(id peer.ID) bool { return s.peers.state(id) >= monitor.Dead })
}

// save stores the list of holders, if it has changed.
func (s *syncer) save() {
	s.mu.Lock()
	unsaved := s.unsaved
	s.unsaved = false
	s.mu.Unlock()
	if unsaved {
		_ = s.local.locked(func() error { // without the list, a restart begins from the replicas
			return s.local.disk.Write(store.Op{Key: s.local.key(holdersKey), Value: wire.Encode(&pb.Holders{Peers: wire.Bytes(s.all())})})
		})
	}
}

func (s *syncer) withHolder(id peer.ID, fn func(*holder)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.holders[id]; h != nil {
		fn(h)
	}
}

// markRandomDue finds the writes whose writer could not announce them here.
func (s *syncer) markRandomDue() {
	if live := s.live(); len(live) > 0 {
		s.withHolder(live[rand.IntN(len(live))], func(h *holder) { h.due, h.wantHolders = true, true })
	}
}

// announce pulls from every holder. Each learns from the pull that it lacks a
// write, and fetches that.
func (s *syncer) announce() {
	s.mu.Lock()
	for _, h := range s.holders {
		h.due = true
	}
	s.mu.Unlock()
	s.pullDue()
}

// pullDue gives each live holder that is due a goroutine, so that none delays another.
func (s *syncer) pullDue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, h := range s.holders {
		switch state := s.peers.state(id); {
		case h.running:
		case state == monitor.Left:
			delete(s.holders, id)
			s.unsaved = true
		case h.due && state < monitor.Dead:
			h.running = s.workers.Go(func() { s.pullFrom(id, h) })
		}
	}
	s.markReadyIfIdle()
}

// markReadyIfIdle lets a new copy serve when nobody is left to ask, or to ask again.
// The caller holds mu.
func (s *syncer) markReadyIfIdle() {
	for id, h := range s.holders {
		if h.running || h.failed && s.peers.state(id) < monitor.Dead {
			return
		}
	}
	s.markReady()
}

func (s *syncer) pullFrom(id peer.ID, h *holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h.due {
		cursor, wantHolders := h.cursor, h.wantHolders
		h.due, h.wantHolders = false, false
		s.mu.Unlock()
		cursor, last, err := s.fetch(s.ctx, id, cursor, wantHolders)
		s.mu.Lock()
		if errors.Is(err, api.ErrDenied) { // it may hold no copy, and has none
			delete(s.holders, id)
			s.unsaved = true
			break
		}
		h.cursor, h.failed = cursor, err != nil
		if err != nil {
			h.due, h.wantHolders = true, h.wantHolders || wantHolders
			s.log.Debug("fetching writes", "group", s.local.group.Name, "from", id, "error", err)
			break
		}
		h.seen = last.Seen
		if !last.Fresh {
			s.markReady()
		}
	}
	h.running = false
	s.markReadyIfIdle()
}

// fetch pulls from one holder. It returns the next cursor, and the last page.
func (s *syncer) fetch(ctx context.Context, id peer.ID, after *pb.Cursor, wantHolders bool) (next *pb.Cursor, last *pb.Page, err error) {
	next, err = s.local.pull(after, func(pull *pb.Pull) (page *pb.Page, err error) {
		pull.WantHolders = wantHolders && last == nil
		last, err = s.peers.call(ctx, id, &pb.Request{Group: s.local.group, Pull: pull})
		s.add(wire.IDs[peer.ID](last.GetHolders())...)
		return last, err
	})
	return next, last, err
}

func (s *syncer) onPull(from peer.ID, pull *pb.Pull) (*pb.Page, error) {
	fresh := !s.isReady()
	page, err := s.local.page(pull)
	page.Fresh = fresh
	if pull.WantHolders {
		page.Holders = wire.Bytes(s.all())
	}
	s.heard(from, pull)
	return page, err
}

// heard notes what a holder's pull says it has, and fetches what this copy lacks of that.
func (s *syncer) heard(from peer.ID, pull *pb.Pull) {
	s.add(from)
	behind := lacks(s.local.state().Seen, pull.Seen)
	s.withHolder(from, func(h *holder) { h.seen, h.due = pull.Seen, h.due || behind })
	s.pullDue()
}

// isShared reports whether a live holder has all that this copy has.
func (s *syncer) isShared() bool { return s.isSharedWith(s.live()) }

func (s *syncer) isSharedWith(ids []peer.ID) (shared bool) {
	progress := s.local.state()
	for _, id := range ids {
		s.withHolder(id, func(h *holder) { shared = shared || !lacks(h.seen, progress.Seen) })
	}
	return shared || progress.Position == 0
}
