package causal

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	pb "example.com/kith/replication/causal/causalpb"
	"example.com/kith/replication/replica"
)

const (
	retryEvery = time.Second
	// compareEvery is how often a copy pulls from a random other, for the writes whose
	// writer could not tell it.
	compareEvery = 5 * time.Second
	recheckEvery = time.Minute
	// pageTimeout gives the largest page time on a slow link.
	pageTimeout = time.Minute
	maxHolders  = 1024
)

// Copy is this peer's copy of a weak group, which it keeps in step with the others.
// The arguments of its methods must have passed the checks of package objects.
type Copy struct {
	*localCopy
	s      *Service
	ctx    context.Context
	cancel context.CancelFunc
	// filled is closed once the copy has fetched what it could.
	filled     chan struct{}
	markFilled func()
	returned   replica.ReturnCheck

	linksMu sync.Mutex
	links   map[peer.ID]*link
	unsaved bool
}

// link is another holder.
type link struct {
	cursor *pb.Cursor
	// seen is what it had when it last asked or answered.
	seen map[uint64]uint64
	// due says that a pull is wanted, and curious that it should ask for holders too.
	due, curious, running bool
	// failed says that the last pull did.
	failed bool
}

// hold starts tending a copy. The caller holds the service's lock.
func (s *Service) hold(c *localCopy, holders ...peer.ID) (*Copy, error) {
	saved := &pb.Holders{}
	if _, err := c.load(holdersKey, saved); err != nil {
		return nil, err
	}
	h := &Copy{localCopy: c, s: s, filled: make(chan struct{}), links: map[peer.ID]*link{}}
	h.ctx, h.cancel = context.WithCancel(s.ctx)
	h.markFilled = sync.OnceFunc(func() { close(h.filled) })
	h.meet(append(wire.IDs[peer.ID](saved.Peers), holders...)...)
	if !s.workers.Go(h.run) {
		return nil, errClosing
	}
	s.holdings[c.group.Name] = h
	return h, nil
}

func (h *Copy) isFilled() bool {
	select {
	case <-h.filled:
		return true
	default:
		return false
	}
}

func (h *Copy) run() {
	tick := time.NewTicker(retryEvery)
	defer tick.Stop()
	for elapsed := time.Duration(0); ; elapsed += retryEvery {
		if traits := h.s.strict.KnownTraits(h.group.Name); traits.Founded == h.group.Founded {
			h.meet(traits.Members...)
		}
		if elapsed%compareEvery == 0 {
			h.compare()
		}
		h.pullDue()
		h.saveHolders()
		if elapsed%recheckEvery == compareEvery {
			h.s.workers.Go(h.recheck)
		}
		select {
		case <-tick.C:
		case <-h.ctx.Done():
			return
		}
	}
}

func (h *Copy) recheck() {
	if h.isVoid() || h.s.strict.Deleted(h.ctx, h.group.Name, h.group.Founded) {
		h.s.drop(h)
	} else if err := h.dropOldReceipts(); err != nil {
		h.s.cfg.Logger.Debug("dropping old receipts", "group", h.group.Name, "error", err)
	}
}

