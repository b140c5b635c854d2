package discovery

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
)

const (
	// stored stands for the source of the resources that Add keeps on disk.
	stored = ""
	// firstCheckWait is how long Add waits for a verdict on a new resource.
	firstCheckWait = 3 * time.Second
)

// registry holds the local peer's resources, checks their health, and lists those that pass.
type registry struct {
	self    peer.ID
	name    string
	saved   savedResources
	locator *locator
	peers   *peers
	log     *slog.Logger

	ctx     context.Context
	workers *run.Group
	checks  *semaphore.Weighted

	// mu orders changes, so that the disk and the locator agree.
	mu     run.Mutex
	claims map[string]map[string]Spec // by source and name
	held   map[string]*localResource
	moving map[string]bool
}

// localResource is the resource in effect under one name.
type localResource struct {
	Spec
	source string
	health *health // nil without a check
}

func (h *localResource) problem() error {
	if h.health == nil {
		return nil
	}
	return h.health.problem
}

// Held is a resource of the local peer.
type Held struct {
	Resource
	// Source is what published it, or empty if it was added and is stored.
	Source string
	// Problem is why its check fails. Nobody finds it until that is nil.
	Problem error
}

// Publish makes specs the resources of a source, such as the configuration or
// a probe, in place of those that it had. They are not stored. If one is
// invalid, nothing changes. It does not wait for the network.
//
// Of the sources that have one name, the first in alphabetical order counts,
// and any source counts before Add.
func (reg *registry) Publish(source string, specs []Spec) error {
	if err := api.CheckName("source", source); err != nil {
		return err
	}
	claims := make(map[string]Spec, len(specs))
	for _, spec := range specs {
		if err := spec.Validate(); err != nil {
			return fmt.Errorf("resource %.64q: %w", spec.Name, err)
		}
		if _, twice := claims[spec.Name]; twice {
			return api.Errorf(api.ErrInvalid, "the resource %q is given twice", spec.Name)
		}
		claims[spec.Name] = spec.clone()
	}
	return reg.edit(func() error {
		before := reg.claims[source]
		reg.claims[source] = claims
		if len(claims) == 0 {
			delete(reg.claims, source)
		}
		for name := range claims {
			reg.reconcile(name, "")
		}
		for name := range before {
			reg.reconcile(name, "")
		}
		return nil
	})
}

// Add makes this peer a holder of a name, or replaces what it said of it. When
// it returns, the resource is on disk, and if it is healthy others can locate it.
func (reg *registry) Add(ctx context.Context, spec Spec) (Held, error) {
	if err := spec.Validate(); err != nil {
		return Held{}, err
	}
	if len(spec.Check.Command) > 0 {
		return Held{}, api.Errorf(api.ErrInvalid, "only the configuration may give a command as a check")
	}
	var h *localResource
	err := reg.edit(func() error {
		err := reg.keep(spec.clone())
		h = reg.held[spec.Name]
		return err
	})
	if err != nil {
		return Held{}, err
	}
	if h.health != nil {
		select {
		case <-h.health.checked:
		case <-time.After(firstCheckWait):
		case <-ctx.Done():
		}
	}
	reg.locator.awaitKnown(ctx, userKey(spec.Name))
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.describe(h), nil
}

// Remove removes a resource that Add made.
func (reg *registry) Remove(_ context.Context, name string) error {
	if err := api.CheckName("resource", name); err != nil {
		return err
	}
	return reg.edit(func() error { return reg.discard(name, "") })
}

// Local lists this peer's resources by name, healthy or not.
func (reg *registry) Local() []Held {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	local := make([]Held, 0, len(reg.held))
	for _, h := range reg.held {
		local = append(local, reg.describe(h))
	}
	slices.SortFunc(local, func(a, b Held) int { return cmp.Compare(a.Name, b.Name) })
	return local
}

func (reg *registry) describe(h *localResource) Held {
	return Held{resourceAt(reg.location(h.Spec)), h.source, h.problem()}
}

// edit runs change with reg.mu held, as the functions below need, and then
// tells the network of all its changes at once.
func (reg *registry) edit(change func() error) error {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if err := checkOpen(reg.ctx); err != nil {
		return err
	}
	defer reg.locator.do(nil)
	return change()
}

