package ordered

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
	"example.com/kith/replication/replica"
)

// Driver returns what replication needs to serve ordered groups, with these programs
// beside Kith's own requests. Every peer must have the same.
func Driver(st *store.Store, programs map[string]Program, log *slog.Logger) replication.Ordering {
	return func(env replication.OrderingEnv, r *replica.Replica) replica.Ordering {
		return &driver{
			replica: r, machine: NewMachine(programs, Tuning{}, time.Now, rand.Uint64),
			client: env.Client, store: st, wall: env.Wall, canWrite: env.CanWrite, full: env.Full, log: log.With("group", r.Group),
			sequencer: &sequencer{self: env.Self, replica: r, up: env.Up, rtt: env.RTT},
			indexing:  make(chan struct{}, 1), upkeep: make(chan struct{}, 1),
		}
	}
}

// driver ties a Machine to a replica.
type driver struct {
	replica   *replica.Replica
	machine   *Machine
	sequencer *sequencer
	client    *objects.Client
	store     *store.Store
	wall      func() time.Time
	canWrite  func() bool
	full      func() bool
	log       *slog.Logger

	// writable is the status at the last flush. Only the loop uses it.
	writable bool
	// announced is the last snapshot for which advanced was notified. Only the loop uses it.
	announced *Snapshot
	advanced  run.Signal
	// confirmed is when a quorum last showed that the index was current.
	confirmed atomic.Pointer[time.Time]
	// These wake keepIndex and keepBounds.
	indexing, upkeep chan struct{}
}

func (d *driver) Changed(key string) { d.machine.Changed(key) }

func (d *driver) Sequencer() peer.ID { return d.sequencer.choose() }

func (d *driver) Flushed(n *commit.Node) (err error) {
	m, writable := d.machine, d.replica.Status().Writable
	if writable && !d.writable {
		m.Outage()
	}
	d.writable = writable
	if m.Pending() {
		diskErr := n.Peek(func(v *commit.View) { err = m.Absorb(v) })
		err = cmp.Or(diskErr, err)
	}
	if m.Pending() || m.lacking {
		run.Wake(d.indexing)
	}
	if latest := m.Snapshot(); latest != d.announced {
		if d.announced == nil || latest.head.Seq != d.announced.head.Seq {
			d.sequencer.see(latest.head)
		}
		d.announced = latest
		d.advanced.Notify()
		run.Wake(d.upkeep)
	}
	return err
}

func (d *driver) Open(v *commit.View, now time.Time, writer []byte) (objects.Log, error) {
	tx, err := d.machine.Open(v, now, writer)
	return tx.Log(), err
}

// Execute keeps scans and waits off the replica's loop.
func (d *driver) Execute(ctx context.Context, cmd *objectpb.Command, writes bool, submit replica.SubmitFunc) (*objectpb.Result, error) {
	program := cmd.GetProgram()
	switch mode := program.GetMode(); {
	case program.GetName() == changesProgram:
		return d.changes(ctx, cmd)
	case mode == Read, mode == StaleRead:
		return d.read(ctx, cmd, func(tx *Tx) (*objectpb.Result, error) { return objects.ProgramResult(tx.run(program)) })
	case strings.HasPrefix(string(cmd.GetList().GetStart()), objects.UserPrefix):
		return d.read(ctx, cmd, func(tx *Tx) (*objectpb.Result, error) { return tx.list(cmd.GetList()) })
	}
	open := d.Open
	if writes {
		claim := d.sequencer.claim()
		open = func(v *commit.View, now time.Time, writer []byte) (objects.Log, error) {
			tx, err := d.machine.Open(v, now, writer)
			if err == nil {
				claim(tx.head)
			}
			return tx.Log(), err
		}
	}
	for {
		before := d.machine.Snapshot()
		result, err := submit(ctx, cmd, open)
		if !result.GetBehind() {
			return result, err
		}
		if !d.hasIndex() {
			return nil, replica.ErrNoQuorum
		}
		if _, err := d.await(ctx, func(s *Snapshot) bool { return s != before }); err != nil {
			return nil, err
		}
	}
}

// hasIndex is false while the replica starts or is new. Another may be ready, so it refuses.
func (d *driver) hasIndex() bool {
	s := d.machine.Snapshot()
	return s != nil && s.arrived
}

