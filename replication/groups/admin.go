package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Admin creates, changes and deletes groups, if this peer may.
type Admin struct {
	Peers     *peers.View
	Replicas  *replica.Set
	Routes    *routing.Table
	Caller    *routing.Caller
	Client    *objects.Client
	Registry  *Registry
	Planner   *Planner
	Inspector *Inspector
	// Ledger returns a group's system records.
	Ledger func(group string) ledger.Ledger
	// Reseed fills the key space of a group that takes the name of a deleted one.
	Reseed func(group string, id uint64, epoch uint32) error
	// AwaitFragments waits until those peers have put a group's fragments where they belong.
	AwaitFragments func(ctx context.Context, group string, holders []string) error
}

// Create founds a group on this peer, from where it moves to its replicas.
func (a *Admin) Create(ctx context.Context, name string, settings *kithv1.GroupSettings) (*kithv1.Group, error) {
	policy := decodePolicy(nil)
	if err := cmp.Or(a.Peers.RequireAdmin(a.Peers.Self, "create a group"), checkConsistency(settings, ""), a.Planner.amendWithQuorums(policy, routing.Route{}, settings)); err != nil {
		return nil, err
	}
	exists := api.Errorf(api.ErrCondition, "the group %q exists already; change it with `peer group set`", name)
	if name == api.MainGroup {
		return nil, exists
	}
	first := &commitpb.Membership{Level: replica.FirstLevel(api.Consistency(settings.GetConsistency()))}
	if err := a.refuseOutdatedNewcomers(ctx, name, first, settings); err != nil {
		return nil, err
	}
	var epoch uint32
	var again bool // a group has had this name before
	err := a.Registry.Update(ctx, name, settingsAct("group create", name, settings), func(registration *pb.Registration) (err error) {
		known := a.Routes.Config(name)
		if !registration.Deleted || known.GetIncarnation() > registration.Incarnation {
			return exists
		}
		// An earlier run may yet commit, and must be of the same incarnation.
		if epoch == 0 || epoch <= registration.Incarnation {
			epoch, err = NewIncarnation(a.Peers.Time.Latest(), max(registration.Incarnation, registration.DeletedEpoch, known.GetEpoch()))
		}
		again, registration.Weak = registration.Incarnation != 0, api.Consistency(settings.GetConsistency()).Weak()
		registration.Incarnation, registration.Deleted, registration.Founder = epoch, false, []byte(a.Peers.Self)
		return err
	})
	if err != nil {
		return nil, err
	}
	id := replica.NewID()
	if again {
		if err := a.Reseed(name, id, epoch); err != nil {
			a.Replicas.Wipe(id)
			return nil, fmt.Errorf("the group has no replica yet, so delete it with --force and try again: %w", err)
		}
	}
	seeds := []commit.Write{commit.Seed(epoch, objects.PolicyKey, objects.NewCell(wire.Encode(policy)))}
	if api.Consistency(settings.GetConsistency()) == api.Ordered {
		revision := int64(1)
		if again { // past those of the deleted group
			revision = int64(commit.SeedVersion(epoch))
		}
		seeds = append(seeds, objects.NewLog(epoch, revision))
	}
	if err := a.Replicas.Found(name, id, epoch, 0, kindFor(settings, epoch), nil, seeds...); err != nil {
		return nil, err
	}
	return a.Inspector.AwaitArranged(ctx, name)
}

// Set changes a group's policy, and waits for its replicas to follow.
func (a *Admin) Set(ctx context.Context, name string, settings *kithv1.GroupSettings) (*kithv1.Group, error) {
	if err := a.Peers.RequireAdmin(a.Peers.Self, "change a group"); err != nil {
		return nil, err
	}
	var before []peer.ID
	err := a.Ledger(name).Update(ctx, func(tx ledger.Tx) error {
		raw, _, err := tx.Get(objects.PolicyName)
		before = append(before, replica.Members(a.Routes.Config(name))...)
		policy := decodePolicy(raw)
		if err = cmp.Or(err, checkConsistency(settings, traitsOf(a.Routes.Config(name)).Consistency), a.Planner.amendWithQuorums(policy, a.Routes.Get(name), settings)); err != nil {
			return err
		}
		if err := a.refuseOutdatedNewcomers(ctx, name, a.Routes.Config(name).GetCurrent(), settings); err != nil {
			return err
		}
		return cmp.Or(tx.Put(objects.PolicyName, wire.Encode(policy)), tx.Audit(settingsAct("group set", name, settings)))
	})
	if err != nil {
		return nil, err
	}
	group, err := a.Inspector.AwaitArranged(ctx, name)
	if err == nil {
		err = a.awaitFragments(ctx, name, before)
	}
	return group, err
}

