package discovery

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/singleflight"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
)

const (
	// guestIDAttr has the guest's ID, in a service that was looked up by its guest.
	guestIDAttr = "kith.guest_id"
	// listGuestsTime bounds the wait for a quorum, which a misspelt member's name costs too.
	listGuestsTime = 3 * time.Second
)

// guestKey is where one guest's service is entered. A name may be as long as a key.
func guestKey(id, service string) locate.Key {
	return systemKey(fmt.Sprintf("guest/%s/%x", id, sha256.Sum256([]byte(service))))
}

// guestServices lets askers choose a guest. A member lists one resource under each name,
// which may be its own or another guest's, so each guest's has an entry of its own as well.
type guestServices struct {
	reg *registry

	mu     run.Mutex
	offers map[locate.Key][]guestOffer // the latest connection's last
	keys   map[string][]locate.Key     // by source
}

type guestOffer struct {
	source, guest string
	Spec
}

func newGuestServices(reg *registry) *guestServices {
	return &guestServices{reg: reg, offers: map[locate.Key][]guestOffer{}, keys: map[string][]locate.Key{}}
}

// set replaces the services of one connection of a guest.
func (g *guestServices) set(source, guest string, specs []Spec) {
	g.mu.Lock()
	defer g.mu.Unlock()
	before := g.keys[source]
	delete(g.keys, source)
	for _, key := range before {
		g.offers[key] = slices.DeleteFunc(g.offers[key], func(o guestOffer) bool { return o.source == source })
	}
	for _, spec := range specs {
		if key := guestKey(guest, spec.Name); spec.protocol() != "" {
			g.offers[key], g.keys[source] = append(g.offers[key], guestOffer{source, guest, spec}), append(g.keys[source], key)
		}
	}
	g.reg.locator.update(func(m *locate.Machine) {
		for _, key := range slices.Concat(before, g.keys[source]) {
			if offers := g.offers[key]; len(offers) > 0 {
				m.Put(g.location(key, offers[len(offers)-1]))
			} else {
				delete(g.offers, key)
				m.Delete(key)
			}
		}
	})
}

func (g *guestServices) location(key locate.Key, o guestOffer) *locatepb.Location {
	at := g.reg.location(o.Spec)
	at.Space, at.Name, at.Attrs = key.Space, key.Name, maps.Clone(o.Attrs)
	at.Attrs[guestIDAttr] = o.guest
	return at
}

func (g *guestServices) service(guest, name string) (Spec, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if offers := g.offers[guestKey(guest, name)]; len(offers) > 0 {
		return offers[len(offers)-1].Spec, nil
	}
	return Spec{}, api.Errorf(api.ErrNotFound, "it no longer holds that guest's service %.64q", name)
}

// guestFinder looks up the services of a guest that an asker has named.
type guestFinder struct {
	locator *locator
	list    func(context.Context) (map[peer.ID]string, error)
	listing singleflight.Group
}

func (f *guestFinder) holders(ctx context.Context, guest, service string) ([]Resource, error) {
	id, err := f.named(ctx, guest)
	if err != nil {
		return nil, err
	}
	found, _, err := f.locator.lookUp(ctx, locate.Query{Key: guestKey(id.String(), service), Strategy: locate.Auto})
	if err != nil {
		return nil, api.FromCode(api.Code(err), fmt.Sprintf("no healthy service %.64q of %.64q was found", service, guest))
	}
	resources := resourcesAt(found)
	for i := range resources {
		resources[i].Name = service
	}
	return resources, nil
}

// named is peers.named for guests. A guest chooses its name, so a name counts only if the
// ledger has no namesake: those that are connected would not do, as one could wait for the other to go.
func (f *guestFinder) named(ctx context.Context, text string) (peer.ID, error) {
	bare := barePeer(text)
	if id, err := peer.Decode(bare); err == nil {
		return id, nil
	}
	if f.list == nil {
		return "", errNoPeer(text)
	}
	listed, err, _ := f.listing.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(ctx, listGuestsTime)
		defer cancel()
		return f.list(ctx)
	})
	if err != nil {
		return "", api.Errorf(api.ErrUnavailable, "no member is named %.64q, and guests' names need a quorum of the main group; give a guest's whole ID", text)
	}
	var found []peer.ID
	folded, isID := locate.Fold(bare), looksLikeID(bare) // no guest gets by with an ID for its name
	for id, name := range listed.(map[peer.ID]string) {
		if isID && strings.HasPrefix(locate.Fold(id.String()), folded) || !isID && locate.Fold(name) == folded {
			found = append(found, id)
		}
	}
	switch slices.Sort(found); len(found) {
	case 0:
		return "", errNoPeer(text)
	case 1:
		return found[0], nil
	default:
		return "", api.Errorf(api.ErrInvalid, "%.64q names %d guests, such as %s and %s; give the peer ID", text, len(found), found[0], found[1])
	}
}

// looksLikeID reports whether text begins as the ID of every Ed25519 key does.
func looksLikeID(text string) bool {
	return len(text) >= shortID && strings.HasPrefix(locate.Fold(text), "12d3koo")
}
