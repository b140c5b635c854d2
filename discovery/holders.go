package discovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/singleflight"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
)

const (
	// chooseTime bounds the lookup of a service's holders.
	chooseTime = 5 * time.Second
	// A connection that uses holders older than refreshAfter has them looked up for the next.
	refreshAfter = time.Second
	// demotionTime is how long a holder that failed is tried last.
	demotionTime = 5 * time.Second
	maxCached    = 1024
	// refusalTime is the least that a guest or token waits to hear that a peer has no such
	// service, so that the time does not tell whether there is such a peer.
	refusalTime = 2 * time.Second
)

// holderCache remembers who holds the services in use, so that a connection
// waits for no lookup. A stale entry costs a refusal, since the holder decides.
type holderCache struct {
	workers *run.Group
	peers   *peers
	locator *locator
	// own answers a query for this peer's resources.
	own    queryFunc
	guests *guestFinder

	flights singleflight.Group
	found   *lru.Cache[holderQuery, holderList]
	demoted *lru.Cache[holding, time.Time]
}

type queryFunc func(context.Context, *locatepb.Query) (*locatepb.Matches, error)

// holderQuery is a name, a name and a guest, or else a peer and a port.
type holderQuery struct {
	name    string
	anyCase bool
	guest   string
	peer    peer.ID
	port    int
	udp     bool
}

type holderList struct {
	resources []Resource
	asked     time.Time
}

type holding struct {
	name string
	peer peer.ID
}

func newHolderCache(workers *run.Group, p *peers, l *locator, own queryFunc, guests *guestFinder) *holderCache {
	c := &holderCache{workers: workers, peers: p, locator: l, own: own, guests: guests}
	c.found, _ = lru.New[holderQuery, holderList](maxCached) // the size is positive
	c.demoted, _ = lru.New[holding, time.Time](maxCached)
	return c
}

func (c *holderCache) demote(r Resource) { c.demoted.Add(holding{r.Name, r.Peer}, time.Now()) }

// queryFor also returns the only holder that will do, if there is one.
func (c *holderCache) queryFor(ctx context.Context, t Target) (q holderQuery, only monitor.Member, err error) {
	if t.Peer != "" {
		only, err = c.peers.named(ctx, t.Peer)
		if errors.Is(err, api.ErrNotFound) && t.Name != "" {
			return holderQuery{name: t.Name, guest: t.Peer}, only, nil
		} else if err != nil {
			return q, only, err
		}
	}
	if t.Name == "" {
		return holderQuery{peer: only.ID, port: t.Port, udp: t.UDP}, only, nil
	}
	return holderQuery{name: t.Name, anyCase: t.AnyCase}, only, nil
}

// known returns the holders that can be tried without a lookup, best first.
func (c *holderCache) known(ctx context.Context, t Target) []Match {
	q, only, err := c.queryFor(ctx, t)
	if err != nil {
		return nil
	}
	// A member's own refusal would tell a guest or token that there is such a member.
	if only.ID != "" && t.Name != "" && !t.AnyCase && access.CallerOf(ctx) == nil {
		return []Match{c.peers.match(Resource{Name: t.Name, Peer: only.ID, PeerName: only.Name, Protocol: t.protocol()}, only)}
	}
	list, ok := c.found.Get(q)
	if !ok {
		return nil
	}
	stale := time.Since(list.asked) > refreshAfter
	if stale {
		c.refresh(q)
	}
	holders, _ := c.choose(ctx, t, only.ID, list.resources) // with none, lookUp will say why
	// A guest would not refuse a connection that has since become a member's.
	return slices.DeleteFunc(holders, func(m Match) bool { return m.suspect || stale && q.guest == "" && isGuests(m.Attrs) })
}

// lookUp returns the holders that there are now, best first.
func (c *holderCache) lookUp(ctx context.Context, t Target) ([]Match, error) {
	began := time.Now()
	holders, err := c.await(ctx, t)
	caller := access.CallerOf(ctx)
	if err == nil || caller == nil {
		return holders, err
	}
	// Who has no grant does not learn what exists, and no grant tells which peers do.
	if refusal := caller.Check(access.Service, "", t.Name); t.Name != "" && refusal != nil {
		err = refusal
	} else if t.Name == "" {
		err = api.Errorf(api.ErrDenied, "permission denied: %s is no healthy service for which the %s has a grant", t, caller)
	} else if t.Peer != "" {
		err = api.Errorf(api.ErrNotFound, "no healthy %s service %s of %.64q was found; `peer locate` shows the holders", t.protocol(), t, t.Peer)
	}
	if t.Peer != "" {
		run.Sleep(ctx, refusalTime-time.Since(began))
	}
	return nil, err
}

