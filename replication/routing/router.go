package routing

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	// RetryEvery is the pause before a group is asked again.
	RetryEvery = 40 * time.Millisecond
	// MinHedgeDelay is the least time that one peer gets before the next is asked too.
	MinHedgeDelay = 200 * time.Millisecond
	// CleanupTimeout bounds work in the Background.
	CleanupTimeout = 10 * time.Second
	maxCleanups    = 1024
	// epochKeeps is well within the epochs by which a request's deadline is padded.
	epochKeeps = 30 * time.Second
)

// Router is the objects.Cluster of a real peer: it takes a command to a replica.
type Router struct {
	Peers      *peers.View
	Routes     *Table
	Liveness   *Liveness
	Caller     *Caller
	Locator    *Locator
	Replicas   *replica.Set
	Operations objects.Operations
	Workers    *run.Group

	cleanups   atomic.Int32 // those that are running
	surveys    surveys
	contention contention
}

// RunHere coordinates a command at this peer's replica, which takes one round,
// unless others are using its key: one replica then does better by batching all.
func (rt *Router) RunHere(ctx context.Context, group string, cmd *objectpb.Command) (*objectpb.Result, error) {
	r := rt.Replicas.Get(group)
	if r == nil || rt.PassesOn(r, cmd) {
		return nil, objects.ErrElsewhere
	}
	var yields func() bool
	if key := rt.writtenKey(cmd); key != "" && r.Ordering() == nil {
		k, now := groupKey{group, key}, time.Now()
		known, contended := rt.contention.lookUp(k, now)
		if (contended || r.Contended(key)) && !rt.isHome(group, key) {
			return nil, objects.ErrElsewhere
		}
		if known { // otherwise no other peer has passed it here
			rt.contention.noteWrite(k, rt.Peers.Self, now)
		}
		yields = func() bool {
			rt.Routes.noteServed(group) // it has just heard from a member, so Epoch need not ask
			return !rt.isHome(group, key)
		}
	}
	result, err := r.ExecuteOrYield(ctx, cmd, yields)
	if _, refused := errors.AsType[replica.Refusal](err); refused {
		return nil, objects.ErrElsewhere
	}
	return result, err
}

// keyOf returns the key by which a command is routed, if it has one.
func keyOf(cmd *objectpb.Command) string {
	if steps := cmd.GetRun().GetSteps(); len(steps) > 0 {
		return objects.UserPrefix + steps[0].GetName()
	}
	return ""
}

// Epoch first reads from a group that this peer has not used lately. A deadline
// counted from an old epoch has passed already, and a hedged write that is
// told so can no longer find out whether its other copy was applied.
func (rt *Router) Epoch(ctx context.Context, group string) (uint32, error) {
	if time.Since(rt.Routes.Get(group).served).Abs() > epochKeeps {
		if _, _, err := rt.Forward(ctx, group, objects.ReadCommand(objects.PolicyKey)); err != nil {
			return 0, err
		}
	}
	config, err := rt.Locator.Locate(ctx, group)
	return config.GetEpoch(), err
}

// Now implements objects.Cluster.
func (*Router) Now() time.Time { return time.Now() }

// Random implements objects.Cluster.
func (*Router) Random() uint64 { return rand.Uint64() }

// Sleep implements objects.Cluster.
func (*Router) Sleep(ctx context.Context, d time.Duration) error {
	run.Sleep(ctx, d)
	return ctx.Err()
}

// Parallel implements objects.Cluster.
func (*Router) Parallel(n int, fn func(int)) {
	run.Each(make([]struct{}, n), func(i int, _ struct{}) { fn(i) })
}

// Background may drop a clean-up, since the groups' cleaners get to it later.
func (rt *Router) Background(fn func(context.Context)) {
	started := rt.cleanups.Add(1) <= maxCleanups && rt.Workers.Start(func(ctx context.Context) {
		defer rt.cleanups.Add(-1)
		ctx, cancel := context.WithTimeout(ctx, CleanupTimeout)
		defer cancel()
		fn(ctx)
	})
	if !started {
		rt.cleanups.Add(-1)
	}
}

// NearlyOver reports whether too little time is left to ask a replica anything.
func NearlyOver(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline) < MinHedgeDelay
}

// Pinned returns a router that lists one group at one replica.
func (rt *Router) Pinned(group string, at peer.ID) objects.Cluster { return pinned{rt, group, at} }

type pinned struct {
	*Router
	group string
	at    peer.ID
}

func (p pinned) RunHere(ctx context.Context, group string, cmd *objectpb.Command) (*objectpb.Result, error) {
	if group != p.group || cmd.GetList() == nil {
		return p.Router.RunHere(ctx, group, cmd)
	}
	res, err := p.Caller.Call(ctx, p.at, group, &pb.Request{Body: &pb.Request_Run{Run: cmd}})
	if err == nil && res.Result == nil {
		err = replica.ErrNoReplica
	}
	return res.GetResult(), err
}
