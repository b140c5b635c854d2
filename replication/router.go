package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/overlay"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// router is the objects.Cluster of a real peer. Routing affects only speed.
type router struct{ s *Service }

const (
	retryEvery     = 40 * time.Millisecond
	minHedgeDelay  = 200 * time.Millisecond
	maxCleanups    = 1024
	cleanupTimeout = 10 * time.Second
	// epochKeeps is well within the epochs by which a request's deadline is padded.
	epochKeeps = 30 * time.Second
)

// RunHere coordinates a command at this peer's replica, which takes one round,
// unless others are using its key: one replica then does better by batching all.
func (rt router) RunHere(ctx context.Context, group string, cmd *objectpb.Command) (*objectpb.Result, error) {
	r := rt.s.held(group)
	if r == nil {
		return nil, objects.ErrElsewhere
	}
	if key := keyOf(cmd); r.contended.has(key) && rt.s.client.Operations.Writes(cmd) && rt.s.candidates(group, key)[0] != rt.s.self {
		return nil, objects.ErrElsewhere
	}
	result, err := r.execute(ctx, cmd)
	if _, refused := errors.AsType[refusal](err); refused {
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

// candidates orders a group's members: the live ones first, and those by
// rendezvous hash of the key, or without one by distance.
func (s *Service) candidates(group, key string) []peer.ID {
	route := s.routes.get(group)
	members := membersOf(route.config)
	if len(members) == 0 {
		return []peer.ID{s.self}
	}
	costs := make(map[peer.ID]uint64, len(members))
	for _, id := range members {
		if key == "" {
			costs[id] = uint64(s.rtt(id))
		} else {
			hash := fnv.New64a()
			hash.Write([]byte(key + string(id)))
			costs[id] = hash.Sum64() * 0x9e3779b97f4a7c15 >> 1
		}
		if !s.up(route, id) {
			costs[id] |= 1 << 63
		}
	}
	slices.SortFunc(members, func(a, b peer.ID) int { return cmp.Compare(costs[a], costs[b]) })
	return members
}

// Forward asks one member, and the next when that one refuses, fails or is late.
func (rt router) Forward(ctx context.Context, group string, cmd *objectpb.Command) (*objectpb.Result, bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	f := &forwarding{s: rt.s, group: group, cmd: cmd, answers: make(chan answer), waitingFor: map[peer.ID]bool{}, full: map[peer.ID]bool{}}
	result, err := f.run(ctx)
	cancel()
	f.calls.Wait()
	if err == nil {
		rt.s.routes.noteServed(group)
	}
	return result, f.doubt || len(f.waitingFor) > 0, err
}

type forwarding struct {
	s     *Service
	group string
	cmd   *objectpb.Command

	untried    []peer.ID
	waitingFor map[peer.ID]bool
	answers    chan answer
	calls      sync.WaitGroup
	doubt      bool
	// full are the members whose last answer was that a disk is nearly full.
	full map[peer.ID]bool
}

type answer struct {
	from peer.ID
	res  *pb.Response
	err  error
}

func (f *forwarding) run(ctx context.Context) (*objectpb.Result, error) {
	next := time.NewTimer(0)
	defer next.Stop()
	for passes := 0; ; {
		select {
		case <-ctx.Done():
			return nil, cmp.Or(f.errFull(), f.s.errNoQuorum(f.group))
		case <-next.C:
			if len(f.untried) == 0 {
				if err := f.beginPass(ctx, passes); err != nil {
					return nil, err
				}
				passes++
			}
			next.Reset(f.askNext(ctx))
		case a := <-f.answers:
			delete(f.waitingFor, a.from)
			if a.err == nil && a.res.Result != nil {
				return a.res.Result, nil
			}
			if !f.tolerates(a) {
				return nil, a.err
			}
			if err := f.errFull(); err != nil && len(f.waitingFor) == 0 {
				return nil, err
			}
			if next.Reset(0); len(f.untried) == 0 {
				next.Reset(min(time.Millisecond<<min(2*passes, 10), retryEvery))
			}
		}
	}
}

// errFull fails if the members that have not refused for want of space are too
// few to write.
func (f *forwarding) errFull() error {
	config := f.s.routes.config(f.group)
	if len(f.full) == 0 || config == nil {
		return nil
	}
	var rest quorum.Set
	for i, id := range membersOf(config) {
		if !f.full[id] {
			rest = rest.With(i)
		}
	}
	if commit.Quorums(config.Current).IsWrite(rest) {
		return nil
	}
	return api.Errorf(api.ErrUnavailable, "the disks of too many replicas of the group %q are nearly full, or their peers are at another limit that `peer doctor` names, so writes are refused; free some space and they resume", f.group)
}

// beginPass lines up the members. After a pass in vain the route may be stale.
func (f *forwarding) beginPass(ctx context.Context, passes int) error {
	if passes > 0 {
		f.s.search(f.group)
	}
	if _, err := f.s.locate(ctx, f.group); err != nil {
		return err
	}
	key := ""
	if f.s.client.Operations.Writes(f.cmd) {
		key = keyOf(f.cmd)
	}
	f.untried = f.s.candidates(f.group, key)
	return nil
}

// askNext sends the command to the next member, and returns how long to give it.
func (f *forwarding) askNext(ctx context.Context) time.Duration {
	to := f.untried[0]
	if f.untried = f.untried[1:]; f.waitingFor[to] {
		return retryEvery
	}
	f.waitingFor[to] = true
	f.calls.Go(func() {
		res, err := f.s.call(ctx, to, f.group, &pb.Request{Body: &pb.Request_Run{Run: f.cmd}})
		select {
		case f.answers <- answer{to, res, err}:
		case <-ctx.Done():
		}
	})
	const slowBytesPerSecond = 1 << 20
	return max(minHedgeDelay, 6*f.s.rtt(to)) + time.Duration(proto.Size(f.cmd))*time.Second/slowBytesPerSecond
}

// tolerates notes a member's failure, and reports whether to try another.
func (f *forwarding) tolerates(a answer) bool {
	delete(f.full, a.from)
	refused, isRefusal := errors.AsType[refusal](a.err)
	switch err := a.err; {
	case isRefusal && refused == diskFull:
		f.full[a.from] = true
	case isRefusal, errors.Is(err, overlay.ErrNotSent):
	case err == nil, errors.Is(err, overlay.ErrNoReply), errors.Is(err, api.ErrUnknown):
		f.doubt = true
	case !errors.Is(err, api.ErrUnavailable):
		return false
	}
	return true
}

// up reports whether a member of a group votes.
func (s *Service) up(route route, id peer.ID) bool {
	return s.hasData(route, id) && s.hindrance(route.group, id) == unhindered
}

// hasData reports whether a member of a group is alive and has its data.
func (s *Service) hasData(route route, id peer.ID) bool {
	return s.alive(id) && !slices.Contains(route.lost, id)
}

// missing names the members that are down, or have lost their data.
func (s *Service) missing(route route) (names []string) {
	for _, id := range membersOf(route.config) {
		if !s.hasData(route, id) {
			names = append(names, s.nameOf(id))
		}
	}
	return names
}

func (s *Service) errNoQuorum(group string) error {
	route := s.routes.get(group)
	members, missing := membersOf(route.config), s.missing(route)
	advice := "its replicas may be overloaded or cut off from each other; try again, or raise --timeout"
	if len(missing) > 0 && !s.canWrite(route, "") {
		advice = fmt.Sprintf("%d of its %d replicas are down (%s); bring them back, or see `peer group recover` if they are lost for good",
			len(missing), len(members), strings.Join(missing, ", "))
	}
	if hindered := s.hindered(route); hindered != "" && !s.canWrite(route, "") {
		if len(missing) == 0 {
			advice = "too few of its replicas vote"
		}
		advice += ". " + hindered
	}
	return api.Errorf(api.ErrUnavailable, "no quorum of the group %q answered in time: %s", group, advice)
}

// Epoch first reads from a group that this peer has not used lately. A deadline
// counted from an old epoch has passed already, and a hedged write that is
// told so can no longer find out whether its other copy was applied.
func (rt router) Epoch(ctx context.Context, group string) (uint32, error) {
	if time.Since(rt.s.routes.get(group).served).Abs() > epochKeeps {
		if _, _, err := rt.Forward(ctx, group, objects.ReadCommand(policyKey)); err != nil {
			return 0, err
		}
	}
	config, err := rt.s.locate(ctx, group)
	return config.GetEpoch(), err
}

func (router) Now() time.Time { return time.Now() }

func (router) Random() uint64 { return rand.Uint64() }

func (router) Sleep(ctx context.Context, d time.Duration) error {
	run.Sleep(ctx, d)
	return ctx.Err()
}

func (router) Parallel(n int, fn func(int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { fn(i) })
	}
	running.Wait()
}

// Background may drop a clean-up, since the groups' janitors get to it later.
func (rt router) Background(fn func(context.Context)) {
	select {
	case rt.s.cleanups <- struct{}{}:
	default:
		return
	}
	rt.s.start(func(ctx context.Context) {
		defer func() { <-rt.s.cleanups }()
		ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
		defer cancel()
		fn(ctx)
	})
}
