package groups

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/run"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// reconciler keeps a group's members as its policy wants them. Every replica has
// one; the first live member's acts at once, and the others only if it does not.
type reconciler struct {
	*Supervisor
	r         *replica.Replica
	downSince map[peer.ID]time.Time
	// avoided are the peers that lately refused a replica, and until when.
	avoided     map[peer.ID]time.Time
	neededSince time.Time
	nextRecheck time.Time
	// mainChecked is the incarnation of the main group at the last look at the registration.
	mainChecked  uint32
	advice       advice
	passedOver   passedOver
	contest      contest
	warnOutdated sync.Once
}

const (
	reconcileEvery = time.Second
	standInDelay   = 3 * time.Second // for each live member ahead
	// StepTimeout bounds one step in the change of a group.
	StepTimeout = 5 * time.Second
	avoidFor    = 5 * time.Second
	// unwantedAfter is when a replica that never became a member gives up.
	unwantedAfter = 2 * time.Minute
	recheckEvery  = 5 * time.Minute
)

func (rc *reconciler) run() {
	ctx := rc.r.Context()
	ticker := time.NewTicker(reconcileEvery)
	defer ticker.Stop()
	for {
		if err := rc.step(); err != nil && ctx.Err() == nil {
			rc.Logger.Debug("reconciling a group", "group", rc.r.Group, "error", err)
			run.Sleep(ctx, routing.RetryEvery)
		}
		select {
		case <-ticker.C:
		case <-rc.r.Nudged():
		case <-rc.r.Rechecks():
			rc.nextRecheck = time.Time{}
		case <-ctx.Done():
			return
		}
	}
}

func (rc *reconciler) step() error {
	status := rc.r.Status()
	if status.Rival == nil || rc.contest.r == nil {
		rc.contest = contest{Arbiter: rc.Arbiter, r: rc.r, heard: time.Now()}
	}
	switch {
	case rc.r.IsSuperseded():
		if retired := rc.r.Retire(); !retired {
			return nil
		}
		return rc.Replicas.Drop(rc.r, "the group was started anew")
	case status.Retired:
		return rc.Replicas.Drop(rc.r, "other peers hold the group now")
	case status.Enlisted && rc.isUnwanted():
		return rc.Replicas.Drop(rc.r, "it was not made a member")
	}
	switch void := rc.checkRegistration(); {
	case void:
		return rc.Replicas.Drop(rc.r, "the group was deleted or restored")
	case status.Rival != nil:
		return rc.contest.step(status)
	case status.Writable && status.Settled:
		return rc.arrange()
	}
	return nil
}

// checkRegistration reads the group's registration now and then, and when main has been started
// anew. It enters one that is missing, and reports whether this replica is void.
func (rc *reconciler) checkRegistration() (void bool) {
	main := rc.Routes.Config(api.MainGroup).GetIncarnation()
	if rc.r.Group == api.MainGroup || main == rc.mainChecked && time.Now().Before(rc.nextRecheck) {
		return false
	}
	ctx, cancel := context.WithTimeout(rc.r.Context(), time.Second)
	defer cancel()
	registration, err := rc.Registry.Get(ctx, rc.r.Group)
	status := rc.r.Status()
	if errors.Is(err, api.ErrNotFound) || err == nil && lacks(registration, status.Config) {
		err = rc.registerAgain(status)
	}
	rc.mainChecked, rc.nextRecheck = main, time.Now().Add(recheckEvery)
	if err != nil {
		rc.nextRecheck = time.Now().Add(StepTimeout)
	}
	mine := status.Config.Incarnation
	// A restore registers before it has a replica, and tells the old ones itself.
	if !voids(registration, mine) {
		return false
	}
	rc.Routes.Forget(rc.r.Group, mine)
	rc.nextRecheck = time.Time{}
	return true
}

// registerAgain enters a group that was created after the state to which main has gone back.
// Only a quorum does, since one replica may be all that is left of a deleted group.
func (rc *reconciler) registerAgain(status commit.Status) error {
	if !status.Writable {
		return replica.ErrNoQuorum
	}
	ctx, cancel := context.WithTimeout(rc.r.Context(), StepTimeout)
	defer cancel()
	act := ledger.Act{Action: "group create", Subject: rc.r.Group, Detail: "found running"}
	return rc.Registry.Update(ctx, rc.r.Group, act, func(registration *pb.Registration) error {
		if !lacks(registration, status.Config) {
			return api.Errorf(api.ErrCondition, "another has been faster")
		}
		registration.Incarnation, registration.Deleted, registration.Founder = status.Config.Incarnation, false, []byte(rc.Peers.Self)
		registration.Weak = replica.ConsistencyOf(status.Config).Weak()
		return nil
	})
}

func (rc *reconciler) arrange() error {
	status := rc.r.Status()
	route := routing.Route{Group: rc.r.Group, Config: status.Config, Lost: replica.PeerIDs(status.Gone)}
	var policy *pb.Policy
	err := rc.r.Peek(func(v *commit.View) {
		entry, _ := objects.Visible(v, objects.PolicyKey)
		policy = decodePolicy(entry.Value)
	})
	if err != nil {
		return err
	}
	if rc.Planner.isArranged(route, rc.plan(route, policy)) {
		rc.neededSince = time.Time{}
		if rc.r.Rank(status) == 0 && levelFor(len(status.Config.Current.Members), status.KnownLevel) > status.Config.Current.Level {
			return rc.raiseLevel()
		}
		return rc.followAdvice(status)
	}
	if rc.neededSince.IsZero() {
		rc.neededSince = time.Now()
	}
	if !rc.Replicas.Leaving() && time.Since(rc.neededSince) < time.Duration(rc.r.Rank(status))*standInDelay {
		return nil
	}
	ctx, cancel := context.WithTimeout(rc.r.Context(), StepTimeout)
	defer cancel()
	if policy, err = rc.Inspector.Policy(ctx, rc.r.Group); err != nil { // the local copy may be stale
		return err
	}
	if wanted := rc.plan(route, policy); len(wanted.peers) > 0 && !rc.Planner.isArranged(route, wanted) {
		return rc.move(status, wanted)
	}
	return nil
}

