// Package replica runs this peer's replicas. A Replica drives the commit protocol
// for one group over the store and the overlay, and the Set holds them all.
//
// It knows nothing of how requests find a replica, or of who should hold one. The
// packages that do are reached through Routes and Hooks.
package replica

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
)

// Replica drives one commit.Node: one goroutine owns the node, and another stores
// what it writes. Its methods are safe for concurrent use.
type Replica struct {
	Group string
	// ID names its key space, and tells it from this peer's earlier replicas of the group.
	ID uint64
	// WrittenIn is the incarnation in which the users' data is known to have changed.
	WrittenIn atomic.Uint32

	env      *env
	ordering Ordering
	// returning says that it was on the disk when the peer started.
	returning bool
	edits     atomic.Uint64

	node    *commit.Node // only the loop may touch node and changes
	changes changeLog
	// storedLevel is the level that the store's format is known to stand for. Only store touches it.
	storedLevel uint32
	calls       chan func(*commit.Node)
	inbox       chan received

	figures        figures
	seal           seal
	returned       ReturnCheck
	contended      contention
	progress       progress
	state          atomic.Pointer[state]
	lastWanted     atomic.Pointer[time.Time]
	nudge, recheck chan struct{}

	ctx     context.Context
	cancel  context.CancelFunc
	stopped chan struct{} // closed when the loop has ended and nothing is being stored
}

// state is a status, with a channel that is closed when the next replaces it.
type state struct {
	commit.Status
	replaced chan struct{}
	// memberSince is when it learned of the current membership.
	memberSince time.Time
}

type received struct {
	from     peer.ID
	envelope *commitpb.Envelope
}

const (
	queueLength = 1024
	// maxBacklog is how far the disk may lag before the senders have to wait.
	maxBacklog = 64 << 20
)

// load reads a replica from the store. It does nothing until run is called.
func load(env *env, group string, id uint64, returning bool) (*Replica, error) {
	r := &Replica{
		Group: group, ID: id, env: env, returning: returning, contended: newContention(), changes: newChangeLog(),
		calls: make(chan func(*commit.Node), queueLength), inbox: make(chan received, queueLength),
		nudge: make(chan struct{}, 1), recheck: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	now := time.Now()
	node, err := commit.New(commit.Options{
		Self: r.Addr(), Boot: newBoot(), Disk: Disk{ID: id, From: env.Store},
		Rand: env.Seed.Rand(group), Changed: r.noteChange, Contended: r.contended.note, Transfers: env.transfers,
	}, now)
	if err != nil {
		return nil, err
	}
	r.node = node
	if ConsistencyOf(node.Status().Config) == api.Ordered {
		r.ordering = env.hooks.Ordering(r)
	}
	if !returning {
		r.returned.Skip(env.Peers.Absences())
	}
	r.lastWanted.Store(&now)
	r.ctx, r.cancel = context.WithCancel(env.Workers.Context())
	r.publish()
	return r, nil
}

// Addr is how the commit protocol names the replica.
func (r *Replica) Addr() commit.Addr {
	return commit.Addr{Peer: string(r.env.Peers.Self), Replica: r.ID}
}

// Status returns what the loop has last published.
func (r *Replica) Status() commit.Status { return r.state.Load().Status }

// IsMember reports whether the replica is among the current members in a status.
func (r *Replica) IsMember(status commit.Status) bool {
	return slices.Contains(commit.Members(status.Config.Current), r.Addr())
}

// Rank counts the live members ahead of this one.
func (r *Replica) Rank(status commit.Status) (ahead int) {
	for _, addr := range commit.Members(status.Config.Current) {
		if addr == r.Addr() {
			break
		}
		if r.env.Peers.Alive(peer.ID(addr.Peer)) && !slices.Contains(status.Gone, addr) {
			ahead++
		}
	}
	return ahead
}

// Context ends when the replica stops.
func (r *Replica) Context() context.Context { return r.ctx }

// Stop makes the replica stop, without waiting for that. Its data stays.
func (r *Replica) Stop() { r.cancel() }

// Halt stops the replica, and waits until it has.
func (r *Replica) Halt() {
	r.cancel()
	<-r.stopped
}

// run is the replica's goroutine. It calls restart if its files turn out to have gone back in time.
func (r *Replica) run(restart func(*Replica, stateChange)) {
	writes, stored := make(chan [][]commit.Write, 1), make(chan error, 1)
	go func() {
		defer close(r.stopped)
		for batches := range writes {
			stored <- r.store(batches)
		}
	}()
	if r.returning {
		r.env.hooks.Returned(Startup{r})
	}
	err := r.loop(writes, stored)
	if wentBack, ok := errors.AsType[*commit.WentBack](err); ok {
		r.env.Logger.Warn("another peer has seen later files of a replica than this peer has", "group", r.Group, "peer", r.env.Peers.Name(peer.ID(wentBack.Witness)))
		r.env.Workers.Start(func(context.Context) { restart(r, wentBack.Writes) })
	} else if r.ctx.Err() == nil {
		r.failOn(err)
	}
	r.cancel()
	r.node.Stop()
	r.replaceState(commit.Status{Config: r.Status().Config})
	r.protect(r.Status().Config, nil)
	close(writes)
}

func (r *Replica) store(batches [][]commit.Write) error {
	if err := r.raiseFormat(); err != nil {
		return err
	}
	ops := make([][]store.Op, len(batches))
	for i, writes := range batches {
		ops[i] = StoreOps(r.ID, writes)
	}
	began := time.Now()
	err := writeWhenRoom(r.ctx, r.env.Store, ops)
	r.figures.noteSync(time.Since(began))
	return err
}

func (r *Replica) loop(writes chan<- [][]commit.Write, stored <-chan error) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var armed time.Time
	for r.ctx.Err() == nil {
		inbox := r.inbox
		if r.node.Backlog() > maxBacklog && r.env.Store.Space() != store.Full {
			inbox = nil
		}
		select {
		case in := <-inbox:
			r.tick()
			r.node.Receive(string(in.from), in.envelope)
		case call := <-r.calls:
			if r.node.Gathering() {
				runtime.Gosched() // or it would wake again for each of the callers that are runnable
			}
			r.tick()
			call(r.node)
		case err := <-stored:
			if err != nil {
				return err
			}
			r.tick()
			r.node.Synced()
		case <-timer.C:
			armed = time.Time{}
			// Replies that are already here must not lose a race with their timeouts.
			r.drain(inbox)
			r.tick()
		case <-r.ctx.Done():
			return nil
		}
		r.drain(inbox)
		if err := r.flush(writes); err != nil {
			return err
		}
		// Most timeouts are called off. Waking once in vain is cheaper than following each.
		if wake, ok := r.node.NextWake(); ok && (armed.IsZero() || wake.Before(armed)) {
			armed = wake
			timer.Reset(time.Until(wake))
		}
	}
	return nil
}

