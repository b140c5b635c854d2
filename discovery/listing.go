package discovery

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/discovery/locate"
	"example.com/kith/internal/run"
)

// listing is how others hear of a registry's healthy resources. The first three need the registry's lock.
type listing interface {
	list(Spec)
	unlist(name string, movedTo peer.ID)
	// flush follows each batch of those.
	flush()
	awaitKnown(ctx context.Context, name string)
	// pin returns a service's Allow as it is to be stored.
	pin(ctx context.Context, allow []string) ([]string, error)
}

// networkListing is a member's listing.
type networkListing struct {
	reg      *registry
	parents  parents
	bindings *bindings
}

func newNetworkListing(reg *registry) *networkListing {
	l := &networkListing{reg: reg, parents: parents{}}
	l.bindings = newBindings(reg, l.enter)
	reg.workers.Start(l.bindings.follow)
	return l
}

func (l *networkListing) flush() { l.reg.locator.do(nil) }

func (l *networkListing) pin(ctx context.Context, allow []string) ([]string, error) {
	return l.reg.peers.pin(ctx, allow)
}

// awaitKnown waits, briefly, until others' lookups would reach a name and the domains above it.
func (l *networkListing) awaitKnown(ctx context.Context, name string) {
	l.bindings.awaitCurrent(ctx, name)
	run.Each(append(parentKeys(name), userKey(name)), func(_ int, key locate.Key) { l.reg.locator.awaitKnown(ctx, key) })
}

// list lets others find a resource, by name and by attributes.
func (l *networkListing) list(spec Spec) {
	l.enter(spec)
	l.reg.peers.monitor.Publish(spec.Name, spec.disseminated())
}

// enter gives lookups their answer.
func (l *networkListing) enter(spec Spec) {
	at := l.reg.location(spec)
	at.Bound = l.bindings.add(spec)
	l.reg.locator.stage(func(m *locate.Machine, _ time.Duration) {
		m.Put(at)
		l.parents.add(m, spec.Name)
	})
}

func (l *networkListing) unlist(name string, movedTo peer.ID) {
	l.bindings.remove(name)
	l.reg.locator.stage(func(m *locate.Machine, now time.Duration) {
		l.parents.remove(m, name)
		if movedTo == "" {
			m.Delete(userKey(name))
		} else {
			m.Moved(now, userKey(name), locate.ID(movedTo))
		}
	})
	l.reg.peers.monitor.Retract(name)
}
