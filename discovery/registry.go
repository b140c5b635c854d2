package discovery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/store"
)

const (
	// stored stands for the source of the resources that Add keeps on disk.
	stored = ""
	// firstCheckWait is how long Add waits for a verdict on a new resource.
	firstCheckWait = 3 * time.Second
)

// holding is the resource in effect under one name.
type holding struct {
	Spec
	source string
	health *health // nil without a check
}

func (h *holding) problem() error {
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
func (d *Directory) Publish(source string, specs []Spec) error {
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
	return d.edit(func() error {
		before := d.claims[source]
		if d.claims[source] = claims; len(claims) == 0 {
			delete(d.claims, source)
		}
		for name := range claims {
			d.reconcile(name, "")
		}
		for name := range before {
			d.reconcile(name, "")
		}
		return nil
	})
}

// Add makes this peer a holder of a name, or replaces what it said of it. When
// it returns, the resource is on disk, and if it is healthy others can locate it.
func (d *Directory) Add(ctx context.Context, spec Spec) (Held, error) {
	if err := spec.Validate(); err != nil {
		return Held{}, err
	}
	if len(spec.Check.Command) > 0 {
		return Held{}, api.Errorf(api.ErrInvalid, "only the configuration may give a command as a check")
	}
	var h *holding
	err := d.edit(func() error {
		err := d.keep(spec.clone())
		h = d.held[spec.Name]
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
	d.awaitKnown(ctx, userKey(spec.Name))
	d.editing.Lock()
	defer d.editing.Unlock()
	return d.describe(h), nil
}

// Remove ends a holding that Add began.
func (d *Directory) Remove(_ context.Context, name string) error {
	if err := api.CheckName("resource", name); err != nil {
		return err
	}
	return d.edit(func() error { return d.discard(name, "") })
}

// Local lists this peer's resources by name, healthy or not.
func (d *Directory) Local() []Held {
	d.editing.Lock()
	defer d.editing.Unlock()
	local := make([]Held, 0, len(d.held))
	for _, h := range d.held {
		local = append(local, d.describe(h))
	}
	slices.SortFunc(local, func(a, b Held) int { return cmp.Compare(a.Name, b.Name) })
	return local
}

func (d *Directory) describe(h *holding) Held {
	return Held{resourceAt(d.location(h.Spec)), h.source, h.problem()}
}

// edit runs change with d.editing held, as the functions below need, and then
// tells the network of all its changes at once.
func (d *Directory) edit(change func() error) error {
	d.editing.Lock()
	defer d.editing.Unlock()
	if err := d.checkOpen(); err != nil {
		return err
	}
	defer d.do(nil)
	return change()
}

func (d *Directory) load(st *store.Store) error {
	if err := d.saved.takeFrom(st); err != nil {
		return err
	}
	specs, damaged, err := d.saved.load()
	for _, path := range damaged {
		d.log.Error("the file of a resource is damaged; add the resource again, or delete the file", "file", path)
	}
	for _, spec := range specs {
		d.claims[stored][spec.Name] = spec
		d.reconcile(spec.Name, "")
	}
	return err
}

func (d *Directory) keep(spec Spec) error {
	if err := d.checkEditable(spec.Name); err != nil {
		return err
	}
	if err := d.saved.put(spec); err != nil {
		return fmt.Errorf("store the resource: %w", err)
	}
	d.claims[stored][spec.Name] = spec
	d.reconcile(spec.Name, "")
	return nil
}

// discard deletes a stored resource. movedTo, unless empty, is its forwarding address.
func (d *Directory) discard(name string, movedTo peer.ID) error {
	if d.held[name] == nil {
		return api.Errorf(api.ErrNotFound, "this peer holds no resource %q; `peer locate` shows which peer does", name)
	}
	if err := d.checkEditable(name); err != nil {
		return err
	}
	if err := d.saved.remove(name); err != nil {
		return fmt.Errorf("remove the resource: %w", err)
	}
	delete(d.claims[stored], name)
	d.reconcile(name, movedTo)
	return nil
}

func (d *Directory) checkEditable(name string) error {
	if d.moving[name] {
		return api.Errorf(api.ErrCondition, "the resource %q is being moved from %s; try again", name, d.name)
	}
	if h := d.held[name]; h != nil && h.source != stored {
		return api.Errorf(api.ErrCondition, "the resource %q of %s comes from its %s; change it there", name, d.name, h.source)
	}
	return nil
}

// claim returns what should be in effect under a name, or nil.
func (d *Directory) claim(name string) (best *holding) {
	for source, specs := range d.claims {
		if spec, ok := specs[name]; ok && (best == nil || best.source == stored || source != stored && source < best.source) {
			best = &holding{Spec: spec, source: source}
		}
	}
	return best
}

// reconcile brings a name's check and listing in line with the claims on it.
func (d *Directory) reconcile(name string, movedTo peer.ID) {
	was, h := d.held[name], d.claim(name)
	switch {
	case was != nil && h != nil && h.checkedLike(was.Spec):
		h.health = was.health
	case was != nil && was.health != nil:
		was.health.stop()
	}
	if h == nil {
		delete(d.held, name)
		d.unlist(name, movedTo)
		return
	}
	if h.health == nil && h.Check.kinds() > 0 {
		h.health = d.watchHealth(h.Spec)
	}
	d.held[name] = h
	if h.problem() != nil {
		d.unlist(name, "")
	} else if was == nil || !h.equal(was.Spec) {
		d.list(h.Spec)
	}
}

// list lets others find a resource, by name and by attributes.
func (d *Directory) list(spec Spec) {
	d.mu.Lock()
	d.machine.Put(d.location(spec))
	d.mu.Unlock()
	attrs := spec.Attrs
	if spec.Port != 0 {
		attrs = map[string]string{portAttr: strconv.Itoa(spec.Port)}
		maps.Copy(attrs, spec.Attrs)
	}
	d.monitor.Publish(spec.Name, attrs)
}

func (d *Directory) unlist(name string, movedTo peer.ID) {
	d.mu.Lock()
	if movedTo == "" {
		d.machine.Delete(userKey(name))
	} else {
		d.machine.Moved(d.now(), userKey(name), locate.ID(movedTo))
	}
	d.mu.Unlock()
	d.monitor.Retract(name)
}

func (d *Directory) location(spec Spec) *locatepb.Location {
	return &locatepb.Location{Name: spec.Name, Holder: []byte(d.net.ID()), HolderName: d.name, Attrs: spec.Attrs, Port: uint32(spec.Port)}
}
