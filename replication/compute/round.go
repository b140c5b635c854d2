package compute

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

type answer struct {
	from peer.ID
	res  *pb.Response
	err  error
}

// fanOut starts threads and collects their answers. Ending it cancels the rest.
type fanOut struct {
	c       *computation
	ctx     context.Context
	cancel  context.CancelFunc
	answers chan answer
	calls   sync.WaitGroup
	started int
}

func (c *computation) fanOut(ctx context.Context) *fanOut {
	f := &fanOut{c: c, answers: make(chan answer, len(c.homes))}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

func (f *fanOut) startNext(thread *pb.Thread) {
	c, home := f.c, f.c.homes[f.started]
	thread.Txn, thread.Homes, thread.Rank = c.txn, wire.Bytes(c.homes), uint32(f.started)
	thread.Computation = objects.ComputationOf(f.ctx)
	f.started++
	c.traceThread(home, "running")
	f.calls.Go(func() {
		// A home that hangs keeps its connection, so only the monitor can tell.
		ctx, giveUp := context.WithCancel(f.ctx)
		defer giveUp()
		defer c.Peers.Watch(func(m monitor.Member) {
			if m.ID == home && m.State == monitor.Dead {
				giveUp()
			}
		})()
		res, err := c.Caller.Call(ctx, home, c.txn.Group, &pb.Request{Body: &pb.Request_Thread{Thread: thread}})
		f.traceAnswer(answer{home, res, err})
		f.answers <- answer{home, res, err}
	})
}

func (f *fanOut) end() {
	f.cancel()
	f.calls.Wait()
}

// commitInTurn runs one round of threads, and tries to commit each as it
// completes. again says that none could, and that a new round might.
func (c *computation) commitInTurn(ctx context.Context, fresh bool) (reply *objectpb.Reply, again bool, err error) {
	f := c.fanOut(ctx)
	defer f.end()
	began, late := time.Now(), time.NewTimer(0)
	defer late.Stop()
	var stale <-chan time.Time
	for answered := 0; answered < len(c.homes); {
		select {
		case <-stale:
			return nil, true, objects.ErrConflict
		case <-late.C:
			if f.started < len(c.homes) {
				c.failed[c.homes[f.started]] = true // until it completes
				f.startNext(&pb.Thread{Fresh: fresh})
				late.Reset(c.stagger)
			}
		case a := <-f.answers:
			answered++
			if a.res.GetEffects() == nil {
				if err = c.threadFailure(a); errors.Is(err, api.ErrNotFound) {
					return nil, false, c.request.Failed(err)
				}
				late.Reset(0)
				continue
			}
			delete(c.failed, a.from)
			c.durations.noteTime(opOf(c.txn), time.Since(began))
			if reply, err = c.Client.Commit(ctx, c.request, c.txn.Group, a.res.Effects); !errors.Is(err, objects.ErrConflict) {
				if err == nil && reply.GetError() == "" {
					c.traceThread(a.from, "committed")
				}
				return reply, false, err
			}
			if answered == f.started && c.stagger > 0 {
				return nil, true, err
			}
			// The others may have read newer copies, but may also never answer.
			if stale == nil {
				stale = time.After(time.Since(began))
			}
		}
	}
	return nil, true, err
}

func (c *computation) threadFailure(a answer) error {
	if errors.Is(a.err, api.ErrNotFound) {
		return a.err
	}
	return api.Errorf(api.ErrUnavailable, "no thread completed in time; the last failed at %s: %v", c.Peers.Name(a.from), a.err)
}

// leaveToHomes hands every thread to its home at once, and returns the first
// reply. again says that all have failed, and that other homes might not.
func (c *computation) leaveToHomes(ctx context.Context, _ bool) (reply *objectpb.Reply, again bool, err error) {
	f := c.fanOut(ctx)
	defer f.end()
	began := time.Now()
	for rank := range c.homes {
		f.startNext(&pb.Thread{Decentralised: true, DelayMicros: (time.Duration(rank) * c.stagger).Microseconds()})
	}
	for range c.homes {
		a := <-f.answers
		reply = a.res.GetResult().GetReply()
		if reply != nil {
			c.durations.noteTime(opOf(c.txn), time.Since(began))
			return reply, false, nil
		}
		if errors.Is(a.err, rpc.ErrNoReply) || errors.Is(a.err, api.ErrUnknown) {
			c.request.Doubt()
		}
		c.failed[a.from], err = true, c.threadFailure(a)
	}
	return nil, !errors.Is(err, api.ErrNotFound), c.request.Failed(err)
}
