package guest

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	pb "example.com/kith/overlay/overlaypb"
)

// The members that an ephemeral guest is connected to have its record renewed, and once more after it has gone.
// Each admin deletes those that it has seen stand still for expireAfter.
const (
	renewPause  = 30 * time.Second
	sweepPause  = 30 * time.Second
	expireAfter = 2 * time.Minute
	// perUpdate bounds the records that one transaction changes.
	perUpdate = 200
)

// upkeeper changes guests' records, as admission.GuestUpkeep does.
type upkeeper interface {
	Renew(ctx context.Context, ids []peer.ID) error
	Expire(ctx context.Context, expired []*pb.Guest) error
}

// sightings has each ephemeral guest's count of renewals, and since when it has
// been seen at that. So no two machines' clocks are compared.
type sightings map[peer.ID]sighting

type sighting struct {
	admitted int64 // the count begins again for a guest that joins again
	renewals uint64
	since    time.Time
}

// next returns the sightings after one more look at the ledger, and the guests that have expired.
func (s sightings) next(now time.Time, guests []*pb.Guest) (next sightings, expired []*pb.Guest) {
	next = sightings{}
	for _, g := range guests {
		if !g.Ephemeral {
			continue
		}
		seen, ok := s[peer.ID(g.Id)]
		if !ok || seen.admitted != g.AdmittedUnixMs || seen.renewals != g.Renewals {
			seen = sighting{g.AdmittedUnixMs, g.Renewals, now}
		}
		if next[peer.ID(g.Id)] = seen; now.Sub(seen.since) >= expireAfter {
			expired = append(expired, g)
		}
	}
	return next, expired
}

// renew keeps the connected ephemeral guests from expiring.
func renew(ctx context.Context, upkeep upkeeper, k *known) {
	for run.Sleep(ctx, renewPause/6) {
		for some := range slices.Chunk(k.dueForRenewal(time.Now().Add(-renewPause)), perUpdate) {
			if upkeep.Renew(ctx, some) == nil {
				k.noteRenewal(some, time.Now())
			}
		}
	}
}

// sweep deletes the guests that have expired, while this member is an admin.
func sweep(ctx context.Context, l Ledger, upkeep upkeeper, isAdmin func() bool) {
	var seen sightings
	// Only the sweeps move this clock: while the process was paused, nobody may have been able to renew.
	var now time.Time
	for run.Sleep(ctx, sweepPause) {
		now = now.Add(sweepPause)
		if !isAdmin() {
			seen = nil
			continue
		}
		listing, cancel := context.WithTimeout(ctx, readTimeout)
		// A failure lists none, and so starts every count again: without a quorum nobody could renew.
		guests, _ := listGuests(listing, l)
		cancel()
		var expired []*pb.Guest
		seen, expired = seen.next(now, guests)
		for some := range slices.Chunk(expired, perUpdate) {
			_ = upkeep.Expire(ctx, some) // the next sweep tries again
		}
	}
}
