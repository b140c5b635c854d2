package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// steward keeps a group's members as its policy wants them. Every replica has
// one; the first live member's acts at once, and the others only if it does not.
type steward struct {
	*replica
	downSince map[peer.ID]time.Time
	// shunned are the peers that lately refused a replica, and until when.
	shunned     map[peer.ID]time.Time
	neededSince time.Time
	nextRecheck time.Time
	advice      advice
	passedOver  passedOver
	contest     contest
}

const (
	stewardEvery = time.Second
	stewardDelay = 3 * time.Second // for each live member ahead
	stepTimeout  = 5 * time.Second
	shunFor      = 5 * time.Second
	// unwantedAfter is when a replica that never became a member gives up.
	unwantedAfter = 2 * time.Minute
	recheckEvery  = 5 * time.Minute
)

func (r *replica) runSteward(context.Context) {
	st := &steward{replica: r, downSince: map[peer.ID]time.Time{}, shunned: map[peer.ID]time.Time{}}
	ticker := time.NewTicker(stewardEvery)
	defer ticker.Stop()
	for {
		if err := st.tend(); err != nil && r.ctx.Err() == nil {
			r.s.Logger.Debug("tending a group", "group", r.group, "error", err)
			run.Sleep(r.ctx, retryEvery)
		}
		select {
		case <-ticker.C:
		case <-r.nudge:
		case <-r.recheck:
			st.nextRecheck = time.Time{}
		case <-r.ctx.Done():
			return
		}
	}
}

func (st *steward) tend() error {
	status := st.status()
	if status.Rival == nil || st.contest.replica == nil {
		st.contest = contest{replica: st.replica, heard: time.Now()}
	}
	switch {
	case st.isSuperseded():
		return st.s.drop(st.replica, "the group was started anew")
	case status.Retired:
		return st.s.drop(st.replica, "other peers hold the group now")
	case status.Enlisted && st.isUnwanted():
		return st.s.drop(st.replica, "it was not made a member")
	case st.isVoid():
		return st.s.drop(st.replica, "the group was deleted or restored")
	case status.Rival != nil:
		return st.contest.step(status)
	case status.Writable && status.Settled:
		return st.arrange()
	}
	return nil
}

// isVoid looks at the group's registration now and then.
func (st *steward) isVoid() bool {
	if st.group == api.MainGroup || time.Now().Before(st.nextRecheck) {
		return false
	}
	ctx, cancel := context.WithTimeout(st.ctx, time.Second)
	defer cancel()
	registration, err := st.s.registration(ctx, st.group)
	if st.nextRecheck = time.Now().Add(recheckEvery); err != nil && !errors.Is(err, api.ErrNotFound) {
		st.nextRecheck = time.Now().Add(stepTimeout)
	}
	mine := st.status().Config.Incarnation
	// A restore registers before it has a replica, and tells the old ones itself.
	if !voids(registration, mine) {
		return false
	}
	st.s.routes.forget(st.group, mine)
	st.nextRecheck = time.Time{}
	return true
}

func (st *steward) arrange() error {
	status := st.status()
	route := route{group: st.group, config: status.Config, lost: peersOf(status.Gone)}
	var policy *pb.Policy
	err := st.peek(func(v *commit.View) {
		entry, _ := objects.Visible(v, policyKey)
		policy = decodePolicy(entry.Value)
	})
	if err != nil {
		return err
	}
	if st.s.arranged(route, st.plan(route, policy)) {
		st.neededSince = time.Time{}
		return st.followAdvice(status)
	}
	if st.neededSince.IsZero() {
		st.neededSince = time.Now()
	}
	if !st.s.leaving.Load() && time.Since(st.neededSince) < time.Duration(st.rank(status))*stewardDelay {
		return nil
	}
	ctx, cancel := context.WithTimeout(st.ctx, stepTimeout)
	defer cancel()
	if policy, err = st.s.policy(ctx, st.group); err != nil { // the local copy may be stale
		return err
	}
	if wanted := st.plan(route, policy); len(wanted.peers) > 0 && !st.s.arranged(route, wanted) {
		return st.move(status, wanted)
	}
	return nil
}