// Delete deletes a group and its objects.
func (a *Admin) Delete(ctx context.Context, name string, force bool) error {
	if err := a.Peers.RequireAdmin(a.Peers.Self, "delete a group"); err != nil {
		return err
	}
	if name == api.MainGroup {
		return api.Errorf(api.ErrInvalid, "the main group holds the network's own records, and cannot be deleted")
	}
	hasQuorum, err := a.mayDelete(ctx, name, force)
	if err != nil {
		return err
	}
	lift := func() {}
	if hasQuorum {
		lift = a.Caller.Seal(ctx, name)
		err = a.finishTransactions(ctx, name, force)
	}
	known := a.Routes.Config(name)
	var incarnation uint32
	if err == nil {
		err = a.Registry.Update(ctx, name, ledger.Act{Action: "group delete", Subject: name}, func(registration *pb.Registration) error {
			incarnation = max(registration.Incarnation, known.GetIncarnation())
			registration.Deleted, registration.Incarnation = true, incarnation
			registration.DeletedEpoch = max(registration.DeletedEpoch, incarnation, known.GetEpoch())
			return nil
		})
	}
	if err != nil {
		lift()
		return err
	}
	a.awaitDropped(ctx, name, replica.Members(known), !hasQuorum)
	a.Routes.Forget(name, incarnation)
	return nil
}

// mayDelete lets a deletion go on if the group is empty, or if it is forced.
func (a *Admin) mayDelete(ctx context.Context, group string, force bool) (hasQuorum bool, err error) {
	held, err := Contents(ctx, a.Client, group)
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

// finishTransactions checks a sealed group again, and finishes the transactions that began in it.
func (a *Admin) finishTransactions(ctx context.Context, group string, force bool) error {
	ctx, cancel := context.WithTimeout(ctx, replica.SealFor/2)
	defer cancel()
	if err := a.Client.FinishAll(ctx, group); err != nil {
		return fmt.Errorf("the group is not deleted, because a transaction that began in it has yet to reach another group: %w", err)
	}
	if force {
		return nil
	}
	_, err := a.mayDelete(ctx, group, false)
	return err
}

// awaitDropped tells the holders of a deleted group, and gives them a moment to
// stop. With insist it gives that to the silent ones too. One that is frozen all
// the while has then been away long enough to ask before it serves again.
func (a *Admin) awaitDropped(ctx context.Context, group string, holders []peer.ID, insist bool) {
	ctx, cancel := context.WithTimeout(ctx, monitor.MinAbsence+time.Second/2)
	defer cancel()
	run.Each(holders, func(_ int, id peer.ID) {
		for insist || a.Peers.Alive(id) {
			_, err := a.Caller.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Recheck{Recheck: &pb.Recheck{}}})
			if errors.Is(err, replica.ErrNoReplica) || err != nil && !insist || !run.Sleep(ctx, routing.RetryEvery) {
				return
			}
		}
	})
}

// awaitFragments waits until those that held a group before a change, or hold it
// now, have put its fragments where they belong.
func (a *Admin) awaitFragments(ctx context.Context, group string, before []peer.ID) error {
	holders := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, replica.Members(a.Routes.Config(group))))))
	if a.AwaitFragments(ctx, group, peers.Strings(holders)) != nil {
		return errors.New("the replicas are in place, but large objects are still being copied to them; " +
			"keep the former replicas running, and repeat the command with a longer --timeout to wait for that")
	}
	return nil
}
