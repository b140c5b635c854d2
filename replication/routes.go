package replication

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	pb "example.com/kith/replication/replica/replicapb"
)

// routes remembers the latest config that this peer has heard of, by group.
type routes struct {
	mu     sync.RWMutex
	groups map[string]route
	// searching has a channel for each search under way, closed when it ends.
	searching map[string]*search
}

type route struct {
	group  string
	config *commitpb.Config
	lost   []peer.ID // members whose data is gone
	// served is when a replica last ran a command for this peer, by the wall
	// clock, which also counts the time for which the machine slept.
	served time.Time
}

type search struct {
	done chan struct{}
	err  error
}

const maxRoutes = 4096

func (t *routes) get(group string) route {
	t.mu.RLock()
	defer t.mu.RUnlock()
	known := t.groups[group]
	known.group = group
	return known
}

func (t *routes) config(group string) *commitpb.Config { return t.get(group).config }

func (t *routes) learn(group string, config *commitpb.Config, lost []peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.groups[group]
	if config == nil || known.config == nil && len(t.groups) >= maxRoutes {
		return
	}
	if commit.Newer(config, known.config) {
		if config.Current.Base != known.config.GetCurrent().GetBase() {
			known.lost = nil
		}
		known.config = config
	}
	if config.Current.Base == known.config.Current.Base && len(lost) > len(known.lost) {
		known.lost = lost
	}
	if t.groups == nil {
		t.groups = map[string]route{}
	}
	t.groups[group] = known
}

func (t *routes) noteServed(group string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.groups[group]; ok {
		known.served = time.Now().Round(0)
		t.groups[group] = known
	}
}

// forget drops a group's route unless it is of a later incarnation.
func (t *routes) forget(group string, incarnation uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.groups[group].config.GetIncarnation() <= incarnation {
		delete(t.groups, group)
	}
}

// announcement is the name under which a group's replicas are located.
func announcement(group string) string { return "group/" + group }

// locate returns the group's config as last heard, and searches if there is none.
func (s *Service) locate(ctx context.Context, group string) (*commitpb.Config, error) {
	for {
		if config := s.routes.config(group); config != nil {
			return config, nil
		}
		found := s.search(group)
		select {
		case <-found.done:
			if found.err != nil {
				return nil, found.err
			}
		case <-ctx.Done():
		}
		if s.routes.config(group) == nil && !run.Sleep(ctx, retryEvery) {
			return nil, api.Errorf(api.ErrUnavailable, "no replica of the group %q can be found; check `peer members` for the peers that are down, "+
				"or see `peer restore` if every copy is lost", group)
		}
	}
}

// search starts looking for a group's replicas, unless that is under way.
func (s *Service) search(group string) *search {
	t := &s.routes
	t.mu.Lock()
	defer t.mu.Unlock()
	if under := t.searching[group]; under != nil {
		return under
	}
	if t.searching == nil {
		t.searching = map[string]*search{}
	}
	found := &search{done: make(chan struct{})}
	t.searching[group] = found
	started := s.start(func(ctx context.Context) {
		found.err = s.lookFor(ctx, group)
		close(found.done)
		run.Sleep(ctx, retryEvery) // however many requests fail, searches stay few
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.searching, group)
	})
	if !started {
		found.err = api.Errorf(api.ErrUnavailable, "the peer is shutting down")
		close(found.done)
	}
	return found
}

// lookFor asks the group's announced holders, its founder and a few neighbours
// for its config. It fails only if the group is known not to exist.
func (s *Service) lookFor(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var leads []peer.ID
	if group != api.MainGroup {
		limited, cancel := context.WithTimeout(ctx, 2*time.Second)
		registration, err := s.registration(limited, group)
		cancel()
		if registration.GetDeleted() {
			s.routes.forget(group, registration.Incarnation)
			return errNoGroup(group)
		}
		// A restored main group may not know of a group that lives on.
		if errors.Is(err, api.ErrNotFound) && s.routes.config(group) == nil {
			if s.askHolders(ctx, group, nil); s.routes.config(group) == nil {
				return err
			}
			return nil
		}
		if registration != nil {
			leads = append(leads, peer.ID(registration.Founder))
		}
	}
	neighbours := slices.DeleteFunc(s.Monitor.Members(), func(m monitor.Member) bool { return m.State != monitor.Alive || m.ID == s.self })
	for _, i := range rand.Perm(len(neighbours))[:min(len(neighbours), 2)] {
		leads = append(leads, neighbours[i].ID)
	}
	s.askHolders(ctx, group, leads)
	return nil
}

// askHolders asks the holders and the leads, until one has news or all have answered.
func (s *Service) askHolders(ctx context.Context, group string, leads []peer.ID) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	before := s.routes.config(group)
	var asking sync.WaitGroup
	ask := func(ids []peer.ID) {
		for _, id := range ids {
			asking.Go(func() {
				_, _ = s.call(ctx, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{}}})
				if s.routes.config(group) != before {
					cancel()
				}
			})
		}
	}
	ask(leads)
	holders, _ := s.Directory.Holders(ctx, announcement(group))
	ask(holders)
	asking.Wait()
}

func errNoGroup(group string) error {
	return api.Errorf(api.ErrNotFound, "there is no group %q; see `peer group list`", group)
}