// rank counts the live members ahead of this one.
func (r *replica) rank(status commit.Status) (ahead int) {
	for _, addr := range commit.Members(status.Config.Current) {
		if addr == r.addr() {
			break
		}
		if r.s.alive(peer.ID(addr.Peer)) && !slices.Contains(status.Gone, addr) {
			ahead++
		}
	}
	return ahead
}

func (st *steward) plan(route route, policy *pb.Policy) seating {
	now, downSince := time.Now(), map[peer.ID]time.Time{}
	for _, id := range membersOf(route.config) {
		if since, was := st.downSince[id]; was && !st.s.alive(id) {
			downSince[id] = since
		} else if !st.s.alive(id) {
			downSince[id] = now
		}
	}
	st.downSince = downSince
	prospects := st.s.prospects(route, policy, func(id peer.ID) time.Duration {
		if since, down := downSince[id]; down {
			return now.Sub(since)
		}
		return 0
	})
	for i, p := range prospects {
		if until, shunned := st.shunned[p.id]; shunned && now.After(until) {
			delete(st.shunned, p.id)
		} else if shunned && (!p.member || slices.Contains(route.lost, p.id)) {
			prospects[i].fitness = unfit
		}
	}
	return seat(route.config.Current, policy, prospects)
}

// move has the newcomers copy the group, and then makes the peers its members.
func (st *steward) move(status commit.Status, wanted seating) error {
	peers := wanted.peers
	next, errs := make([]commit.Addr, len(peers)), make([]error, len(peers))
	current := commit.Members(status.Config.Current)
	router{st.s}.Parallel(len(peers), func(i int) {
		kept := slices.IndexFunc(current, func(addr commit.Addr) bool {
			return addr.Peer == string(peers[i]) && (!slices.Contains(status.Gone, addr) || !st.s.alive(peers[i]))
		})
		if kept >= 0 {
			next[i] = current[kept]
		} else {
			next[i], errs[i] = st.enlist(peers[i], status.Config)
		}
	})
	// Full disks still vote for a change of members, which may be the way off them.
	votes := func(id peer.ID) bool {
		what := st.s.hindrance(st.group, id)
		return what == unhindered || what == pb.Hindrance_HINDRANCE_DISK_FULL && !st.s.canWrite(route{group: st.group, config: status.Config}, "")
	}
	var live quorum.Set
	for i, id := range peers {
		if errs[i] != nil && !errors.Is(errs[i], errStillCopying) {
			st.shunned[id] = time.Now().Add(shunFor)
		}
		if st.s.alive(id) && votes(id) {
			live = live.With(i)
		}
	}
	if err := errors.Join(errs...); err != nil {
		run.Wake(st.nudge)
		return err
	}
	membership := wanted.membership(next)
	if !commit.Quorums(membership).IsWrite(live) {
		return errors.New("too few of the new members are alive and vote")
	}
	return st.reconfigure(status.Config.Current.Base, membership)
}

var errStillCopying = errors.New("a new replica is still copying")

func (st *steward) enlist(id peer.ID, config *commitpb.Config) (commit.Addr, error) {
	ctx, cancel := context.WithTimeout(st.ctx, stepTimeout)
	defer cancel()
	res, err := st.s.call(ctx, id, st.group, &pb.Request{Body: &pb.Request_Enlist{Enlist: config}})
	switch {
	case errors.Is(err, busy):
		err = errStillCopying
	case err != nil:
		err = fmt.Errorf("%s takes no replica: %w", st.s.nameOf(id), err)
	case !res.GetEnlisted().GetCaughtUp():
		err = errStillCopying
	}
	return commit.Addr{Peer: string(id), Replica: res.GetEnlisted().GetReplica()}, err
}

func (r *replica) reconfigure(base uint32, next *commitpb.Membership) error {
	ctx, cancel := context.WithTimeout(r.ctx, stepTimeout)
	defer cancel()
	done := make(chan error, 1)
	if err := r.submit(ctx, commit.Reconfiguration(base, next, func(err error) { done <- err }), done); err != nil {
		return err
	}
	var names []string
	for _, id := range peersOf(commit.Members(next)) {
		names = append(names, r.s.nameOf(id))
	}
	r.s.Logger.Info("changed a group's replicas", "group", r.group, "members", names, "quorum", describeQuorums(next).Form)
	return nil
}
