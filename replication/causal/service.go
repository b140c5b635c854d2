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
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication"
	pb "example.com/kith/replication/causal/causalpb"
)

const (
	maxCopies = 256
	// A copy retries failed pulls at each tick, pulls from a random holder less
	// often, and now and then asks whether its group still exists.
	tickEvery, randomPullEvery, recheckEvery = time.Second, 5 * time.Second, time.Minute
	// checkTimeout is how long a peer tries to find out whether a group was deleted.
	checkTimeout = 2 * time.Second
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// Groups says which groups exist, and who their replicas are.
type Groups interface {
	KnownTraits(group string) replication.Traits
	FindTraits(ctx context.Context, group string) (replication.Traits, error)
	Deleted(ctx context.Context, group string, founded uint32) bool
}

// Config names what a Service is built on.
type Config struct {
	Network *overlay.Network
	Monitor *monitor.Monitor
	Store   *store.Store
	Groups  Groups
	Logger  *slog.Logger
}

// Service is a peer's copies. It does nothing until the peer has one.
type Service struct {
	cfg     Config
	peers   *peers
	workers *run.Group

	mu     sync.RWMutex
	copies map[string]*Copy
}

// Start opens the copies that the store holds. Call it before the network joins.
func Start(cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, peers: &peers{self: cfg.Network.ID(), monitor: cfg.Monitor}, copies: map[string]*Copy{}}
	s.workers, _ = run.NewGroup()
	s.mu.Lock()
	s.peers.rpc = cfg.Network.Service("causal", maxWireBytes, rpc.Handle(s.handle))
	err := s.loadCopies()
	s.mu.Unlock()
	if err != nil && !errors.Is(err, store.ErrDamaged) { // replication replaces such a store
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Service) loadCopies() error {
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
		local, err := openCopy(s.cfg.Store, id, group, s.cfg.Monitor.Time.Local.Now)
		if err != nil {
			return err
		}
		if group.Dropped {
			s.workers.Go(func() { _ = local.drop() }) // or at the next start
			continue
		}
		c, err := s.startCopy(local)
		if err != nil {
			return err
		}
		if local.state().Position > 0 {
			c.syncer.markReady()
		}
	}
	return err
}

// Close stops fetching and serving writes.
func (s *Service) Close() error { return s.workers.Close() }

func (s *Service) find(group string) *Copy {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.copies[group]
}

// current returns this peer's copy of a group, unless it knows that to be obsolete.
func (s *Service) current(group string) *Copy {
	c := s.find(group)
	if c != nil && (s.cfg.Groups.KnownTraits(group).Founded > c.group.Founded || c.isDropped()) {
		s.drop(c)
		return nil
	}
	return c
}

func (s *Service) drop(c *Copy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropLocked(c)
}

func (s *Service) dropLocked(c *Copy) {
	if s.copies[c.group.Name] != c {
		return
	}
	delete(s.copies, c.group.Name)
	c.cancel()
	if err := c.drop(); err != nil {
		s.cfg.Logger.Warn("could not wipe the copy of a group", "group", c.group.Name, "error", err)
	}
}

func errDeleted(group string) error {
	return api.Errorf(api.ErrNotFound, "there is no group %q; see `peer group list`", group)
}

// ensureCopy returns this peer's copy of a group, and makes one if there is none.
func (s *Service) ensureCopy(ctx context.Context, group *pb.Group, holders ...peer.ID) (*Copy, error) {
	if c := s.current(group.Name); c == nil || c.group.Founded < group.Founded {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		if s.cfg.Groups.Deleted(ctx, group.Name, group.Founded) {
			return nil, errDeleted(group.Name)
		}
	}
	barred := s.checkHolder(group.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch c := s.copies[group.Name]; {
	case c != nil && c.group.Founded == group.Founded:
		return c, nil
	case c != nil && c.group.Founded > group.Founded:
		return nil, errDeleted(group.Name)
	case barred != nil:
		return nil, barred
	case c != nil:
		s.dropLocked(c)
	case len(s.copies) >= maxCopies:
		return nil, api.Errorf(api.ErrUnavailable, "this peer holds the limit of %d causal and slow groups", maxCopies)
	}
	local, err := createCopy(s.cfg.Store, &pb.Group{Name: group.Name, Consistency: group.Consistency, Founded: group.Founded}, s.cfg.Monitor.Time.Local.Now)
	if err != nil {
		return nil, err
	}
	c, err := s.startCopy(local, holders...)
	if err == nil {
		c.returned.Skip(s.cfg.Monitor.Absences())
	}
	return c, err
}

// Open returns this peer's copy of a weak group once that can serve, and nil for a strict group.
func (s *Service) Open(ctx context.Context, group string) (*Copy, error) {
	if group == "" || group == api.MainGroup {
		return nil, nil
	}
	if c := s.find(group); c != nil {
		s.awaitReturnCheck(ctx, c)
	}
	c := s.current(group)
	if c == nil {
		traits, err := s.cfg.Groups.FindTraits(ctx, group)
		if err != nil || !traits.Consistency.Weak() {
			return nil, err
		}
		c, err = s.ensureCopy(ctx, groupOf(group, traits), traits.Members...)
		if s.cfg.Groups.KnownTraits(group).Founded > traits.Founded { // it was created anew
			return s.Open(ctx, group)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := s.checkHolder(group); err != nil {
		return nil, err
	}
	select {
	case <-c.syncer.ready:
		return c, nil
	case <-c.ctx.Done():
		return nil, errDropped
	case <-ctx.Done():
		return nil, api.Errorf(api.ErrUnavailable, "this peer is still fetching its first copy of the group %q; try again, or raise --timeout", group)
	}
}

func groupOf(name string, traits replication.Traits) *pb.Group {
	return &pb.Group{Name: name, Consistency: string(traits.Consistency), Founded: traits.Founded}
}

func (s *Service) handle(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Page, error) {
	if api.CheckName("group", req.Group.GetName()) != nil || req.Group.Name == api.MainGroup || !api.Consistency(req.Group.Consistency).Weak() {
		return nil, api.Errorf(api.ErrInvalid, "malformed request about a causal group")
	}
	if req.Pull == nil {
		return nil, s.onRecheck(ctx, req.Group)
	}
	c, err := s.ensureCopy(ctx, req.Group, from)
	if err != nil {
		return nil, err
	}
	if !s.mayHold(req.Group.Name, from) {
		return nil, c.syncer.onBarredPull(from, req.Pull)
	}
	return c.syncer.onPull(from, req.Pull)
}

// onRecheck follows the creation, change or deletion of a group.
func (s *Service) onRecheck(ctx context.Context, group *pb.Group) error {
	if s.find(group.Name) == nil && s.cfg.Groups.KnownTraits(group.Name).Consistency == "" {
		return nil
	}
	checking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if s.cfg.Groups.Deleted(checking, group.Name, group.Founded) {
		if c := s.find(group.Name); c != nil && c.group.Founded <= group.Founded {
			s.drop(c)
		}
		return nil
	}
	if s.find(group.Name) == nil && !slices.Contains(s.cfg.Groups.KnownTraits(group.Name).Members, s.peers.self) {
		return nil
	}
	_, err := s.Open(ctx, group.Name)
	return err
}
