package replication

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
)

// awaitReturnCheck holds up a replica's first commands after its peer has started
// or woken, until it has asked whether its group was deleted or replaced meanwhile.
// If the main group does not answer it goes on, and its steward keeps asking.
func (r *replica) awaitReturnCheck(ctx context.Context) error {
	if r.group == api.MainGroup {
		return nil
	}
	checked := r.returned.Ensure(r.s.Monitor.Absences(), func(done func()) {
		if !r.s.start(func(context.Context) { defer done(); r.checkRegistration() }) {
			done()
		}
	})
	select {
	case <-checked:
		return nil
	case <-ctx.Done():
		return noQuorum
	}
}

func (r *replica) checkRegistration() {
	ctx, cancel := context.WithTimeout(r.ctx, rollCallTimeout)
	defer cancel()
	registration, err := r.s.registration(ctx, r.group)
	switch mine := r.status().Config.Incarnation; {
	case err != nil:
		run.Wake(r.recheck)
	case voids(registration, mine):
		if r.s.drop(r, "the group was deleted") != nil {
			r.cancel() // it finds out again at the next start
		}
		r.s.routes.forget(r.group, mine)
	case registration.Incarnation > mine:
		r.s.exchangeConfigs(ctx, r.group, nil, []peer.ID{peer.ID(registration.Founder)})
	}
}

// recheckThrough has the replicas look at their registrations when a member of the
// main group is back in reach: this peer may have been cut off from a deletion.
func (s *Service) recheckThrough(id peer.ID) {
	if config := s.routes.config(api.MainGroup); config == nil || hasPeer(config.Current, id) {
		for _, r := range s.allHeld() {
			run.Wake(r.recheck)
		}
	}
}