// await returns the first snapshot that is wanted.
func (d *driver) await(ctx context.Context, wanted func(*Snapshot) bool) (*Snapshot, error) {
	if s := d.machine.Snapshot(); s != nil && wanted(s) {
		return s, nil
	}
	for {
		advanced := d.advanced.Next()
		if s := d.machine.Snapshot(); s != nil && wanted(s) {
			return s, nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return nil, replica.ErrNoQuorum
		case <-d.replica.Context().Done():
			return nil, replica.ErrNoReplica
		}
	}
}

// current returns a snapshot with all that was committed before the call.
func (d *driver) current(ctx context.Context) (*Snapshot, error) {
	began, head := time.Now(), &objectpb.LogHead{}
	var stored commit.Object
	if err := d.quorumRead(ctx, func(v *commit.View) { stored, _ = v.Get(headKey) }); err != nil {
		return nil, err
	}
	if err := decode(headKey, stored, head); err != nil {
		return nil, err
	}
	s, err := d.await(ctx, func(s *Snapshot) bool { return s.index.seq >= head.Seq })
	if err == nil {
		d.confirmed.Store(&began)
	}
	return s, err
}

// quorumRead brings what fn reads up to date in the local copy.
func (d *driver) quorumRead(ctx context.Context, fn func(*commit.View)) error {
	done := make(chan error, 1)
	return d.replica.Submit(ctx, &commit.Job{Run: fn, ReadOnly: true, Done: func(err error) { done <- err }}, done)
}

func (d *driver) read(ctx context.Context, cmd *objectpb.Command, evaluate func(*Tx) (*objectpb.Result, error)) (*objectpb.Result, error) {
	if !d.hasIndex() || !d.replica.IsMember(d.replica.Status()) {
		return nil, replica.ErrNoQuorum
	}
	var err error
	s := d.machine.Snapshot()
	if cmd.GetProgram().GetMode() != StaleRead {
		s, err = d.current(ctx)
	}
	for err == nil {
		result, failed := evaluate(s.Read(d.fetch))
		if !errors.Is(failed, objects.ErrBehind) {
			return objects.Conclude(cmd, result, failed), nil
		}
		before := s
		s, err = d.await(ctx, func(s *Snapshot) bool { return s != before })
	}
	return nil, err
}

// fetch goes to the loop only for what has not reached the store yet.
func (d *driver) fetch(key string) (o commit.Object, found bool) {
	if o, found = commit.Lookup(d.replica.Disk(), key); !found {
		_ = d.replica.Peek(func(v *commit.View) { o, found = v.Committed(key) }) // or it is not found
	}
	return o, found
}

func (d *driver) changes(ctx context.Context, cmd *objectpb.Command) (*objectpb.Result, error) {
	req := &pb.ChangesRequest{}
	if err := proto.Unmarshal(cmd.GetProgram().GetRequest(), req); err != nil {
		return nil, err
	}
	if !d.hasIndex() {
		return nil, replica.ErrNoQuorum
	}
	page, err := d.Changes(ctx, req)
	if err != nil {
		return nil, err
	}
	result, err := objects.ProgramResult(wire.Encode(page), nil)
	return objects.Conclude(cmd, result, err), nil
}

// Changes returns a page of events. If it has waited in vain, it answers only once a quorum
// has shown that the silence is real, which also fetches an outcome that this replica missed.
func (d *driver) Changes(ctx context.Context, req *pb.ChangesRequest) (*pb.Changes, error) {
	waiting, cancel := context.WithTimeout(ctx, replica.IdleWait)
	defer cancel()
	began, after := time.Now(), req.After
	req = proto.CloneOf(req)
	s, err := d.await(waiting, func(*Snapshot) bool { return true })
	for wait := req.Wait; err == nil; {
		page, failed := s.Changes(req, d.fetch)
		switch {
		case errors.Is(failed, objects.ErrBehind):
		case failed != nil || !wait || len(page.Events) > 0 || page.Compacted != 0 || page.TooLarge || req.EveryRevision && page.Through > after:
			return page, failed
		default:
			req.After, req.Skip = page.Through, page.Skip
		}
		before := s
		s, err = d.await(waiting, func(s *Snapshot) bool { return s != before })
		if err == nil || !wait {
			continue
		}
		confirmed := d.confirmed.Load() // first, so that the snapshot is no older than that
		wait, s, err = false, d.machine.Snapshot(), nil
		if confirmed == nil || confirmed.Before(began) {
			s, err = d.current(ctx)
		}
	}
	return nil, err
}
