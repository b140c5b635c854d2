package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

const (
	// guestAttr names the guest for which a member holds a resource.
	guestAttr = "kith.guest"
	// guestSource begins the sources of such resources.
	guestSource = "guest "
	// publishCost is what each resource costs in a guest's quota, as all members hear of it.
	publishCost = 100
)

func isGuestSource(source string) bool { return strings.HasPrefix(source, guestSource) }

// isGuests reports whether a resource with these attributes is held for a guest.
func isGuests(attrs map[string]string) bool { return attrs[guestAttr] != "" }

// GuestResources are those that this member holds for one connection of a guest. They
// have no port, so that none passes for a port of the member's machine.
type GuestResources struct {
	reg     *registry
	byGuest *guestServices
	caller  *access.Caller
	open    func(context.Context) (rpc.Stream, error)
	source  string
	unwatch func()

	mu      run.Mutex
	offered []Spec
	closed  bool
}

// ForGuest holds nothing until Hold. open leads to the guest's Serve.
func (d *Directory) ForGuest(caller *access.Caller, open func(context.Context) (rpc.Stream, error)) *GuestResources {
	// The numbers count down, so that a guest's latest connection comes before one that may be dead.
	source := fmt.Sprintf("%s%s (%08x)", guestSource, caller.Name, -d.guestConnections.Add(1))
	g := &GuestResources{reg: d.registry, byGuest: d.guests, caller: caller, open: open, source: source}
	g.unwatch = caller.Watch(func() {
		d.workers.Go(func() { _ = g.update(func() {}) }) // the guest knows its grants
	})
	return g
}

// Hold replaces the resources. Those that are not granted wait until they are, and the first is reported.
func (g *GuestResources) Hold(ctx context.Context, resources [][]byte) error {
	if len(resources) > maxGuestResources {
		return api.Errorf(api.ErrInvalid, "a guest may publish at most %d resources", maxGuestResources)
	}
	specs := make([]Spec, len(resources))
	for i, encoded := range resources {
		var err error
		if specs[i], err = g.decode(encoded); err != nil {
			return err
		}
		// Publish would refuse this offer from now on, and so keep the last one whatever the grants.
		if slices.ContainsFunc(specs[:i], func(s Spec) bool { return s.Name == specs[i].Name }) {
			return api.Errorf(api.ErrInvalid, "the resource %q is given twice", specs[i].Name)
		}
	}
	// A guest that is too busy for this is only held up, since it does not ask again.
	_ = g.caller.Quota.Pace(context.WithoutCancel(ctx), publishCost*len(specs))
	err := g.update(func() { g.offered = specs })
	run.Each(specs, func(_ int, spec Spec) {
		g.reg.listing.awaitKnown(ctx, spec.Name)
		if _, absent := g.byGuest.service(g.caller.ID, spec.Name); absent == nil {
			g.reg.locator.awaitKnown(ctx, guestKey(g.caller.ID, spec.Name))
		}
	})
	return err
}

func (g *GuestResources) decode(encoded []byte) (Spec, error) {
	var at locatepb.Location
	if proto.Unmarshal(encoded, &at) != nil {
		return Spec{}, api.Errorf(api.ErrInvalid, "a resource cannot be decoded")
	}
	spec := Spec{Name: at.GetName(), Attrs: map[string]string{}, UDP: Protocol(at.GetProtocol()) == UDP, Allow: at.GetHolding().GetAllow()}
	maps.Copy(spec.Attrs, at.GetAttrs())
	spec.Attrs[guestAttr] = g.caller.Name
	delete(spec.Attrs, guestIDAttr)
	if at.GetProtocol() != "" {
		spec.Open = func(ctx context.Context, c Caller) (duplex.Stream, error) { return g.connect(ctx, spec, c) }
	}
	return spec, spec.Validate()
}

// Close withdraws the resources.
func (g *GuestResources) Close() {
	g.unwatch()
	_ = g.update(func() { g.closed = true }) // it fails only once the peer has stopped
}

// update publishes what is offered and granted after a change.
func (g *GuestResources) update(change func()) (refusal error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	had := len(g.offered) > 0
	if change(); g.closed {
		g.offered = nil
	}
	if !had && len(g.offered) == 0 {
		return nil
	}
	var granted []Spec
	for _, spec := range g.offered {
		if err := g.caller.Check(access.Offer, "", spec.Name); err != nil {
			refusal = cmp.Or(refusal, err)
		} else {
			granted = append(granted, spec)
		}
	}
	g.byGuest.set(g.source, g.caller.ID, granted)
	return cmp.Or(g.reg.Publish(g.source, granted), refusal)
}

// connect returns a stream that is reset when the guest loses its grant.
func (g *GuestResources) connect(ctx context.Context, spec Spec, c Caller) (duplex.Stream, error) {
	request := &locatepb.Dial{Name: spec.Name, Udp: spec.UDP, Caller: &locatepb.Caller{Role: c.Role, Id: c.ID, Name: clip(c.Name)}}
	stream, reply, err := handshake(ctx, g.open, request)
	if err == nil && reply.GetRefusal() != "" {
		_, err = stream.Reset(), errors.New(link.Printable(reply.GetRefusal()))
	}
	if err != nil {
		return nil, api.Errorf(api.ErrUnavailable, "its %s: %v", g.caller, err)
	}
	return whileGranted(ctx, g.caller, access.Offer, spec.Name, stream)
}
