package causal

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/monitor"
	pb "example.com/kith/replication/causal/causalpb"
)

// Distribute has the replicas of a group that was created or changed make their
// copies, if it is weak. The other holders hear of a change in who may have one.
func (s *Service) Distribute(ctx context.Context, group string, onlyChanged bool) {
	if traits := s.cfg.Groups.KnownTraits(group); traits.Consistency.Weak() {
		s.peers.notify(ctx, groupOf(group, traits), traits.Members)
		if onlyChanged {
			s.notifyAll(ctx, groupOf(group, traits))
		}
	}
}

// DeleteGroup calls remove, which deletes a group of any kind. A weak group's
// replicas cannot tell whether it is empty, so its copies are asked first, unless
// force is set, and are told afterwards.
func (s *Service) DeleteGroup(ctx context.Context, group string, force bool, remove func(force bool) error) error {
	// With --force, a group that cannot be found must leave time for its deletion.
	finding, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	traits, _ := s.cfg.Groups.FindTraits(finding, group)
	if !traits.Consistency.Weak() || !s.cfg.Network.IsAdmin(s.peers.self) {
		return remove(force)
	}
	if !force {
		if err := s.requireEmpty(ctx, group, traits.Members); err != nil {
			return err
		}
	}
	if err := remove(true); err != nil {
		return err
	}
	s.notifyAll(ctx, groupOf(group, traits))
	return nil
}

func (s *Service) notifyAll(ctx context.Context, group *pb.Group) {
	var everybody []peer.ID
	for _, m := range s.cfg.Monitor.Members() {
		everybody = append(everybody, m.ID)
	}
	telling, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	s.peers.notify(telling, group, everybody)
}

// requireEmpty fetches from every replica and holder, since this peer's copy may
// be behind any of them.
func (s *Service) requireEmpty(ctx context.Context, group string, replicas []peer.ID) error {
	c, err := s.Open(ctx, group)
	if errors.Is(err, api.ErrDenied) {
		return api.Errorf(api.ErrCondition, "cannot tell here whether the group is empty: %v; --force deletes it anyway", err)
	}
	if c == nil {
		return err
	}
	for asked := []peer.ID{s.peers.self}; ; {
		if err := c.requireEmpty(); err != nil {
			return err
		}
		left := slices.DeleteFunc(append(c.syncer.all(), replicas...), func(id peer.ID) bool { return slices.Contains(asked, id) })
		if len(left) == 0 {
			return nil
		}
		id := left[0]
		asked = append(asked, id)
		switch state := s.peers.state(id); {
		case state == monitor.Left:
			continue // it handed over its writes first
		case state >= monitor.Dead:
			return errCannotTell(group, id)
		}
		if _, _, err := c.syncer.fetch(ctx, id, nil, true); err != nil {
			return cmp.Or(c.requireEmpty(), errCannotTell(group, id))
		}
	}
}

func errCannotTell(group string, silent peer.ID) error {
	return api.Errorf(api.ErrUnavailable, "cannot tell whether the group %q is empty without the copy of %s; --force deletes it anyway", group, silent)
}

func (c *Copy) requireEmpty() error {
	for from := ""; ; {
		page, next, err := c.list("", from, 1)
		if len(page) > 0 {
			return api.Errorf(api.ErrCondition, "the group %q holds objects; --force deletes them with it", c.group.Name)
		}
		if err != nil || next == "" {
			return err
		}
		from = next
	}
}
