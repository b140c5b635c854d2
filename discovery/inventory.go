package discovery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/monitor"
)

// maxInventory bounds the bytes of Inventory's result, which must fit one message of the API.
const maxInventory = 16 << 20

// Inventory asks every live peer for its resources, healthy or not, and returns
// them by name and peer. unheard names those that gave no answer, or only a part.
func (d *Directory) Inventory(ctx context.Context) (all []Held, unheard []string) {
	d.peers.awaitInformed(ctx)
	others := slices.DeleteFunc(d.peers.live(), func(m monitor.Member) bool { return m.ID == d.self })
	replies := make([]*locatepb.Matches, len(others))
	var asking errgroup.Group
	asking.SetLimit(maxRing)
	for i, m := range others {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, timeToAnswer(m))
			defer cancel()
			replies[i], _ = d.peers.query(ctx, m.ID, &locatepb.Query{Limit: maxLimit, All: true}) // nil is unheard
			return nil
		})
	}
	_ = asking.Wait() // none fails
	all, size := d.Local(), 0
	for i, reply := range replies {
		size += proto.Size(reply)
		if reply == nil || reply.GetCut() || size > maxInventory {
			unheard = append(unheard, others[i].Name)
		}
		if size <= maxInventory {
			for _, at := range reply.GetLocations() {
				all = append(all, heldAt(at))
			}
		}
	}
	slices.SortFunc(all, func(a, b Held) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.PeerName, b.PeerName)) })
	slices.Sort(unheard)
	return all, unheard
}

// holdingOf says how long the state has lasted, as the asker's clock may differ.
func holdingOf(h Held) *locatepb.Holding {
	holding := &locatepb.Holding{Source: h.Source, Address: h.Address, Allow: h.Allow}
	if h.Problem != nil {
		holding.Problem = clip(h.Problem.Error())
	}
	if !h.Since.IsZero() {
		holding.AgeNs = int64(max(time.Since(h.Since), 1))
	}
	return holding
}

func heldAt(at *locatepb.Location) Held {
	holding := at.GetHolding()
	h := Held{Resource: resourceAt(at), Source: holding.GetSource(), Address: holding.GetAddress(), Allow: holding.GetAllow()}
	if holding.GetProblem() != "" {
		h.Problem = errors.New(holding.GetProblem())
	}
	if age := holding.GetAgeNs(); age > 0 {
		h.Since = time.Now().Add(-time.Duration(age))
	}
	return h
}
