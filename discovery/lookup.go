package discovery

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/access"
)

const (
	// stepInterval is how often a waiting lookup looks at the group again.
	stepInterval = 25 * time.Millisecond
	// maxLookupTime bounds a lookup whose context has no deadline.
	maxLookupTime = time.Minute
)

// LookOptions vary a lookup.
type LookOptions struct {
	// Strategy is auto (the default), hint, multicast, dht, serial, polling or traversal.
	Strategy string
	// First ends it as soon as one holder has answered.
	First   bool
	Explain bool
}

// Explanation tells how a lookup went.
type Explanation struct {
	Steps    []Step
	Messages int
	Elapsed  time.Duration
}

// Step is one thing that a lookup did or heard.
type Step struct {
	At     time.Duration
	Action string
	// Peers are names.
	Peers    []string
	Messages int
	Note     string
}

// Locate returns every live holder of name, ranked as Find does. It fails
// with api.ErrNotFound if there is none, and with api.ErrUnavailable if ctx
// ends while a peer that may hold it is silent.
func (d *Directory) Locate(ctx context.Context, name string) ([]Resource, error) {
	found, _, err := d.Look(ctx, name, LookOptions{})
	return found, err
}

// Look is Locate with options. An explanation comes even with an error, unless
// the input was bad.
func (d *Directory) Look(ctx context.Context, name string, o LookOptions) ([]Resource, *Explanation, error) {
	if err := api.CheckName("resource", name); err != nil {
		return nil, nil, err
	}
	strategy := cmp.Or(locate.Strategy(o.Strategy), locate.Auto)
	if !slices.Contains(locate.Strategies(), strategy) {
		return nil, nil, api.Errorf(api.ErrInvalid, "unknown strategy %.64q; choose from %v", o.Strategy, locate.Strategies())
	}
	began := time.Now()
	found, steps, err := d.locator.lookUp(ctx, locate.Query{Key: userKey(name), Strategy: strategy, First: o.First, Explain: o.Explain})
	resources := resourcesOf(d.peers.ranked(resourcesAt(found)))
	for i, r := range resources {
		d.peers.monitor.NoteLocated(r.Peer, name)
		if r.Port != 0 && access.CallerOf(ctx) == nil {
			for _, ip := range r.listensAt(d.ips(r.Peer)) {
				resources[i].Endpoints = append(resources[i].Endpoints, netip.AddrPortFrom(ip, uint16(r.Port)))
			}
		}
	}
	if !o.Explain {
		return resources, nil, err
	}
	return resources, d.explain(steps, time.Since(began)), err
}

func resourcesAt(found []*locatepb.Location) (resources []Resource) {
	for _, at := range found {
		resources = append(resources, resourceAt(at))
	}
	return resources
}

func (d *Directory) explain(steps []locate.Step, elapsed time.Duration) *Explanation {
	e := &Explanation{Elapsed: elapsed}
	for _, s := range steps {
		names := make([]string, len(s.Peers))
		for i, id := range s.Peers {
			m, _ := d.peers.monitor.Member(peer.ID(id))
			names[i] = cmp.Or(m.Name, peer.ID(id).String())
		}
		e.Steps, e.Messages = append(e.Steps, Step{s.At, s.Action, names, s.Messages, s.Note}), e.Messages+s.Messages
	}
	return e
}

// Holders returns the live peers that announced name. It fails as Locate does.
func (d *Directory) Holders(ctx context.Context, name string) ([]peer.ID, error) {
	found, _, err := d.locator.lookUp(ctx, locate.Query{Key: systemKey(name), Strategy: locate.Auto})
	var holders []peer.ID
	for _, at := range found {
		holders = append(holders, peer.ID(at.GetHolder()))
	}
	return holders, err
}
