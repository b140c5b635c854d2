package replication

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// replica drives one commit.Node: one goroutine owns the node, and another
// stores what it writes.
type replica struct {
	s     *Service
	group string
	id    uint64
	// returning says that it was on the disk when the peer started.
	returning bool
	// edits counts the changes to the users' data, and writtenIn is the
	// incarnation that is known to have had one.
	edits     atomic.Uint64
	writtenIn atomic.Uint32

	node    *commit.Node // only the loop may touch node and changes
	changes changeLog
	calls   chan func(*commit.Node)
	inbox   chan received

	seal       seal
	returned   ReturnCheck
	contended  contention
	standing   atomic.Pointer[standing]
	lastWanted atomic.Pointer[time.Time] // when it was last asked to enlist
	// nudge wakes the steward, and recheck has it look at the registration.
	nudge, recheck chan struct{}

	ctx     context.Context
	cancel  context.CancelFunc
	stopped chan struct{} // closed when the loop has ended and nothing is being stored
}

type received struct {
	from     peer.ID
	envelope *commitpb.Envelope
}

// standing is a status, with a channel that is closed when the next replaces it.
type standing struct {
	commit.Status
	replaced chan struct{}
	// memberSince is when it learned of the current membership.
	memberSince time.Time
}

const (
	queueLength = 1024
	// maxBacklog is how far the disk may lag before the senders have to wait.
	maxBacklog = 64 << 20
)

