package discovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
)

// Move hands a resource that Add made to another peer, and leaves a forwarding
// address. It is this peer's, or else that of the only holder. The new holder
// has it on disk before the old one lets go, so a failure loses nothing.
func (d *Directory) Move(ctx context.Context, name, to string) (Resource, error) {
	if err := api.CheckName("resource", name); err != nil {
		return Resource{}, err
	}
	d.awaitInformed(ctx)
	target, err := d.monitor.Resolve(to)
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
	at := &locatepb.Location{}
	if source == d.net.ID() {
		at, err = d.moveOwn(ctx, name, target.ID)
	} else {
		err = d.callToMove(ctx, source, &locatepb.Request{Body: &locatepb.Request_Move{Move: &locatepb.Move{Name: name, To: []byte(target.ID)}}}, at)
	}
	return resourceAt(at), err
}

// sourceOf returns the target itself if nobody else holds the name, so that a move can be repeated.
func (d *Directory) sourceOf(ctx context.Context, name string, target peer.ID) (peer.ID, error) {
	d.editing.Lock()
	own := d.held[name] != nil
	d.editing.Unlock()
	if own && target != d.net.ID() {
		return d.net.ID(), nil
	}
	holders, err := d.Locate(ctx, name)
	if err != nil {
		return "", err
	}
	switch holders = slices.DeleteFunc(holders, func(r Resource) bool { return r.Peer == target }); len(holders) {
	case 0:
		return target, nil
	case 1:
		return holders[0].Peer, nil
	}
	return "", api.Errorf(api.ErrCondition, "%d peers hold %q, such as %s and %s; move it on the one that should give it up",
		len(holders), name, holders[0].PeerName, holders[1].PeerName)
}

func (d *Directory) callToMove(ctx context.Context, to peer.ID, request *locatepb.Request, at *locatepb.Location) error {
	err := d.call(ctx, to, request, at)
	m, _ := d.monitor.Member(to)
	switch {
	case errors.Is(err, overlay.ErrNotSent):
		return api.Errorf(api.ErrUnavailable, "cannot reach %s, so nothing has moved: %v", m.Name, err)
	case errors.Is(err, overlay.ErrNoReply):
		return api.Errorf(api.ErrUnknown, "%s did not answer, so both peers may hold the resource", m.Name)
	}
	return err
}

func (d *Directory) moveOwn(ctx context.Context, name string, to peer.ID) (*locatepb.Location, error) {
	var at *locatepb.Location
	err := d.edit(func() error {
		if d.held[name] == nil {
			return api.Errorf(api.ErrNotFound, "%s no longer holds %q", d.name, name)
		}
		if at = d.location(d.held[name].Spec); to == d.net.ID() {
			return nil
		}
		if err := d.checkEditable(name); err != nil {
			return err
		}
		d.moving[name] = true
		return nil
	})
	if err != nil || to == d.net.ID() {
		return at, err
	}
	d.mu.Lock()
	usage := d.machine.Usage(userKey(name))
	d.mu.Unlock()
	adopted := &locatepb.Location{}
	failed := d.callToMove(ctx, to, &locatepb.Request{Body: &locatepb.Request_Adopt{Adopt: &locatepb.Adopt{
		Resource: at, Searches: usage.Searches, Moves: usage.Moves,
	}}}, adopted)
	err = d.edit(func() error {
		if delete(d.moving, name); failed != nil {
			return nil
		}
		return d.discard(name, to)
	})
	if failed == nil && err != nil {
		failed = api.Errorf(api.ErrUnknown, "%s has taken %q, but %s still holds it too: %v", adopted.GetHolderName(), name, d.name, err)
	}
	return adopted, failed
}

// adopt takes no port or check from another peer, and overwrites nothing. It
// refuses a name that is leaving, or two crossing moves would drop both copies.
func (d *Directory) adopt(ctx context.Context, request *locatepb.Adopt) (at *locatepb.Location, err error) {
	offered := request.GetResource()
	spec := Spec{Name: offered.GetName(), Attrs: offered.GetAttrs()}
	if err := spec.Validate(); err != nil {
		return nil, fmt.Errorf("%s refuses the resource: %w", d.name, err)
	}
	err = d.edit(func() error {
		switch h := d.held[spec.Name]; {
		case offered.GetPort() != 0 && (h == nil || h.Port == 0):
			return api.Errorf(api.ErrCondition, "%q is a service, and only %s can expose a port of its own; add it there with --port, and move it again", spec.Name, d.name)
		case h == nil || d.moving[spec.Name]:
			if err := d.keep(spec); err != nil {
				return err
			}
		case h.problem() != nil:
			return api.Errorf(api.ErrCondition, "the resource %q of %s is not healthy, so it could not take over: %v", spec.Name, d.name, h.problem())
		case h.Port == 0 && !maps.Equal(h.Attrs, spec.Attrs):
			return api.Errorf(api.ErrCondition, "%s already holds %q, with other attributes; remove one of the two", d.name, spec.Name)
		}
		at = d.location(d.held[spec.Name].Spec)
		return nil
	})
	if err != nil {
		return nil, err
	}
	d.do(func(time.Duration) {
		d.machine.Adopted(userKey(spec.Name), locate.Usage{Searches: request.GetSearches(), Moves: request.GetMoves()})
	})
	d.awaitKnown(ctx, userKey(spec.Name))
	return at, nil
}
