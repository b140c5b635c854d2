package discovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/monitor"
)

// Move hands a resource that Add made to another peer, and leaves a forwarding
// address. It is this peer's, or else that of the only holder. The new holder
// has it on disk before the old one lets go, so a failure loses nothing.
func (d *Directory) Move(ctx context.Context, name, to string) (Resource, error) {
	if err := api.CheckName("resource", name); err != nil {
		return Resource{}, err
	}
	d.peers.awaitInformed(ctx)
	target, err := d.peers.monitor.Resolve(to)
	if err != nil {
		return Resource{}, err
	}
	if target.State >= monitor.Dead {
		return Resource{}, api.Errorf(api.ErrUnavailable, "%s is %s; choose a peer that is alive", target.Name, target.State)
	}
	source, err := d.sourceOf(ctx, name, target.ID)
	if err != nil {
		return Resource{}, err
	}
	var at *locatepb.Location
	if source == d.self {
		at, err = d.moveOwn(ctx, name, target.ID)
	} else {
		at, err = d.peers.callToMove(ctx, source, &locatepb.Request{Body: &locatepb.Request_Move{Move: &locatepb.Move{Name: name, To: []byte(target.ID)}}})
	}
	return resourceAt(at), err
}

// sourceOf returns the target itself if nobody else holds the name, so that a move can be repeated.
func (d *Directory) sourceOf(ctx context.Context, name string, target peer.ID) (peer.ID, error) {
	if d.holds(name) && target != d.self {
		return d.self, nil
	}
	holders, err := d.Locate(ctx, name)
	if err != nil {
		return "", err
	}
	holders = slices.DeleteFunc(holders, func(r Resource) bool { return r.Peer == target })
	switch len(holders) {
	case 0:
		return target, nil
	case 1:
		return holders[0].Peer, nil
	}
	return "", api.Errorf(api.ErrCondition, "%d peers hold %q, such as %s and %s; move it on the one that should give it up",
		len(holders), name, holders[0].PeerName, holders[1].PeerName)
}

func (reg *registry) moveOwn(ctx context.Context, name string, to peer.ID) (*locatepb.Location, error) {
	var at *locatepb.Location
	err := reg.edit(func() error {
		if reg.held[name] == nil {
			return api.Errorf(api.ErrNotFound, "%s no longer holds %q", reg.name, name)
		}
		at = reg.location(reg.held[name].Spec)
		if to == reg.self {
			return nil
		}
		if err := reg.checkEditable(name); err != nil {
			return err
		}
		if h := reg.held[name]; h.health != nil {
			at.Holding = &locatepb.Holding{AgeNs: holdingOf(reg.describe(h)).GetAgeNs()} // only one with a check has an age
		}
		reg.moving[name] = true
		return nil
	})
	if err != nil || to == reg.self {
		return at, err
	}
	var usage locate.Usage
	reg.locator.stage(func(m *locate.Machine, _ time.Duration) { usage = m.Usage(userKey(name)) })
	adopted, failed := reg.peers.callToMove(ctx, to, &locatepb.Request{Body: &locatepb.Request_Adopt{Adopt: &locatepb.Adopt{
		Resource: at, Searches: usage.Searches, Moves: usage.Moves,
	}}})
	err = reg.edit(func() error {
		delete(reg.moving, name)
		if failed != nil {
			return nil
		}
		return reg.discard(name, to)
	})
	if failed == nil && err != nil {
		failed = api.Errorf(api.ErrUnknown, "%s has taken %q, but %s still holds it too: %v", adopted.GetHolderName(), name, reg.name, err)
	}
	return adopted, failed
}

// adopt takes no port, address or check from another peer, and overwrites nothing. It
// refuses a name that is leaving, or two crossing moves would drop both copies.
func (reg *registry) adopt(ctx context.Context, request *locatepb.Adopt) (at *locatepb.Location, err error) {
	offered := request.GetResource()
	spec := Spec{Name: offered.GetName(), Attrs: offered.GetAttrs()}
	if err := spec.Validate(); err != nil {
		return nil, fmt.Errorf("%s refuses the resource: %w", reg.name, err)
	}
	err = reg.edit(func() error {
		h := reg.held[spec.Name]
		if reg.isGuests(spec.Name) { // it must not inherit a member's resource
			h = nil
		}
		switch {
		case offered.GetPort() != 0 && (h == nil || h.protocol() == ""):
			return api.Errorf(api.ErrCondition, "%q is a service, and only %s can expose a port of its own; add it there with --port, and move it again", spec.Name, reg.name)
		case offered.GetHolding().GetAgeNs() != 0 && h == nil:
			return api.Errorf(api.ErrCondition, "%q has a check, which does not move; add it on %s with its own, and move it again", spec.Name, reg.name)
		case h == nil || reg.moving[spec.Name]:
			if err := reg.keep(spec); err != nil {
				return err
			}
		case h.problem() != nil:
			return api.Errorf(api.ErrCondition, "the resource %q of %s is not healthy, so it could not take over: %v", spec.Name, reg.name, h.problem())
		case h.protocol() == "" && !maps.Equal(h.Attrs, spec.Attrs):
			return api.Errorf(api.ErrCondition, "%s already holds %q, with other attributes; remove one of the two", reg.name, spec.Name)
		}
		at = reg.location(reg.held[spec.Name].Spec)
		return nil
	})
	if err != nil {
		return nil, err
	}
	reg.locator.update(func(m *locate.Machine) {
		m.Adopted(userKey(spec.Name), locate.Usage{Searches: request.GetSearches(), Moves: request.GetMoves()})
	})
	reg.listing.awaitKnown(ctx, spec.Name)
	return at, nil
}
