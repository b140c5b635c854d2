package backup

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/store"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// maxHeld bounds the snapshots that wait at one peer.
const maxHeld = 1024

var errSnapshotGone = errors.New("its snapshot is gone")

// heldSnapshots are the snapshots that wait their turn in a backup of all groups.
type heldSnapshots struct {
	mu     sync.Mutex
	byID   map[uint64]*heldSnapshot
	closed bool
}

type heldSnapshot struct {
	*store.Snapshot
	replica uint64
	idle    *time.Timer
	// unpreserve lets the fragments of its large objects be collected again.
	unpreserve func()
	// verdicts is set once the group is known to have stood still.
	verdicts objects.Verdicts
}

func (h *heldSnapshot) Close() {
	h.unpreserve()
	h.Snapshot.Close()
}

// Hold takes one step with a snapshot that is part of a backup of all groups.
func (e *Exporter) Hold(ctx context.Context, r *replica.Replica, req *pb.Hold) (*pb.Held, error) {
	switch req.GetStep() {
	case pb.Hold_STEP_FREEZE:
		return e.freeze(ctx, r)
	case pb.Hold_STEP_THAW:
		if err := r.CallBack(ctx, (*commit.Node).Thaw); err != nil {
			return nil, err
		}
		return &pb.Held{}, e.held.with(req.Snapshot, func(h *heldSnapshot) {
			h.verdicts = objects.Verdicts{}
			for _, attempt := range req.Committed {
				h.verdicts[string(attempt)] = true
			}
		})
	case pb.Hold_STEP_KEEP:
		return &pb.Held{}, e.held.with(req.Snapshot, func(*heldSnapshot) {})
	}
	if h := e.held.take(req.GetSnapshot()); h != nil {
		h.Close()
		if h.verdicts == nil {
			_ = r.CallBack(ctx, (*commit.Node).Thaw) // or the pause ends by itself
		}
	}
	return &pb.Held{}, nil
}

func (e *Exporter) freeze(ctx context.Context, r *replica.Replica) (*pb.Held, error) {
	if err := r.Freeze(ctx); err != nil {
		return nil, err
	}
	held := &pb.Held{}
	unpreserve := e.preserve(r)
	snapshot, err := e.Store.Snapshot()
	if err == nil {
		held.Committed, err = objects.CommittedAttempts(replica.Disk{ID: r.ID, From: snapshot})
	}
	if err == nil {
		held.Snapshot, err = e.held.add(&heldSnapshot{Snapshot: snapshot, replica: r.ID, unpreserve: unpreserve})
	}
	if err != nil {
		unpreserve()
		if snapshot != nil {
			snapshot.Close()
		}
		_ = r.CallBack(ctx, (*commit.Node).Thaw) // or the pause ends by itself
		return nil, err
	}
	return held, nil
}

// preserve keeps a group's fragments from being collected until stop is called.
func (e *Exporter) preserve(r *replica.Replica) (stop func()) {
	ctx, stop := context.WithCancel(r.Context())
	e.Workers.Go(func() { e.Fragments.Preserve(ctx, r.Group, fragments.LayoutOf(r.Status().Config).Peers) })
	return stop
}

// Run releases the snapshots that are held when ctx ends.
func (e *Exporter) Run(ctx context.Context) {
	<-ctx.Done()
	e.held.mu.Lock()
	defer e.held.mu.Unlock()
	for _, h := range e.held.byID {
		h.idle.Stop()
		h.Close()
	}
	e.held.byID, e.held.closed = nil, true
}

func (hs *heldSnapshots) add(h *heldSnapshot) (uint64, error) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed || len(hs.byID) >= maxHeld {
		return 0, replica.ErrBusy
	}
	if hs.byID == nil {
		hs.byID = map[uint64]*heldSnapshot{}
	}
	id := rand.Uint64() | 1
	hs.byID[id] = h
	h.idle = time.AfterFunc(Idle, func() {
		if h := hs.take(id); h != nil {
			h.Close()
		}
	})
	return id, nil
}

// with calls fn for a snapshot, which is then kept for another Idle.
func (hs *heldSnapshots) with(id uint64, fn func(*heldSnapshot)) error {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.byID[id]
	if h == nil {
		return errSnapshotGone
	}
	h.idle.Reset(Idle)
	fn(h)
	return nil
}

// take hands a snapshot over to the caller, or returns nil.
func (hs *heldSnapshots) take(id uint64) *heldSnapshot {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.byID[id]
	if h != nil {
		h.idle.Stop()
		delete(hs.byID, id)
	}
	return h
}

// open is take for a snapshot of r that is ready to be read.
func (hs *heldSnapshots) open(id uint64, r *replica.Replica) (*store.Snapshot, objects.Verdicts, error) {
	h := hs.take(id)
	if h == nil {
		return nil, nil, errSnapshotGone
	}
	if h.replica != r.ID || h.verdicts == nil {
		h.Close()
		return nil, nil, errSnapshotGone
	}
	h.unpreserve() // the backup that reads it takes that over
	return h.Snapshot, h.verdicts, nil
}
