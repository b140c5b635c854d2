// Package causal keeps the objects of causal and slow groups, after Ahamad, Hutto
// and John, "Implementing and Programming Causal Distributed Shared Memory", and
// Hutto and Ahamad, "Slow Memory".
//
// A group's replicas, and every peer that has used it, each have a whole copy to read
// and write. A copy keeps the latest write to each key, and pulls from others what
// they have that is newer. Each copy holds the causes of all that it holds, and so
// does the union of two; a causal copy therefore takes in another's writes in one step.
package causal

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication"
	pb "example.com/kith/replication/causal/causalpb"
)

const (
	// maxWireBytes holds a page, which may end with a value of the largest size.
	maxWireBytes = pageBytes + api.MaxValueBytes + 1<<20
	maxHoldings  = 256
	// checkTimeout is how long a peer tries to find out whether a group was deleted.
	checkTimeout = 2 * time.Second
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// Config names what a Service is built on.
type Config struct {
	Network *overlay.Network
	Monitor *monitor.Monitor
	Store   *store.Store
	Logger  *slog.Logger
}

// Service is a peer's copies. It does nothing until the peer has one.
type Service struct {
	cfg    Config
	strict *replication.Service
	self   peer.ID
	rpc    *overlay.Service

	ctx     context.Context
	workers *run.Group

	mu       sync.RWMutex
	holdings map[string]*Copy
}

// Start opens the copies that the store holds. Call it before the network joins.
func Start(cfg Config, strict *replication.Service) (*Service, error) {
	s := &Service{cfg: cfg, strict: strict, self: cfg.Network.ID(), holdings: map[string]*Copy{}}
	s.workers, s.ctx = run.NewGroup()
	s.mu.Lock()
	s.rpc = cfg.Network.Service("causal", maxWireBytes, s.handle)
	err := s.loadHoldings()
	s.mu.Unlock()
	if err != nil && !errors.Is(err, store.ErrDamaged) { // replication replaces such a store
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Service) loadHoldings() error {
	saved := map[string][]byte{}
	err := s.cfg.Store.Scan([]byte(groupPrefix), nil, func(key, value []byte) bool {
		saved[string(key[len(groupPrefix):])] = value
		return true
	})
	for id, raw := range saved {
		group := &pb.Group{}
		if err = cmp.Or(err, proto.Unmarshal(raw, group)); err != nil {
			return err
		}
		c, err := openCopy(s.cfg.Store, id, group, s.cfg.Monitor.Time.Local.Now)
		if err != nil {
			return err
		}
		if group.Dropped {
			s.workers.Go(func() { _ = c.drop() }) // or at the next start
			continue
		}
		h, err := s.hold(c)
		if err != nil {
			return err
		}
		if progress, _ := c.state(); progress.Position > 0 {
			h.markFilled()
		}
	}
	return err
}

// Close stops fetching and serving writes.
func (s *Service) Close() error {
	s.workers.Stop()
	s.workers.Wait()
	return nil
}

func (s *Service) stateOf(id peer.ID) monitor.State {
	if m, known := s.cfg.Monitor.Member(id); known {
		return m.State
	}
	return monitor.Dead
}

func (s *Service) held(group string) *Copy {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.holdings[group]
}

// current returns this peer's copy of a group, unless it knows that to be obsolete.
func (s *Service) current(group string) *Copy {
	h := s.held(group)
	if h != nil && (s.strict.KnownTraits(group).Founded > h.group.Founded || h.isVoid()) {
		s.drop(h)
		return nil
	}
	return h
}

func (s *Service) drop(h *Copy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropLocked(h)
}

func (s *Service) dropLocked(h *Copy) {
	if s.holdings[h.group.Name] != h {
		return
	}
	delete(s.holdings, h.group.Name)
	h.cancel()
	if err := h.drop(); err != nil {
		s.cfg.Logger.Warn("could not wipe the copy of a group", "group", h.group.Name, "error", err)
	}
}

func errDeleted(group string) error {
	return api.Errorf(api.ErrNotFound, "there is no group %q; see `peer group list`", group)
}

// adopt returns this peer's copy of a group, and makes one if there is none.
func (s *Service) adopt(ctx context.Context, group *pb.Group, holders ...peer.ID) (*Copy, error) {
	if h := s.current(group.Name); h == nil || h.group.Founded < group.Founded {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		if s.strict.Deleted(ctx, group.Name, group.Founded) {
			return nil, errDeleted(group.Name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch h := s.holdings[group.Name]; {
	case h != nil && h.group.Founded == group.Founded:
		return h, nil
	case h != nil && h.group.Founded > group.Founded:
		return nil, errDeleted(group.Name)
	case h != nil:
		s.dropLocked(h)
	case len(s.holdings) >= maxHoldings:
		return nil, api.Errorf(api.ErrUnavailable, "this peer holds the limit of %d causal and slow groups", maxHoldings)
	}
	c, err := createCopy(s.cfg.Store, &pb.Group{Name: group.Name, Consistency: group.Consistency, Founded: group.Founded}, s.cfg.Monitor.Time.Local.Now)
	if err != nil {
		return nil, err
	}
	h, err := s.hold(c, holders...)
	if err == nil {
		h.returned.Skip(s.cfg.Monitor.Absences())
	}
	return h, err
}

// Open returns this peer's copy of a weak group once that can serve, and nil for a strict group.
func (s *Service) Open(ctx context.Context, group string) (*Copy, error) {
	if group == "" || group == api.MainGroup {
		return nil, nil
	}
	if h := s.held(group); h != nil {
		h.awaitReturnCheck(ctx)
	}
	h := s.current(group)
	if h == nil {
		traits, err := s.strict.FindTraits(ctx, group)
		if err != nil || !traits.Consistency.Weak() {
			return nil, err
		}
		h, err = s.adopt(ctx, groupOf(group, traits), traits.Members...)
		if s.strict.KnownTraits(group).Founded > traits.Founded { // it was created anew
			return s.Open(ctx, group)
		}
		if err != nil {
			return nil, err
		}
	}
	select {
	case <-h.filled:
		return h, nil
	case <-h.ctx.Done():
		return nil, errVoid
	case <-ctx.Done():
		return nil, api.Errorf(api.ErrUnavailable, "this peer is still fetching its first copy of the group %q; try again, or raise --timeout", group)
	}
}

func groupOf(name string, traits replication.Traits) *pb.Group {
	return &pb.Group{Name: name, Consistency: string(traits.Consistency), Founded: traits.Founded}
}

// HandOver waits until others have all the writes that this peer has.
func (s *Service) HandOver(ctx context.Context) error {
	others := slices.DeleteFunc(s.cfg.Monitor.Members(), func(m monitor.Member) bool { return m.ID == s.self || m.State == monitor.Left })
	if len(others) == 0 { // the last peer takes the network with it
		return nil
	}
	s.mu.RLock()
	holdings := slices.Collect(maps.Values(s.holdings))
	s.mu.RUnlock()
	heir := slices.IndexFunc(others, func(m monitor.Member) bool { return m.State == monitor.Alive })
	for _, h := range holdings {
		if h.recheck(); len(h.liveHolders()) == 0 && heir >= 0 {
			h.meet(others[heir].ID)
		}
		for h.ctx.Err() == nil && !h.isShared() {
			select {
			case <-time.After(retryEvery / 10):
				h.announce()
			case <-ctx.Done():
				return api.Errorf(api.ErrUnavailable, "this peer has not left, because no other has all its writes to the group %q yet: "+
					"that needs a live peer, and time to copy; check `peer members`, or raise --timeout", h.group.Name)
			}
		}
	}
	return nil
}