// startReplica loads a replica and runs it. The caller holds changing.
func (s *Service) startReplica(group string, id uint64) error {
	r := &replica{
		s: s, group: group, id: id, changes: newChangeLog(),
		calls: make(chan func(*commit.Node), queueLength), inbox: make(chan received, queueLength),
		nudge: make(chan struct{}, 1), recheck: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	now := time.Now()
	node, err := commit.New(commit.Options{
		Self: r.addr(), Boot: newBoot(), Disk: disk{id, s.Store},
		Rand: s.Seed.Rand(group), Changed: r.noteChange, Contended: r.contended.note,
	}, now)
	if err != nil {
		return err
	}
	r.node = node
	r.returning = s.loading.Load()
	if !s.loading.Load() {
		r.returned.Skip(s.Monitor.Absences())
	}
	r.lastWanted.Store(&now)
	r.ctx, r.cancel = context.WithCancel(s.ctx)
	r.publish()
	s.mu.Lock()
	s.replicas[group] = r
	s.mu.Unlock()
	if s.silenced.Load() {
		r.cancel()
	}
	if !s.start(r.run) {
		close(r.stopped)
	}
	s.start(r.runSteward)
	s.start(r.runJanitor)
	return nil
}

func (r *replica) addr() commit.Addr { return commit.Addr{Peer: string(r.s.self), Replica: r.id} }

func (r *replica) status() commit.Status { return r.standing.Load().Status }

func (r *replica) isMember(status commit.Status) bool {
	return slices.Contains(commit.Members(status.Config.Current), r.addr())
}

// halt stops the replica, and waits until it has.
func (r *replica) halt() {
	r.cancel()
	<-r.stopped
}

func (r *replica) run(context.Context) {
	writes, stored := make(chan [][]commit.Write, 1), make(chan error, 1)
	go func() {
		defer close(r.stopped)
		for batches := range writes {
			stored <- r.store(batches)
		}
	}()
	if r.returning {
		r.callRoll()
	}
	err := r.loop(writes, stored)
	if wentBack, ok := errors.AsType[*commit.WentBack](err); ok {
		r.s.Logger.Warn("another peer has seen later files of a replica than this peer has", "group", r.group, "peer", r.s.nameOf(peer.ID(wentBack.Witness)))
		r.s.start(func(context.Context) { r.s.restart(r, wentBack.Writes) })
	} else if r.ctx.Err() == nil {
		r.failOn(err)
	}
	r.cancel()
	r.node.Stop()
	r.replaceStanding(commit.Status{Config: r.status().Config})
	r.protect(r.status().Config, nil)
	close(writes)
}

// failOn ends the peer if the replica has stopped with an error that nothing mends.
func (r *replica) failOn(err error) {
	if err != nil && r.s.ctx.Err() == nil && !errors.Is(err, store.ErrDamaged) {
		r.s.Fail(fmt.Errorf("the replica of the group %q has stopped: %w", r.group, err))
	}
}

func (r *replica) store(batches [][]commit.Write) error {
	ops := make([][]store.Op, len(batches))
	for i, writes := range batches {
		ops[i] = storeOps(r.id, writes)
	}
	return writeWhenRoom(r.ctx, r.s.Store, ops)
}

func (r *replica) loop(writes chan<- [][]commit.Write, stored <-chan error) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var armed time.Time
	for r.ctx.Err() == nil {
		inbox := r.inbox
		if r.node.Backlog() > maxBacklog && r.s.Store.Space() != store.Full {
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

func (r *replica) tick() {
	r.node.SetSpace(commit.Space(r.s.Store.Space()))
	r.node.Advance(time.Now())
}

// drain takes whatever else is waiting, so that it shares batches and envelopes.
func (r *replica) drain(inbox <-chan received) {
	for range len(inbox) {
		in := <-inbox
		r.node.Receive(string(in.from), in.envelope)
	}
	for range len(r.calls) {
		(<-r.calls)(r.node)
	}
}

func (r *replica) flush(writes chan<- [][]commit.Write) error {
	out, err := r.node.Flush()
	if err != nil {
		return err
	}
	for _, send := range out.Sends {
		r.s.channel.Send(peer.ID(send.Peer), wire.Encode(&pb.Frame{Group: r.group, Envelope: send.Envelope}))
	}
	if len(out.Writes) > 0 {
		writes <- out.Writes
	}
	r.publish()
	return nil
}

func (r *replica) publish() {
	status, old := r.node.Status(), r.standing.Load()
	if old != nil && status.Equal(old.Status) {
		return
	}
	var before *commitpb.Config
	var doubt commitpb.Doubt
	if old != nil {
		before, doubt = old.Config, old.Doubt
		// A replica that keeps up raises its floor by one epoch at a time.
		if old.Floor > 0 && status.Floor > old.Floor+1 {
			r.s.Logger.Info("a replica has caught up", "group", r.group)
		}
	}
	r.logDoubt(doubt, status.Doubt)
	r.s.onlyCopies.note(r.group, isOnlyCopy(r.addr(), status))
	r.replaceStanding(status)
	r.s.routes.learn(r.group, status.Config, peersOf(status.Gone))
	if before.GetCurrent().GetBase() != status.Config.Current.Base {
		r.protect(before, status.Config)
		if r.isMember(status) {
			r.s.Directory.Announce(announcement(r.group))
		}
	}
	run.Wake(r.nudge)
}

func (r *replica) replaceStanding(status commit.Status) {
	next, old := &standing{status, make(chan struct{}), time.Now()}, r.standing.Load()
	if old != nil && old.Config.Current.Base == status.Config.Current.Base {
		next.memberSince = old.memberSince
	}
	r.standing.Store(next)
	if old != nil {
		close(old.replaced)
	}
}

// protect keeps the links between replicas open, however large the network is.
func (r *replica) protect(before, now *commitpb.Config) {
	for _, id := range membersOf(before) {
		r.s.Network.Unprotect(id, announcement(r.group))
	}
	for _, id := range membersOf(now) {
		r.s.Network.Protect(id, announcement(r.group))
	}
}

// do queues a call for the loop, and reports false if the replica has stopped.
func (r *replica) do(call func(*commit.Node)) bool {
	select {
	case r.calls <- call:
		return r.ctx.Err() == nil
	case <-r.ctx.Done():
		return false
	}
}

// ask runs a call in the loop, and returns the status after it.
func (r *replica) ask(call func(*commit.Node)) (commit.Status, bool) {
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

// await waits for a status, and reports whether it came before ctx or the replica ended.
func (r *replica) await(ctx context.Context, wanted func(commit.Status) bool) bool {
	for {
		now := r.standing.Load()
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

func membersOf(config *commitpb.Config) []peer.ID {
	return peersOf(commit.Members(config.GetCurrent()))
}

func peersOf(addrs []commit.Addr) []peer.ID {
	ids := make([]peer.ID, len(addrs))
	for i, addr := range addrs {
		ids[i] = peer.ID(addr.Peer)
	}
	return ids
}
