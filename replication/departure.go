package replication

import (
	"context"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
)

// HandOver moves this peer's replicas to others, and takes no new ones. If it
// fails, the peer goes on as before.
func (s *Service) HandOver(ctx context.Context) error {
	alone := !slices.ContainsFunc(s.Monitor.Members(), func(m monitor.Member) bool { return m.ID != s.self && m.State != monitor.Left })
	if alone { // the last peer takes the network with it
		return nil
	}
	s.leaving.Store(true)
	for _, r := range s.allHeld() {
		run.Wake(r.nudge)
	}
	for {
		needed := slices.DeleteFunc(s.allHeld(), func(r *replica) bool { return r.status().Enlisted || r.status().Retired })
		if len(needed) == 0 {
			return s.handOverFragments(ctx)
		}
		if !run.Sleep(ctx, retryEvery) {
			s.leaving.Store(false)
			// Trouble in the main group is the first to mend.
			first := max(slices.IndexFunc(needed, func(r *replica) bool { return r.group == api.MainGroup }), 0)
			return s.errNotHandedOver(needed[first].group)
		}
	}
}

// Stay lets the peer take replicas again after HandOver.
func (s *Service) Stay() { s.leaving.Store(false) }

func (s *Service) errNotHandedOver(group string) error {
	advice := "that needs the group's quorum, a live peer to take it, and time to copy; check `peer group show`, or raise --timeout"
	route := s.routes.get(group)
	if missing := strings.Join(s.missing(route), ", "); missing != "" && s.canWrite(route, "") {
		advice = "other replicas are down (" + missing + "); bring them back, or have an admin run `peer group set --remove` for them"
	} else if missing != "" {
		advice = "it has no quorum without " + missing + "; bring them back, or see `peer group recover` if they are lost for good"
	}
	if hindered := s.hindered(route); hindered != "" {
		advice += ". " + hindered
	}
	return api.Errorf(api.ErrUnavailable, "this peer has not left, because its replica of the group %q could not be handed over: %s", group, advice)
}

// canWrite reports whether the members that are up, less one, are a write quorum.
func (s *Service) canWrite(route route, without peer.ID) bool {
	var live quorum.Set
	for i, id := range membersOf(route.config) {
		if id != without && s.up(route, id) {
			live = live.With(i)
		}
	}
	return route.config != nil && commit.Quorums(route.config.Current).IsWrite(live)
}