func (r *Replica) tick() {
	r.node.SetSpace(commit.Space(r.env.Store.Space()))
	r.node.Advance(time.Now())
}

// drain takes whatever else is waiting, so that it shares batches and envelopes.
func (r *Replica) drain(inbox <-chan received) {
	for range len(inbox) {
		in := <-inbox
		r.node.Receive(string(in.from), in.envelope)
	}
	for range len(r.calls) {
		(<-r.calls)(r.node)
	}
}

func (r *Replica) flush(writes chan<- [][]commit.Write) error {
	out, err := r.node.Flush()
	if err != nil {
		return err
	}
	for _, send := range out.Sends {
		r.env.send(peer.ID(send.Peer), frameOf(r.Group, send.Envelope))
	}
	r.publish() // first, so that store sees the level under which these writes were made
	if len(out.Writes) > 0 {
		writes <- out.Writes
	}
	if r.ordering != nil {
		if err := r.ordering.Flushed(r.node); err != nil {
			return err
		}
	}
	r.figures.setStats(r.node.Stats())
	return nil
}

func (r *Replica) publish() {
	status, old := r.node.Status(), r.state.Load()
	if old != nil && status.Equal(old.Status) {
		return
	}
	var before *commitpb.Config
	var doubt commitpb.Doubt
	if old != nil {
		before, doubt = old.Config, old.Doubt
		// A replica that keeps up raises its floor by one epoch at a time.
		if old.Floor > 0 && status.Floor > old.Floor+1 {
			r.env.Logger.Info("a replica has caught up", "group", r.Group)
		}
	}
	r.logDoubt(doubt, status.Doubt)
	r.env.onlyCopies.note(r.Group, isOnlyCopy(r.Addr(), status))
	r.replaceState(status)
	r.env.Routes.Learn(r.Group, status.Config, PeerIDs(status.Gone))
	if before.GetCurrent().GetBase() != status.Config.Current.Base {
		r.protect(before, status.Config)
		if r.IsMember(status) {
			r.env.Directory.Announce(Announcement(r.Group))
		}
	}
	run.Wake(r.nudge)
}

func (r *Replica) replaceState(status commit.Status) {
	next, old := &state{status, make(chan struct{}), time.Now()}, r.state.Load()
	if old != nil && old.Config.Current.Base == status.Config.Current.Base {
		next.memberSince = old.memberSince
	}
	r.state.Store(next)
	if old != nil {
		close(old.replaced)
	}
}

// protect keeps the links between replicas open, however large the network is.
func (r *Replica) protect(before, now *commitpb.Config) {
	for _, id := range Members(before) {
		r.env.Network.Unprotect(id, Announcement(r.Group))
	}
	for _, id := range Members(now) {
		r.env.Network.Protect(id, Announcement(r.Group))
	}
}

// do queues a call for the loop, and reports false if the replica has stopped.
func (r *Replica) do(call func(*commit.Node)) bool {
	select {
	case r.calls <- call:
		return r.ctx.Err() == nil
	case <-r.ctx.Done():
		return false
	}
}

// Ask runs a call in the loop, and returns the status after it.
func (r *Replica) Ask(call func(*commit.Node)) (commit.Status, bool) {
	answer := make(chan commit.Status, 1)
	r.do(func(n *commit.Node) {
		call(n)
		answer <- n.Status()
	})
	select {
	case status := <-answer:
		return status, true
	case <-r.stopped:
		return commit.Status{}, false
	}
}

// Await waits for a status, and reports whether it came before ctx or the replica ended.
func (r *Replica) Await(ctx context.Context, wanted func(commit.Status) bool) bool {
	for {
		now := r.state.Load()
		if wanted(now.Status) {
			return true
		}
		select {
		case <-now.replaced:
		case <-ctx.Done():
			return false
		case <-r.ctx.Done():
			return false
		}
	}
}

// failOn ends the peer if the replica has stopped with an error that nothing mends.
func (r *Replica) failOn(err error) {
	if err != nil && r.env.Workers.Context().Err() == nil && !errors.Is(err, store.ErrDamaged) {
		r.env.Fail(fmt.Errorf("the replica of the group %q has stopped: %w", r.Group, err))
	}
}
