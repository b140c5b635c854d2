package replication

import (
	"context"
	"errors"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
)

// RecoverGroup starts a new incarnation of a group from its surviving replicas.
func (s *Service) RecoverGroup(ctx context.Context, req *kithv1.RecoverGroupRequest) (*kithv1.RecoverGroupResponse, error) {
	group, err := groupName(req.Name)
	if err != nil {
		return nil, err
	}
	// The admins may be among the lost, and whoever runs this has the replica's
	// files anyway; but another group's recovery has to be registered.
	if group != api.MainGroup {
		err = s.requireAdmin(s.self, "recover a group other than main")
	}
	search, cancel := context.WithTimeout(ctx, 2*confirmTimeout) // no replica may be left to find
	defer cancel()
	route, _, noQuorum := s.confirm(search, group)
	r := s.held(group)
	switch {
	case err != nil:
		return nil, err
	case errors.Is(noQuorum, api.ErrNotFound):
		return nil, noQuorum
	case noQuorum == nil && (r == nil || r.status().Writable):
		return nil, api.Errorf(api.ErrCondition, "the group %q has a quorum, and needs no recovery; to replace a replica, use `peer group set`", group)
	case r == nil || r.status().Floor == 0:
		return nil, api.Errorf(api.ErrInvalid, "this peer has no copy of the group %q; run this on a surviving replica's peer, or use `peer restore`", group)
	}
	if noQuorum != nil {
		if err := s.refuseIfCutOff(ctx, group, "it needs no recovery"); err != nil {
			return nil, err
		}
	}
	if !req.Force {
		return nil, api.Errorf(api.ErrCondition, "recovery would abandon the replicas that are down (%s), and any write that only they have; "+
			"make sure that they are off for good, then repeat this with --force", strings.Join(s.missing(route), ", "))
	}
	if err := r.callBack(ctx, func(n *commit.Node, done func(error)) { n.Gather(time.Second, done) }); err != nil {
		return nil, api.Errorf(api.ErrUnavailable, "could not merge the surviving replicas: %v; try again, or raise --timeout", err)
	}
	seed, err := s.newSeedbed(ctx, group, 0)
	if err != nil {
		return nil, err
	}
	summary, err := seed.finish(ctx, s.withSnapshot(r, func(from disk) error { return commit.Salvage(from, seed.plantObject) }))
	return &kithv1.RecoverGroupResponse{Summary: summary}, err
}
