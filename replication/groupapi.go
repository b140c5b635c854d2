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
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// confirmTimeout is how long a description waits for a quorum.
const confirmTimeout = 2 * time.Second

// CreateGroup founds a group on this peer, from where it moves to its replicas.
func (s *Service) CreateGroup(ctx context.Context, req *kithv1.CreateGroupRequest) (*kithv1.CreateGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	policy := decodePolicy(nil)
	if err = cmp.Or(err, s.requireAdmin(s.self, "create a group"), checkConsistency(req.Settings, ""), s.amendWithQuorums(policy, route{}, req.Settings)); err != nil {
		return nil, err
	}
	exists := api.Errorf(api.ErrCondition, "the group %q exists already; change it with `peer group set`", name)
	if name == api.MainGroup {
		return nil, exists
	}
	var epoch uint32
	var again bool // a group has had this name before
	err = s.register(ctx, name, func(registration *pb.Registration) (err error) {
		known := s.routes.config(name)
		if !registration.Deleted || known.GetIncarnation() > registration.Incarnation {
			return exists
		}
		// An earlier run may yet commit, and must be of the same incarnation.
		if epoch == 0 || epoch <= registration.Incarnation {
			epoch, err = newIncarnation(s.Monitor.Time.Latest(), max(registration.Incarnation, registration.DeletedEpoch, known.GetEpoch()))
		}
		again, registration.Weak = registration.Incarnation != 0, weakness(req.Settings, epoch) != nil
		registration.Incarnation, registration.Deleted, registration.Founder = epoch, false, []byte(s.self)
		return err
	})
	if err != nil {
		return nil, err
	}
	seed := &seedbed{s: s, group: name, id: newReplicaID(), epoch: epoch}
	if again {
		if err := seed.reseed(); err != nil {
			s.wipe(seed.id)
			return nil, fmt.Errorf("the group has no replica yet, so delete it with --force and try again: %w", err)
		}
	}
	if err := s.incarnate(name, seed.id, epoch, 0, weakness(req.Settings, epoch), nil, commit.Seed(epoch, policyKey, objects.NewCell(wire.Encode(policy)))); err != nil {
		return nil, err
	}
	group, err := s.awaitArranged(ctx, name)
	return &kithv1.CreateGroupResponse{Group: group}, err
}

// SetGroup changes a group's policy, and waits for its replicas to follow.
func (s *Service) SetGroup(ctx context.Context, req *kithv1.SetGroupRequest) (*kithv1.SetGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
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
		if !run.Sleep(ctx, retryEvery) {
			return nil, errors.New("the settings are saved, but the replicas are not in place yet; they go on moving, and `peer group show` tells when they are")
		}
	}
}

// DeleteGroup deletes a group and its objects.
func (s *Service) DeleteGroup(ctx context.Context, req *kithv1.DeleteGroupRequest) (*kithv1.DeleteGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err = cmp.Or(err, s.requireAdmin(s.self, "delete a group")); err != nil {
		return nil, err
	}
	if name == api.MainGroup {
		return nil, api.Errorf(api.ErrInvalid, "the main group holds the network's own records, and cannot be deleted")
	}
	hasQuorum, err := s.mayDelete(ctx, name, req.Force)
	if err != nil {
		return nil, err
	}
	lift := func() {}
	if hasQuorum {
		lift = s.sealGroup(ctx, name)
		err = s.windUp(ctx, name, req.Force)
	}
	known := s.routes.config(name)
	var incarnation uint32
	if err == nil {
		err = s.register(ctx, name, func(registration *pb.Registration) error {
			incarnation = max(registration.Incarnation, known.GetIncarnation())
			registration.Deleted, registration.Incarnation = true, incarnation
			registration.DeletedEpoch = max(registration.DeletedEpoch, incarnation, known.GetEpoch())
			return nil
		})
	}
	if err != nil {
		lift()
		return nil, err
	}
	s.awaitDropped(ctx, name, membersOf(known), !hasQuorum)
	s.routes.forget(name, incarnation)
	return &kithv1.DeleteGroupResponse{}, nil
}

// mayDelete lets a deletion go on if the group is empty, or if it is forced.
func (s *Service) mayDelete(ctx context.Context, group string, force bool) (hasQuorum bool, err error) {
	held, err := contents(ctx, s.client, group)
	switch {
	case errors.Is(err, api.ErrNotFound):
		return false, err
	case force:
	case err != nil:
		return false, api.Errorf(api.ErrUnavailable, "cannot tell whether the group is empty (%v); --force deletes it anyway", err)
	case held != "":
		return true, api.Errorf(api.ErrCondition, "the group %q holds %s; --force deletes all that with it", group, held)
	}
	return err == nil, nil
}

// windUp checks a sealed group again, and finishes the transactions that began in it.
func (s *Service) windUp(ctx context.Context, group string, force bool) error {
	ctx, cancel := context.WithTimeout(ctx, sealFor/2)
	defer cancel()
	if err := s.client.FinishAll(ctx, group); err != nil {
		return fmt.Errorf("the group is not deleted, because a transaction that began in it has yet to reach another group: %w", err)
	}
	if force {
		return nil
	}
	_, err := s.mayDelete(ctx, group, false)
	return err
}

// awaitDropped tells the holders of a deleted group, and gives them a moment to
// stop. With insist it gives that to the silent ones too. One that is frozen all
// the while has then been away long enough to ask before it serves again.
func (s *Service) awaitDropped(ctx context.Context, group string, holders []peer.ID, insist bool) {
	ctx, cancel := context.WithTimeout(ctx, monitor.MinAbsence+time.Second/2)
	defer cancel()
	router{s}.Parallel(len(holders), func(i int) {
		for insist || s.alive(holders[i]) {
			_, err := s.call(ctx, holders[i], group, &pb.Request{Body: &pb.Request_Recheck{Recheck: &pb.Recheck{}}})
			if errors.Is(err, noReplica) || err != nil && !insist || !run.Sleep(ctx, retryEvery) {
				return
			}
		}
	})
}
