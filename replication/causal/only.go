package causal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	pb "example.com/kith/replication/causal/causalpb"
)

func (s *Service) mayHold(group string, id peer.ID) bool {
	return s.cfg.Groups.KnownTraits(group).MayHold(id)
}

// checkHolder refuses a group that only other peers may hold: a peer uses a weak group through its own copy.
func (s *Service) checkHolder(group string) error {
	traits := s.cfg.Groups.KnownTraits(group)
	if traits.MayHold(s.peers.self) {
		return nil
	}
	var names []string
	for _, id := range traits.Only {
		m, _ := s.cfg.Monitor.Member(id)
		names = append(names, cmp.Or(m.Name, id.String()))
	}
	return api.Errorf(api.ErrDenied, "the %s group %q is kept only on %s, so it can be used only there", traits.Consistency, group, strings.Join(names, ", "))
}

// retire drops a copy that this peer may no longer hold, once a peer that may has all its writes.
func (s *Service) retire(c *Copy) {
	heirs := slices.DeleteFunc(c.syncer.live(), func(id peer.ID) bool { return !s.mayHold(c.group.Name, id) })
	if c.syncer.isSharedWith(heirs) {
		s.drop(c)
	} else {
		c.syncer.announce()
	}
}

// onBarredPull gives a peer that may hold no copy nothing, but fetches the writes that only it has.
func (s *syncer) onBarredPull(from peer.ID, pull *pb.Pull) error {
	s.heard(from, pull)
	s.withHolder(from, func(h *holder) { h.due = true }) // it learns from that pull when it may drop its copy
	return api.Errorf(api.ErrCondition, "the group %q is kept only on other peers", s.local.group.Name)
}