func (rc *reconciler) plan(route routing.Route, policy *pb.Policy) membershipPlan {
	now, downSince := time.Now(), map[peer.ID]time.Time{}
	for _, id := range replica.Members(route.Config) {
		if since, was := rc.downSince[id]; was && !rc.Peers.Alive(id) {
			downSince[id] = since
		} else if !rc.Peers.Alive(id) {
			downSince[id] = now
		}
	}
	rc.downSince = downSince
	candidates := rc.Planner.candidates(route, policy, func(id peer.ID) time.Duration {
		if since, down := downSince[id]; down {
			return now.Sub(since)
		}
		return 0
	})
	for i, p := range candidates {
		if until, avoided := rc.avoided[p.id]; avoided && now.After(until) {
			delete(rc.avoided, p.id)
		} else if avoided && (!p.member || slices.Contains(route.Lost, p.id)) {
			candidates[i].fitness = unfit
		}
	}
	return planMembership(route.Config.Current, policy, candidates)
}

// move has the newcomers copy the group, and then makes the peers its members.
func (rc *reconciler) move(status commit.Status, wanted membershipPlan) error {
	peers := wanted.peers
	next, errs := make([]commit.Addr, len(peers)), make([]error, len(peers))
	current, levels := commit.Members(status.Config.Current), slices.Repeat([]uint32{status.KnownLevel}, len(peers))
	run.Each(peers, func(i int, id peer.ID) {
		kept := slices.IndexFunc(current, func(addr commit.Addr) bool {
			return addr.Peer == string(id) && (!slices.Contains(status.Gone, addr) || !rc.Peers.Alive(id))
		})
		if kept >= 0 {
			next[i] = current[kept]
		} else {
			next[i], levels[i], errs[i] = rc.enlist(id, status.Config)
		}
	})
	// Full disks still vote for a change of members, which may be the way off them.
	votes := func(id peer.ID) bool {
		what := rc.Liveness.Hindrance(rc.r.Group, id)
		return what == replica.Unhindered || what == pb.Hindrance_HINDRANCE_DISK_FULL && !rc.Liveness.CanWrite(routing.Route{Group: rc.r.Group, Config: status.Config}, "")
	}
	var live quorum.Set
	for i, id := range peers {
		if errs[i] != nil && !errors.Is(errs[i], errStillCopying) {
			rc.avoided[id] = time.Now().Add(avoidFor)
		}
		if rc.Peers.Alive(id) && votes(id) {
			live = live.With(i)
		}
	}
	if err := errors.Join(errs...); err != nil {
		rc.r.Nudge()
		return err
	}
	membership := wanted.membership(next)
	membership.Level = levelFor(len(peers), min(slices.Min(levels), status.KnownLevel))
	if !commit.Quorums(membership).IsWrite(live) {
		return errors.New("too few of the new members are alive and vote")
	}
	return rc.reconfigure(status.Config.Current.Base, membership)
}

var errStillCopying = errors.New("a new replica is still copying")

// enlist returns a peer's new replica, and the level that it knows.
func (rc *reconciler) enlist(id peer.ID, config *commitpb.Config) (commit.Addr, uint32, error) {
	ctx, cancel := context.WithTimeout(rc.r.Context(), StepTimeout)
	defer cancel()
	if err := refuseOutdated(ctx, rc.Caller, rc.r.Group, config.Current.Level, id); err != nil {
		rc.warnOutdated.Do(func() { rc.Logger.Warn("a peer was passed over for a replica", "error", err) })
		return commit.Addr{}, 0, err
	}
	res, err := rc.Caller.Call(ctx, id, rc.r.Group, &pb.Request{Body: &pb.Request_Enlist{Enlist: config}})
	switch {
	case errors.Is(err, replica.ErrBusy):
		err = errStillCopying
	case err != nil:
		err = fmt.Errorf("%s takes no replica: %w", rc.Peers.Name(id), err)
	case !res.GetEnlisted().GetCaughtUp():
		err = errStillCopying
	}
	return commit.Addr{Peer: string(id), Replica: res.GetEnlisted().GetReplica()}, res.GetLevel(), err
}

func (rc *reconciler) reconfigure(base uint32, next *commitpb.Membership) error {
	r := rc.r
	ctx, cancel := context.WithTimeout(r.Context(), StepTimeout)
	defer cancel()
	done := make(chan error, 1)
	if err := r.Submit(ctx, commit.Reconfiguration(base, next, func(err error) { done <- err }), done); err != nil {
		return err
	}
	var names []string
	for _, id := range replica.PeerIDs(commit.Members(next)) {
		names = append(names, rc.Peers.Name(id))
	}
	rc.Logger.Info("changed a group's replicas", "group", r.Group, "members", names, "quorum", describeQuorums(next).Form)
	return nil
}
