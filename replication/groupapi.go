package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/internal/pb/replicapb"
	"example.com/kith/internal/wait"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
)

// confirmTimeout is how long a description waits for a quorum.
const confirmTimeout = 2 * time.Second

// CreateGroup founds a group on this peer, from where it moves to its replicas.
func (s *Service) CreateGroup(ctx context.Context, req *kithv1.CreateGroupRequest) (*kithv1.CreateGroupResponse, error) {
	name, err := groupName(req.Name)
	policy := decodePolicy(nil)
	if err = cmp.Or(err, s.requireAdmin(s.self, "create a group"), checkConsistency(req.Settings, ""), s.amendWithQuorums(policy, route{}, req.Settings)); err != nil {
		return nil, err
	}
	exists := api.Errorf(api.ErrCondition, "the group %q exists already; change it with `peer group set`", name)
	if name == api.MainGroup {
		return nil, exists
	}
	var epoch uint32
	err = s.register(ctx, name, func(registration *pb.Registration) (err error) {
		known := s.routes.config(name)
		if !registration.Deleted || known.GetIncarnation() > registration.Incarnation {
			return exists
		}
		// An earlier run may yet commit, and must be of the same incarnation.
		if epoch == 0 || epoch <= registration.Incarnation {
			epoch, err = newIncarnation(time.Now(), max(registration.Incarnation, known.GetEpoch()))
		}
		registration.Incarnation, registration.Deleted, registration.Founder = epoch, false, []byte(s.self)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := s.incarnate(name, newReplicaID(), epoch, 0, weakness(req.Settings, epoch), nil, commit.Seed(epoch, policyKey, objects.NewCell(wire.Encode(policy)))); err != nil {
		return nil, err
	}
	group, err := s.awaitArranged(ctx, name)
	return &kithv1.CreateGroupResponse{Group: group}, err
}

// SetGroup changes a group's policy, and waits for its replicas to follow.
func (s *Service) SetGroup(ctx context.Context, req *kithv1.SetGroupRequest) (*kithv1.SetGroupResponse, error) {
	name, err := groupName(req.Name)
	if err = cmp.Or(err, s.requireAdmin(s.self, "change a group")); err != nil {
		return nil, err
	}
	var before []peer.ID
	err = groupLedger{s, name}.Update(ctx, func(tx ledger.Tx) error {
		raw, _, err := tx.Get(policyName)
		before = append(before, membersOf(s.routes.config(name))...)
		policy := decodePolicy(raw)
		if err = cmp.Or(err, checkConsistency(req.Settings, s.KnownTraits(name).Consistency), s.amendWithQuorums(policy, s.routes.get(name), req.Settings)); err != nil {
			return err
		}
		return tx.Put(policyName, wire.Encode(policy))
	})
	if err != nil {
		return nil, err
	}
	group, err := s.awaitArranged(ctx, name)
	if err == nil {
		err = s.awaitFragments(ctx, name, before)
	}
	return &kithv1.SetGroupResponse{Group: group}, err
}

// awaitArranged waits until the group's members are those that its policy wants.
func (s *Service) awaitArranged(ctx context.Context, name string) (*kithv1.Group, error) {
	for {
		route, policy, err := s.confirm(ctx, name)
		if err == nil && s.arranged(route, s.wanted(route, policy)) {
			return s.describe(name, route, policy), nil
		}
		if !wait.Sleep(ctx, retryEvery) {
			return nil, errors.New("the settings are saved, but the replicas are not in place yet; they go on moving, and `peer group show` tells when they are")
		}
	}
}

// DeleteGroup deletes a group and its objects.
func (s *Service) DeleteGroup(ctx context.Context, req *kithv1.DeleteGroupRequest) (*kithv1.DeleteGroupResponse, error) {
	name, err := groupName(req.Name)
	if err = cmp.Or(err, s.requireAdmin(s.self, "delete a group")); err != nil {
		return nil, err
	}
	if name == api.MainGroup {
		return nil, api.Errorf(api.ErrInvalid, "the main group holds the network's own records, and cannot be deleted")
	}
	inUse, err := s.holdsObjects(ctx, name)
	switch {
	case errors.Is(err, api.ErrNotFound):
		return nil, err
	case req.Force:
	case err != nil:
		return nil, api.Errorf(api.ErrUnavailable, "cannot tell whether the group is empty (%v); --force deletes it anyway", err)
	case inUse:
		return nil, api.Errorf(api.ErrCondition, "the group %q holds objects; --force deletes them with it", name)
	}
	if err == nil {
		if err := s.client.FinishAll(ctx, name); err != nil {
			return nil, fmt.Errorf("the group is not deleted, because a transaction that began in it has yet to reach another group: %w", err)
		}
	}
	known := s.routes.config(name)
	var incarnation uint32
	err = s.register(ctx, name, func(registration *pb.Registration) error {
		incarnation = max(registration.Incarnation, known.GetIncarnation())
		registration.Deleted, registration.Incarnation = true, incarnation
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.awaitDropped(ctx, name, membersOf(known))
	s.routes.forget(name, incarnation)
	return &kithv1.DeleteGroupResponse{}, nil
}

// awaitDropped tells the holders of a deleted group, and gives them a moment to
// stop. One that is away finds out when it returns.
func (s *Service) awaitDropped(ctx context.Context, group string, holders []peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	router{s}.Parallel(len(holders), func(i int) {
		for s.alive(holders[i]) {
			_, err := s.call(ctx, holders[i], group, &pb.Request{Body: &pb.Request_Recheck{Recheck: &pb.Recheck{}}})
			if err != nil || !wait.Sleep(ctx, retryEvery) {
				return
			}
		}
	})
}

// holdsObjects asks a quorum whether a group has any of the users' objects.
func (s *Service) holdsObjects(ctx context.Context, group string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*confirmTimeout)
	defer cancel()
	for from := objects.UserPrefix; from != ""; {
		result, err := s.client.Once(ctx, group, listCommand(objects.UserPrefix, from, 1, false))
		if err != nil || len(result.Entries) > 0 {
			return err == nil, err
		}
		from = string(result.Next)
	}
	return false, nil
}
