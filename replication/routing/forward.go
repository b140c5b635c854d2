package routing

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// Forward asks one member, and the next when that one refuses, fails or is late.
func (rt *Router) Forward(ctx context.Context, group string, cmd *objectpb.Command) (*objectpb.Result, bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	f := &forwarding{Router: rt, group: group, cmd: cmd, answers: make(chan answer), waitingFor: map[peer.ID]bool{}, full: map[peer.ID]bool{}}
	result, err := f.run(ctx)
	cancel()
	f.calls.Wait()
	if err == nil {
		rt.Routes.noteServed(group)
	}
	return result, f.doubt || len(f.waitingFor) > 0, err
}

// forwarding is one command on its way to a replica.
type forwarding struct {
	*Router
	group string
	cmd   *objectpb.Command

	// asked is the latest member to be asked, and hedgeAt when it is late.
	asked      peer.ID
	hedgeAt    time.Time
	untried    []peer.ID
	waitingFor map[peer.ID]bool
	answers    chan answer
	calls      sync.WaitGroup
	doubt      bool
	// insist says that the sequencer has had its turn, and redirected that a member has named another.
	insist, redirected bool
	// full are the members whose last answer was that a disk is nearly full.
	full map[peer.ID]bool
	// busy is the latest answer that blamed load, and busyAt when it came.
	busy   error
	busyAt time.Time
}

type answer struct {
	from peer.ID
	res  *pb.Response
	err  error
}

func (f *forwarding) run(ctx context.Context) (*objectpb.Result, error) {
	if ctx.Err() != nil {
		return nil, f.Liveness.ErrNoQuorum(f.group)
	}
	if err := f.beginPass(ctx, 0); err != nil {
		return nil, err
	}
	f.hedgeAt = time.Now().Add(f.askNext(ctx))
	next := time.NewTimer(RetryEvery)
	defer next.Stop()
	for passes := 1; ; {
		select {
		case <-ctx.Done():
			return nil, cmp.Or(f.errFull(), f.errBusy(), f.Liveness.ErrNoQuorum(f.group))
		case <-f.Workers.Context().Done():
			return nil, api.Errorf(api.ErrUnavailable, "the peer is shutting down")
		case <-next.C:
			if wait := f.timeToWait(); wait > 0 {
				next.Reset(wait)
				continue
			}
			if len(f.untried) == 0 {
				if err := f.beginPass(ctx, passes); err != nil {
					return nil, err
				}
				passes++
			}
			// After a pass in vain, a try that the deadline cuts off would only leave the outcome unknown.
			if deadline, _ := ctx.Deadline(); passes > 1 && time.Until(deadline).Abs() < RetryEvery+2*f.distance(f.untried[0]) {
				continue
			}
			f.hedgeAt = time.Now().Add(f.askNext(ctx))
			next.Reset(RetryEvery)
		case a := <-f.answers:
			delete(f.waitingFor, a.from)
			if a.res.GetContended() {
				f.contention.note(groupKey{f.group, keyOf(f.cmd)}, time.Now())
			}
			if a.err == nil && a.res.Result != nil {
				return a.res.Result, nil
			}
			if !f.tolerates(a) {
				return nil, a.err
			}
			if err := f.errFull(); err != nil && len(f.waitingFor) == 0 {
				return nil, err
			}
			var pause time.Duration
			if len(f.untried) == 0 {
				pause = min(time.Millisecond<<min(2*passes, 10), RetryEvery)
			}
			f.hedgeAt = time.Time{}
			next.Reset(pause)
		}
	}
}

// errFull fails if the members that have not refused for want of space are too
// few to write.
func (f *forwarding) errFull() error {
	config := f.Routes.Config(f.group)
	if len(f.full) == 0 || config == nil {
		return nil
	}
	var rest quorum.Set
	for i, id := range replica.Members(config) {
		if !f.full[id] {
			rest = rest.With(i)
		}
	}
	if commit.Quorums(config.Current).IsWrite(rest) {
		return nil
	}
	return api.Errorf(api.ErrUnavailable, "the disks of too many replicas of the group %q are nearly full, or their peers are at another limit that `peer doctor` names, so writes are refused; free some space and they resume", f.group)
}

// errBusy fails if a member has just been too busy, and enough are up.
func (f *forwarding) errBusy() error {
	if f.busy == nil || time.Since(f.busyAt) > ConfirmTimeout || !f.Liveness.CanWrite(f.Routes.Get(f.group), "") {
		return nil
	}
	return f.busy
}