func (reg *registry) load(st *store.Store) error {
	if err := reg.saved.takeFrom(st); err != nil {
		return err
	}
	specs, damaged, err := reg.saved.load()
	for _, path := range damaged {
		reg.log.Error("the file of a resource is damaged; add the resource again, or delete the file", "file", path)
	}
	for _, spec := range specs {
		reg.claims[stored][spec.Name] = spec
		reg.reconcile(spec.Name, "")
	}
	return err
}

func (reg *registry) keep(spec Spec) error {
	if err := reg.checkEditable(spec.Name); err != nil {
		return err
	}
	if err := reg.saved.put(spec); err != nil {
		return fmt.Errorf("store the resource: %w", err)
	}
	reg.claims[stored][spec.Name] = spec
	reg.reconcile(spec.Name, "")
	return nil
}

// discard deletes a stored resource. movedTo, unless empty, is its forwarding address.
func (reg *registry) discard(name string, movedTo peer.ID) error {
	if reg.held[name] == nil {
		return api.Errorf(api.ErrNotFound, "this peer holds no resource %q; `peer locate` shows which peer does", name)
	}
	if err := reg.checkEditable(name); err != nil {
		return err
	}
	if err := reg.saved.remove(name); err != nil {
		return fmt.Errorf("remove the resource: %w", err)
	}
	delete(reg.claims[stored], name)
	reg.reconcile(name, movedTo)
	return nil
}

func (reg *registry) checkEditable(name string) error {
	if reg.moving[name] {
		return api.Errorf(api.ErrCondition, "the resource %q is being moved from %s; try again", name, reg.name)
	}
	if h := reg.held[name]; h != nil && h.source != stored {
		return api.Errorf(api.ErrCondition, "the resource %q of %s comes from its %s; change it there", name, reg.name, h.source)
	}
	return nil
}

// claim returns what should be in effect under a name, or nil.
func (reg *registry) claim(name string) (best *localResource) {
	for source, specs := range reg.claims {
		if spec, ok := specs[name]; ok && (best == nil || best.source == stored || source != stored && source < best.source) {
			best = &localResource{Spec: spec, source: source}
		}
	}
	return best
}

// reconcile brings a name's check and listing in line with the claims on it.
func (reg *registry) reconcile(name string, movedTo peer.ID) {
	was, h := reg.held[name], reg.claim(name)
	switch {
	case was != nil && h != nil && h.checkedLike(was.Spec):
		h.health = was.health
	case was != nil && was.health != nil:
		was.health.stop()
	}
	if h == nil {
		delete(reg.held, name)
		reg.unlist(name, movedTo)
		return
	}
	if h.health == nil && h.Check.kinds() > 0 {
		h.health = reg.watchHealth(h.Spec)
	}
	reg.held[name] = h
	if h.problem() != nil {
		reg.unlist(name, "")
	} else if was == nil || !h.equal(was.Spec) {
		reg.list(h.Spec)
	}
}

// list lets others find a resource, by name and by attributes.
func (reg *registry) list(spec Spec) {
	reg.locator.stage(func(m *locate.Machine, _ time.Duration) { m.Put(reg.location(spec)) })
	attrs := spec.Attrs
	if spec.Port != 0 {
		attrs = map[string]string{portAttr: strconv.Itoa(spec.Port)}
		maps.Copy(attrs, spec.Attrs)
	}
	reg.peers.monitor.Publish(spec.Name, attrs)
}

func (reg *registry) unlist(name string, movedTo peer.ID) {
	reg.locator.stage(func(m *locate.Machine, now time.Duration) {
		if movedTo == "" {
			m.Delete(userKey(name))
		} else {
			m.Moved(now, userKey(name), locate.ID(movedTo))
		}
	})
	reg.peers.monitor.Retract(name)
}

func (reg *registry) location(spec Spec) *locatepb.Location {
	return &locatepb.Location{Name: spec.Name, Holder: []byte(reg.self), HolderName: reg.name, Attrs: spec.Attrs, Port: uint32(spec.Port)}
}

// healthy lists the resources that others may find, in no order.
func (reg *registry) healthy() (specs []Spec) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	for _, h := range reg.held {
		if h.problem() == nil {
			specs = append(specs, h.Spec)
		}
	}
	return specs
}

func (reg *registry) holds(name string) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.held[name] != nil
}

// portOf returns 0 unless this peer has a healthy service of that name.
func (reg *registry) portOf(name string) int {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if h := reg.held[name]; h != nil && h.problem() == nil {
		return h.Port
	}
	return 0
}
