package discovery

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/run"
)

// watchInterval is the pause between the lookups of a Watch.
const watchInterval = time.Second

// Watch reports the holders of a name, best first: now, and whenever one comes,
// goes or changes, until ctx ends or report fails. A change of their order alone
// is none, and a lookup that ends in doubt reports nothing.
func (d *Directory) Watch(ctx context.Context, name string, report func([]Resource) error) error {
	if err := api.CheckName("resource", name); err != nil {
		return err
	}
	var last []Resource
	reported := false
	for range run.Tries(ctx, watchInterval, watchInterval) {
		holders, err := d.Locate(ctx, name)
		if err := checkOpen(d.ctx); err != nil {
			return err
		}
		if ctx.Err() != nil || err != nil && !errors.Is(err, api.ErrNotFound) || reported && sameHolders(holders, last) {
			continue
		}
		if err := report(holders); err != nil {
			return err
		}
		last, reported = holders, true
	}
	return ctx.Err()
}

func sameHolders(these, those []Resource) bool {
	return len(these) == len(those) && !slices.ContainsFunc(these, func(a Resource) bool {
		return !slices.ContainsFunc(those, func(b Resource) bool {
			return a.Peer == b.Peer && a.PeerName == b.PeerName && a.Port == b.Port && a.Protocol == b.Protocol && maps.Equal(a.Attrs, b.Attrs) &&
				slices.Equal(sortedEndpoints(a), sortedEndpoints(b))
		})
	})
}

func sortedEndpoints(r Resource) []netip.AddrPort {
	return slices.SortedFunc(slices.Values(r.Endpoints), netip.AddrPort.Compare)
}