func (c *holderCache) await(ctx context.Context, t Target) ([]Match, error) {
	q, only, err := c.queryFor(ctx, t)
	var holders []Match
	// A lookup that was under way may have missed a service that was published since.
	for began, current := time.Now(), err != nil; !current; {
		select {
		case flight := <-c.refresh(q):
			list := flight.Val.(holderList)
			if err = flight.Err; err == nil {
				holders, err = c.choose(ctx, t, only.ID, list.resources)
			}
			current = err == nil || !list.asked.Before(began)
		case <-ctx.Done():
			return nil, api.Errorf(api.ErrUnavailable, "the lookup of %s did not end in time: %w", t, ctx.Err())
		}
	}
	return holders, err
}

// refresh begins a lookup, unless the same is under way.
func (c *holderCache) refresh(q holderQuery) <-chan singleflight.Result {
	return c.flights.DoChan(fmt.Sprintf("%#v", q), func() (_ any, err error) {
		list := holderList{asked: time.Now()}
		if !c.workers.Enter() {
			return list, checkOpen(c.workers.Context())
		}
		defer c.workers.Leave()
		ctx, cancel := context.WithTimeout(c.workers.Context(), chooseTime)
		defer cancel()
		if list.resources, err = c.ask(ctx, q); err == nil {
			c.found.Add(q, list)
		} else if !errors.Is(err, api.ErrUnavailable) {
			c.found.Remove(q)
		}
		return list, err
	})
}

func (c *holderCache) ask(ctx context.Context, q holderQuery) ([]Resource, error) {
	if q.guest != "" {
		return c.guests.holders(ctx, q.guest, q.name)
	} else if q.name != "" {
		found, _, err := c.locator.lookUp(ctx, locate.Query{Key: userKey(q.name), Strategy: locate.Auto, AnyCase: q.anyCase})
		return resourcesAt(found), err
	}
	// A peer of the first release ignores the port, and answers with all that it holds.
	query := &locatepb.Query{Limit: maxLimit, Port: uint32(q.port), Udp: q.udp}
	var matches *locatepb.Matches
	var err error
	if q.peer == c.peers.self {
		matches, err = c.own(ctx, query)
	} else {
		matches, err = c.peers.query(ctx, q.peer, query)
	}
	if errors.Is(err, rpc.ErrNotSent) || errors.Is(err, rpc.ErrNoReply) {
		err = api.Errorf(api.ErrUnavailable, "cannot reach the peer: %v", err)
	}
	return slices.DeleteFunc(resourcesAt(matches.GetLocations()), func(r Resource) bool { return r.Port != q.port }), err
}

// choose ranks those of the resources that suit a target and the caller, or says why none does.
func (c *holderCache) choose(ctx context.Context, t Target, only peer.ID, resources []Resource) ([]Match, error) {
	caller := access.CallerOf(ctx)
	// A guest stands in for no member that has the service, or that was asked for.
	resources = slices.Clone(resources)
	if only != "" || slices.ContainsFunc(resources, func(r Resource) bool { return r.Protocol == t.protocol() && !isGuests(r.Attrs) }) {
		resources = slices.DeleteFunc(resources, func(r Resource) bool { return isGuests(r.Attrs) })
	}
	exact := slices.ContainsFunc(resources, func(r Resource) bool { return r.Name == t.Name })
	resources = slices.DeleteFunc(resources, func(r Resource) bool {
		return only != "" && r.Peer != only || exact && r.Name != t.Name || !caller.Allows(access.Service, "", r.Name)
	})
	has := func(p Protocol) bool {
		return slices.ContainsFunc(resources, func(r Resource) bool { return r.Protocol == p })
	}
	switch {
	case has(t.protocol()):
	case has(UDP):
		return nil, api.Errorf(api.ErrNotFound, "%s is a UDP service; reach it with `peer forward --udp`", t)
	case has(TCP):
		return nil, api.Errorf(api.ErrNotFound, "%s is a TCP service; reach it without --udp, or add it there with --udp", t)
	case t.Name == "":
		return nil, api.Errorf(api.ErrNotFound, "no healthy service is published with %s", t)
	case len(resources) == 0:
		return nil, api.Errorf(api.ErrNotFound, "%.64q has no healthy service %s", t.Peer, t)
	default:
		return nil, api.Errorf(api.ErrNotFound, "no holder of %s publishes a port; add it there with --port", t)
	}
	holders := c.peers.ranked(slices.DeleteFunc(resources, func(r Resource) bool { return r.Protocol != t.protocol() }))
	var good, failed []Match
	for _, m := range holders {
		if at, ok := c.demoted.Peek(holding{m.Name, m.Peer}); ok && time.Since(at) < demotionTime {
			failed = append(failed, m)
		} else {
			good = append(good, m)
		}
	}
	return append(good, failed...), nil
}
