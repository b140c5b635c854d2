package discovery

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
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
	listing listing
	locator *locator // nil on a guest, as is peers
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

func newRegistry(self peer.ID, name string, saved savedResources, log *slog.Logger) *registry {
	workers, ctx := run.NewGroup()
	return &registry{
		self: self, name: name, saved: saved, log: log, ctx: ctx, workers: workers, checks: semaphore.NewWeighted(maxChecks),
		claims: map[string]map[string]Spec{stored: {}}, held: map[string]*localResource{}, moving: map[string]bool{},
	}
}

// stop waits for an edit under way, and refuses further ones.
func (reg *registry) stop() {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.workers.Stop()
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

// Held is a resource as its holder knows it.
type Held struct {
	Resource
	// Source is what published it, or empty if it was added and is stored.
	Source  string
	Address string
	Allow   []string
	// Problem is why its check fails. Nobody finds it until that is nil.
	Problem error
	// Since is when it became healthy or unhealthy. It is zero without a check.
	Since time.Time
}

// Publish makes specs the resources of a source, such as the configuration or
// a probe, in place of those that it had. They are not stored. If one is
// invalid, nothing changes. It does not wait for the network.
//
// Of the sources that have one name, the first in alphabetical order counts,
// and any source counts before Add. A guest's counts last.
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
	err := spec.Check.checkFiles()
	if err == nil {
		spec.Allow, err = reg.listing.pin(ctx, spec.Allow)
	}
	if err != nil {
		return Held{}, err
	}
	var h *localResource
	err = reg.edit(func() error {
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
	reg.listing.awaitKnown(ctx, spec.Name)
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.describe(h), nil
}

// hold adds one resource to a source, until undo. It refuses a name that this peer holds.
func (reg *registry) hold(ctx context.Context, source string, spec Spec) (undo func(), err error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	err = reg.edit(func() error {
		if h := reg.held[spec.Name]; h != nil && !isGuestSource(h.source) {
			return api.Errorf(api.ErrCondition, "this peer already holds %q", spec.Name)
		}
		if reg.claims[source] == nil {
			reg.claims[source] = map[string]Spec{}
		}
		reg.claims[source][spec.Name] = spec.clone()
		reg.reconcile(spec.Name, "")
		return nil
	})
	if err != nil {
		return nil, err
	}
	reg.listing.awaitKnown(ctx, spec.Name)
	return func() {
		_ = reg.edit(func() error { // it fails only once the peer has stopped
			delete(reg.claims[source], spec.Name)
			reg.reconcile(spec.Name, "")
			return nil
		})
	}, nil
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
	local := reg.snapshot(true)
	for i := range local {
		local[i].Attrs = maps.Clone(local[i].Attrs)
	}
	slices.SortFunc(local, func(a, b Held) int { return cmp.Compare(a.Name, b.Name) })
	return local
}

// snapshot lists the healthy resources, or all, in no order. Their attributes must not be modified.
func (reg *registry) snapshot(all bool) []Held {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	held := make([]Held, 0, len(reg.held))
	for _, h := range reg.held {
		if all || h.problem() == nil {
			held = append(held, reg.describe(h))
		}
	}
	return held
}

func (reg *registry) describe(h *localResource) Held {
	held := Held{Resource: reg.resource(h.Spec), Source: h.source, Address: h.Address, Allow: h.Allow}
	if h.health != nil {
		held.Problem, held.Since = h.health.problem, h.health.since
	}
	return held
}

// edit runs change with reg.mu held, as the functions below need, and then
// tells the network of all its changes at once.
func (reg *registry) edit(change func() error) error {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if err := checkOpen(reg.ctx); err != nil {
		return err
	}
	defer reg.listing.flush()
	return change()
}

func (reg *registry) load() error {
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
	if err := reg.checkEditable(spec.Name); err != nil && !reg.isGuests(spec.Name) {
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

func (reg *registry) isGuests(name string) bool {
	return reg.held[name] != nil && isGuestSource(reg.held[name].source)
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

// precedence orders the kinds of source. The least counts.
func precedence(source string) int {
	switch {
	case isGuestSource(source):
		return 2
	case source == stored:
		return 1
	}
	return 0
}

// claim returns what should be in effect under a name, or nil.
func (reg *registry) claim(name string) (best *localResource) {
	for source, specs := range reg.claims {
		if spec, ok := specs[name]; ok && (best == nil || cmp.Or(precedence(source)-precedence(best.source), cmp.Compare(source, best.source)) < 0) {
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
		reg.listing.unlist(name, movedTo)
		return
	}
	if h.health == nil && h.Check.kinds() > 0 {
		h.health = reg.watchHealth(h.Spec)
	}
	reg.held[name] = h
	if h.problem() != nil {
		reg.listing.unlist(name, "")
	} else if was == nil || !h.listedLike(was.Spec) {
		reg.listing.list(h.Spec)
	}
}

func (reg *registry) resource(spec Spec) Resource {
	return Resource{Name: spec.Name, Peer: reg.self, PeerName: reg.name, Attrs: spec.Attrs, Port: spec.port(), Protocol: spec.protocol()}
}

func (reg *registry) location(spec Spec) *locatepb.Location { return locationOf(reg.resource(spec)) }

func (reg *registry) holds(name string) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.held[name] != nil
}

// service returns the service of a name, and an error unless there is one and it is healthy.
func (reg *registry) service(name string) (Spec, error) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	h := reg.held[name]
	switch {
	case h == nil || h.protocol() == "":
		return Spec{}, api.Errorf(api.ErrNotFound, "it has no service %.64q", name)
	case h.problem() != nil:
		return h.Spec, api.Errorf(api.ErrNotFound, "its service %.64q is not healthy: %v", name, h.problem())
	}
	return h.Spec, nil
}