// beginPass lines up the members. After a pass in vain the route may be stale.
func (f *forwarding) beginPass(ctx context.Context, passes int) error {
	if passes > 0 {
		f.Locator.Search(f.group)
	}
	if _, err := f.Locator.Locate(ctx, f.group); err != nil {
		return err
	}
	key := f.writtenKey(f.cmd)
	_, contended := f.contention.lookUp(groupKey{f.group, key}, time.Now())
	local := f.Replicas.Get(f.group) // a former member keeps its own for a while
	passedOn := key != "" && local != nil && local.IsMember(local.Status())
	switch {
	case f.isSequenced(f.group, f.cmd):
		f.untried = f.sequencerFirst(f.group, f.nearestFirst(f.group, ""))
	case contended || passedOn:
		f.untried = f.homeFirst(f.group, key)
	default:
		f.untried = f.nearestFirst(f.group, key)
	}
	return nil
}

// timeToWait returns how long to wait before looking again, or 0 if it is time to ask the
// next member. That is early if the last one asked has dropped out and the next has not.
func (f *forwarding) timeToWait() time.Duration {
	ready := func(id peer.ID) bool { return f.Peers.Connected(id) && f.Peers.Alive(id) }
	if len(f.untried) > 0 && !ready(f.asked) && ready(f.untried[0]) {
		return 0
	}
	left := time.Until(f.hedgeAt)
	if f.waitingFor[f.asked] {
		left = max(left, time.Until(f.lastMoved(f.asked).Add(f.timeFor(f.asked))))
	}
	return min(max(left, 0), RetryEvery)
}

// lastMoved returns when a large command, or what may be a large result, was last under
// way. Asking another member meanwhile would put a second copy on the link.
func (f *forwarding) lastMoved(id peer.ID) time.Time {
	sent, received := f.Caller.service.Sent(id), f.Caller.service.Received(id)
	if sent.After(received) && proto.Size(f.cmd) >= rpc.LargeMessage {
		return sent
	}
	return received
}

// askNext sends the command to the next member, and returns how long to give it.
func (f *forwarding) askNext(ctx context.Context) time.Duration {
	to := f.untried[0]
	f.asked, f.untried = to, f.untried[1:]
	if f.waitingFor[to] {
		return RetryEvery
	}
	req := &pb.Request{Body: &pb.Request_Run{Run: f.cmd}, Insist: f.insist}
	f.calls.Add(1)
	started := f.Workers.Go(func() { // whose stacks have grown already
		defer f.calls.Done()
		res, err := f.Caller.Call(ctx, to, f.group, req)
		select {
		case f.answers <- answer{to, res, err}:
		case <-ctx.Done():
		}
	})
	if !started {
		f.calls.Done()
		return RetryEvery
	}
	f.waitingFor[to], f.insist = true, true
	return f.timeFor(to)
}

// timeFor is how long a member is given, which has to pass the command on to the others.
func (f *forwarding) timeFor(to peer.ID) time.Duration {
	const slowBytesPerSecond = 128 << 10
	return max(MinHedgeDelay, 6*f.distance(to)) + time.Duration(proto.Size(f.cmd))*time.Second/slowBytesPerSecond
}

// tolerates notes a member's failure, and reports whether to try another.
func (f *forwarding) tolerates(a answer) bool {
	delete(f.full, a.from)
	refused, isRefusal := errors.AsType[replica.Refusal](a.err)
	switch err := a.err; {
	case isRefusal && refused == replica.ErrDiskFull:
		f.full[a.from] = true
	case isRefusal && refused == replica.ErrBusy:
		f.busy, f.busyAt = replica.ErrOverloaded(f.group), time.Now()
	case isRefusal && refused == replica.ErrNotSequencer:
		f.untried = f.sequencerFirst(f.group, append(f.untried, a.from))
		f.insist, f.redirected = f.redirected, true
	case isRefusal, errors.Is(err, rpc.ErrNotSent):
	case err == nil, errors.Is(err, rpc.ErrNoReply), errors.Is(err, api.ErrUnknown):
		f.doubt = true
	case errors.Is(err, api.ErrUnavailable):
		f.busy, f.busyAt = err, time.Now()
	default:
		return false
	}
	return true
}
