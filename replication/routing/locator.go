package routing

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// Locator searches for the groups that have no route, or a stale one.
type Locator struct {
	Peers     *peers.View
	Routes    *Table
	Caller    *Caller
	Directory *discovery.Directory
	Workers   *run.Group
	// Registration returns the main group's record of another group.
	Registration func(ctx context.Context, group string) (*pb.Registration, error)

	mu        sync.Mutex
	searching map[string]*search
}

// largePause spaces the searches for a group in a large network, where hundreds may search at once.
const largePause = 500 * time.Millisecond

type search struct {
	done chan struct{} // closed when err is set
	err  error
}

// Search starts looking for a group's replicas, unless that is under way.
func (l *Locator) Search(group string) { l.search(group) }

// search is not a singleflight, since its result stays for a moment after it has ended.
func (l *Locator) search(group string) *search {
	l.mu.Lock()
	defer l.mu.Unlock()
	if under := l.searching[group]; under != nil {
		return under
	}
	if l.searching == nil {
		l.searching = map[string]*search{}
	}
	found := &search{done: make(chan struct{})}
	l.searching[group] = found
	started := l.Workers.Start(func(ctx context.Context) {
		found.err = l.lookFor(ctx, group)
		close(found.done)
		pause := RetryEvery
		if l.Peers.Large() {
			pause = largePause
		}
		run.Sleep(ctx, pause) // however many requests fail, searches stay few
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.searching, group)
	})
	if !started {
		found.err = api.Errorf(api.ErrUnavailable, "the peer is shutting down")
		close(found.done)
	}
	return found
}

// Locate returns the group's config as last heard, and searches if there is none.
func (l *Locator) Locate(ctx context.Context, group string) (*commitpb.Config, error) {
	for {
		if config := l.Routes.Config(group); config != nil {
			return config, nil
		}
		found := l.search(group)
		select {
		case <-found.done:
			if found.err != nil {
				return nil, found.err
			}
		case <-ctx.Done():
		}
		if l.Routes.Config(group) == nil && !run.Sleep(ctx, RetryEvery) {
			return nil, api.Errorf(api.ErrUnavailable, "no replica of the group %q can be found; check `peer members` for the peers that are down, "+
				"or see `peer restore` if every copy is lost", group)
		}
	}
}

// lookFor asks the group's announced holders, its founder and a few neighbours
// for its config. It fails only if the group is known not to exist.
func (l *Locator) lookFor(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var leads []peer.ID
	if group != api.MainGroup {
		limited, cancel := context.WithTimeout(ctx, 2*time.Second)
		registration, err := l.Registration(limited, group)
		cancel()
		if registration.GetDeleted() {
			l.Routes.Forget(group, registration.Incarnation)
			return ErrNoGroup(group)
		}
		// A restored main group may not know of a group that lives on.
		if errors.Is(err, api.ErrNotFound) && l.Routes.Config(group) == nil {
			l.AskHolders(ctx, group, nil)
			if l.Routes.Config(group) == nil {
				return err
			}
			return nil
		}
		if registration != nil {
			leads = append(leads, peer.ID(registration.Founder))
		}
	}
	neighbours := slices.DeleteFunc(l.Peers.Members(), func(m monitor.Member) bool { return m.State != monitor.Alive || m.ID == l.Peers.Self })
	if l.Peers.Large() {
		l.askInTurn(ctx, group, leads, neighbours)
		return nil
	}
	for _, i := range rand.Perm(len(neighbours))[:min(len(neighbours), 2)] {
		leads = append(leads, neighbours[i].ID)
	}
	l.AskHolders(ctx, group, leads)
	return nil
}

// askInTurn is for a large network, where finding the holders takes many dials. It does so only
// once the connected members and the known replicas have answered without news. Otherwise
// replicas that are slow under load would have all their clients add to it.
func (l *Locator) askInTurn(ctx context.Context, group string, leads []peer.ID, alive []monitor.Member) {
	before, mostConnected := l.Routes.Config(group), 2
	if before == nil {
		mostConnected = 8
	}
	replicas := replica.Members(before)
	leads, connected := l.Peers.OnlyAlive(leads), 0
	for _, i := range rand.Perm(len(alive)) {
		if id := alive[i].ID; slices.Contains(replicas, id) {
			leads = append(leads, id)
		} else if connected < mostConnected && l.Peers.Connected(id) {
			leads, connected = append(leads, id), connected+1
		}
	}
	l.ask(ctx, group, leads, func(context.Context) []peer.ID { return nil })
	if ctx.Err() == nil && l.Routes.Config(group) == before {
		l.AskHolders(ctx, group, nil)
	}
}

// AskHolders asks the holders and the leads, until one has news or all have answered.
func (l *Locator) AskHolders(ctx context.Context, group string, leads []peer.ID) {
	l.ask(ctx, group, leads, func(ctx context.Context) []peer.ID {
		holders, _ := l.Directory.Holders(ctx, replica.Announcement(group))
		return holders
	})
}

func (l *Locator) ask(ctx context.Context, group string, leads []peer.ID, more func(context.Context) []peer.ID) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	before := l.Routes.Config(group)
	var asking sync.WaitGroup
	ask := func(ids []peer.ID) {
		for _, id := range ids {
			asking.Go(func() {
				_, _ = l.Caller.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{}}})
				if l.Routes.Config(group) != before {
					cancel()
				}
			})
		}
	}
	ask(leads)
	ask(more(ctx))
	asking.Wait()
}

// ErrNoGroup says that a group does not exist.
func ErrNoGroup(group string) error {
	return api.Errorf(api.ErrNotFound, "there is no group %q; see `peer group list`", group)
}