// awaitReturnCheck gives a peer that has just started or woken a moment to hear
// whether the group was deleted meanwhile. One that is cut off goes on without.
func (h *Copy) awaitReturnCheck(ctx context.Context) {
	checked := h.returned.Ensure(h.s.cfg.Monitor.Absences(), func(done func()) {
		if !h.s.workers.Go(func() {
			defer done()
			ctx, cancel := context.WithTimeout(h.ctx, checkTimeout)
			defer cancel()
			if h.s.strict.Deleted(ctx, h.group.Name, h.group.Founded) {
				h.s.drop(h)
			}
		}) {
			done()
		}
	})
	select {
	case <-checked:
		return
	default:
	}
	patience := checkTimeout
	if deadline, bounded := ctx.Deadline(); bounded {
		patience = time.Until(deadline) / 2
	}
	select {
	case <-checked:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

// meet notes peers that have a copy, or should.
func (h *Copy) meet(ids ...peer.ID) {
	h.linksMu.Lock()
	defer h.linksMu.Unlock()
	for _, id := range ids {
		if id != h.s.self && h.links[id] == nil && h.s.stateOf(id) != monitor.Left && h.makeRoomFor(id) {
			h.links[id], h.unsaved = &link{due: true, curious: true}, true
		}
	}
}

// makeRoomFor lets a live holder replace one that is gone, since those that died
// without leaving stay listed for ever. The caller holds linksMu.
func (h *Copy) makeRoomFor(id peer.ID) bool {
	if len(h.links) >= maxHolders && h.s.stateOf(id) < monitor.Dead {
		for other, l := range h.links {
			if !l.running && h.s.stateOf(other) >= monitor.Dead {
				delete(h.links, other)
				break
			}
		}
	}
	return len(h.links) < maxHolders
}

func (h *Copy) holders() []peer.ID {
	h.linksMu.Lock()
	defer h.linksMu.Unlock()
	return slices.Collect(maps.Keys(h.links))
}

func (h *Copy) liveHolders() []peer.ID {
	return slices.DeleteFunc(h.holders(), func(id peer.ID) bool { return h.s.stateOf(id) >= monitor.Dead })
}

func (h *Copy) saveHolders() {
	h.linksMu.Lock()
	unsaved := h.unsaved
	h.unsaved = false
	h.linksMu.Unlock()
	if unsaved {
		_ = h.locked(func() error { // without the list, a restart begins from the replicas
			return h.disk.Write(store.Op{Key: h.key(holdersKey), Value: wire.Encode(&pb.Holders{Peers: wire.Bytes(h.holders())})})
		})
	}
}

func (h *Copy) withLink(id peer.ID, fn func(*link)) {
	h.linksMu.Lock()
	defer h.linksMu.Unlock()
	if l := h.links[id]; l != nil {
		fn(l)
	}
}

func (h *Copy) compare() {
	if live := h.liveHolders(); len(live) > 0 {
		h.withLink(live[rand.IntN(len(live))], func(l *link) { l.due, l.curious = true, true })
	}
}

// announce tells the others of a write, which they then fetch.
func (h *Copy) announce() {
	h.linksMu.Lock()
	for _, l := range h.links {
		l.due = true
	}
	h.linksMu.Unlock()
	h.pullDue()
}

// pullDue gives each live holder that is due a goroutine, so that none delays another.
func (h *Copy) pullDue() {
	h.linksMu.Lock()
	defer h.linksMu.Unlock()
	for id, l := range h.links {
		switch state := h.s.stateOf(id); {
		case l.running:
		case state == monitor.Left:
			delete(h.links, id)
			h.unsaved = true
		case l.due && state < monitor.Dead:
			l.running = h.s.workers.Go(func() { h.pullFrom(id, l) })
		}
	}
	h.noteIfIdle()
}

// noteIfIdle lets a new copy serve when nobody is left to ask, or to ask again. The
// caller holds linksMu.
func (h *Copy) noteIfIdle() {
	for id, l := range h.links {
		if l.running || l.failed && h.s.stateOf(id) < monitor.Dead {
			return
		}
	}
	h.markFilled()
}

func (h *Copy) pullFrom(id peer.ID, l *link) {
	h.linksMu.Lock()
	defer h.linksMu.Unlock()
	for l.due {
		cursor, curious := l.cursor, l.curious
		l.due, l.curious = false, false
		h.linksMu.Unlock()
		cursor, last, err := h.fetch(h.ctx, id, cursor, curious)
		h.linksMu.Lock()
		if l.cursor, l.failed = cursor, err != nil; l.failed {
			l.due, l.curious = true, l.curious || curious
			h.s.cfg.Logger.Debug("fetching writes", "group", h.group.Name, "from", id, "error", err)
			break
		}
		if l.seen = last.Seen; !last.Fresh {
			h.markFilled()
		}
	}
	l.running = false
	h.noteIfIdle()
}

// fetch pulls from one holder. It returns the next cursor, and the last page.
func (h *Copy) fetch(ctx context.Context, id peer.ID, after *pb.Cursor, wantHolders bool) (next *pb.Cursor, last *pb.Page, err error) {
	next, err = h.pull(after, func(pull *pb.Pull) (page *pb.Page, err error) {
		pull.WantHolders = wantHolders && last == nil
		last, err = h.s.call(ctx, id, &pb.Request{Group: h.group, Pull: pull})
		h.meet(wire.IDs[peer.ID](last.GetHolders())...)
		return last, err
	})
	return next, last, err
}

func (h *Copy) onPull(from peer.ID, pull *pb.Pull) (*pb.Page, error) {
	h.meet(from)
	fresh := !h.isFilled()
	page, err := h.page(pull)
	if page.Fresh = fresh; pull.WantHolders {
		page.Holders = wire.Bytes(h.holders())
	}
	progress, _ := h.state()
	h.withLink(from, func(l *link) { l.seen, l.due = pull.Seen, l.due || lacks(progress.Seen, pull.Seen) })
	h.pullDue()
	return page, err
}

// isShared reports whether a live holder has all that this copy has.
func (h *Copy) isShared() (shared bool) {
	progress, _ := h.state()
	for _, id := range h.liveHolders() {
		h.withLink(id, func(l *link) { shared = shared || !lacks(l.seen, progress.Seen) })
	}
	return shared || progress.Position == 0
}
