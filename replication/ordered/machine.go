package ordered

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// Tuning holds the sizes, of which 0 is the default. None of them affects safety.
type Tuning struct {
	// A group compacts itself down to this many changes, and this much in the values
	// that they replaced, when it has a quarter more of either.
	KeptChanges int
	KeptBytes   int64
	// RecentBytes is how much of the latest rows stays in memory, for watchers.
	RecentBytes int
	// StepRows bounds the work of one call on the replica's loop.
	StepRows int
	// PageBytes ends a page of events.
	PageBytes int
}

func (t Tuning) withDefaults() Tuning {
	return Tuning{
		KeptChanges: cmp.Or(t.KeptChanges, 400_000), KeptBytes: cmp.Or(t.KeptBytes, 512<<20),
		RecentBytes: cmp.Or(t.RecentBytes, 16<<20), StepRows: cmp.Or(t.StepRows, 4096), PageBytes: cmp.Or(t.PageBytes, pageBytes),
	}
}

// Machine keeps one replica's index. Unless said, its methods belong on the replica's loop.
type Machine struct {
	programs map[string]Program
	tuning   Tuning
	// now is monotonic, and random gives a write its token.
	now    func() time.Time
	random func() uint64

	history *history // nil until Install
	head    *objectpb.LogHead
	leases  *leaseTimers
	// What has changed in the local copy since the last Absorb.
	changed       bool
	changedLeases map[int64]bool
	// midway says that the history ends within a transaction.
	midway bool
	// lacking says that the next row is not in the local copy, though the head is past it.
	lacking bool
	// arrived says that the history has reached the head at some time. A new replica's has not.
	arrived bool
	// draft is the index after the last write that ran here, which may never commit.
	// It saves the next one of a batch from reading the batch's rows again.
	draft      *index
	draftToken uint64

	published atomic.Pointer[Snapshot]
	// compacted is raised before any item is cut, so that readers of older snapshots can tell.
	compacted atomic.Int64
}

// NewMachine returns a machine that serves nothing until Install.
func NewMachine(programs map[string]Program, tuning Tuning, now func() time.Time, random func() uint64) *Machine {
	return &Machine{
		programs: programs, tuning: tuning.withDefaults(), now: now, random: random,
		head: &objectpb.LogHead{}, leases: newLeaseTimers(), changedLeases: map[int64]bool{},
	}
}

// Changed is told the key of each object that changes in the local copy.
func (m *Machine) Changed(key string) {
	if id, is := numberOf(key, leasePrefix); is {
		m.changedLeases[int64(id)] = true
	}
	m.changed = m.changed || objects.IsLog(key)
}

// Pending reports whether Absorb has anything to do.
func (m *Machine) Pending() bool { return m.changed && m.history != nil }

// Absorb takes in a bounded part of what has been committed in the local copy.
func (m *Machine) Absorb(v *commit.View) error {
	if !m.Pending() {
		return nil
	}
	h, head := m.history, &objectpb.LogHead{}
	stored, hasHead := v.Committed(headKey)
	if err := errors.Join(decode(headKey, stored, head), m.absorbLeases(v)); err != nil {
		return err
	}
	m.head, m.lacking = head, false
	for last := min(head.Seq, h.seq+uint64(m.tuning.StepRows)); h.seq < last && !m.lacking; {
		key, row := rowKey(h.seq+1), &pb.Row{}
		stored, found := v.Committed(key)
		if err := decode(key, stored, row); err != nil {
			return err
		}
		m.lacking = !found
		if found {
			h.add(h.seq+1, row)
			m.midway = row.More
		}
	}
	h.reach(head)
	m.compacted.Store(h.compacted)
	h.trim(m.tuning.StepRows)
	moreGarbage := m.forgetPruned(v)
	m.changed = h.seq < head.Seq && !m.lacking || h.untrimmed() || moreGarbage
	m.arrived = m.arrived || hasHead && h.seq >= head.Seq
	if !m.midway {
		m.published.Store(&Snapshot{index: h.clone(), log: h.log, head: head, arrived: m.arrived, machine: m})
	}
	return nil
}

func (m *Machine) absorbLeases(v *commit.View) error {
	for id := range m.changedLeases {
		stored, _ := v.Committed(leaseKey(id))
		lease := &pb.Lease{}
		if err := decode(leaseKey(id), stored, lease); err != nil {
			return err
		}
		m.leases.see(id, stored.Version, ttlOf(lease), m.now())
		delete(m.changedLeases, id)
	}
	return nil
}

func ttlOf(lease *pb.Lease) time.Duration { return time.Duration(lease.TtlSeconds) * time.Second }

// forgetPruned drops the garbage that has been deleted, and reports whether there may be more.
func (m *Machine) forgetPruned(v *commit.View) bool {
	h := m.history
	for range m.tuning.StepRows {
		if len(h.garbage) == 0 || h.garbage[0].seq > m.head.PrunedSeq {
			return false
		}
		if _, stored := v.Committed(rowKey(h.garbage[0].seq)); stored {
			return false
		}
		h.garbage = h.garbage[1:]
	}
	return true
}

// Lacking returns the keys of the next rows, if the first of them is not in the local
// copy. Reading them through a quorum fetches them, unless they have been pruned.
func (m *Machine) Lacking() (keys []string) {
	const most = 256
	if !m.lacking {
		return nil
	}
	for seq := m.history.seq + 1; seq <= m.head.Seq && len(keys) < most; seq++ {
		keys = append(keys, rowKey(seq))
	}
	return keys
}

// Snapshot returns the latest whole transaction, or nil before the first Absorb. Any
// goroutine may call it.
func (m *Machine) Snapshot() *Snapshot { return m.published.Load() }

// Open begins a run in a view. It fails with objects.ErrBehind until the index has
// nearly reached the head.
func (m *Machine) Open(v *commit.View, now time.Time, writer []byte) (*Tx, error) {
	tx := &Tx{machine: m, view: v, head: &objectpb.LogHead{}, now: now, writer: writer}
	stored, _ := v.Get(headKey)
	if err := errors.Join(m.Absorb(v), decode(headKey, stored, tx.head)); err != nil {
		return nil, err
	}
	tx.fetch = func(seq uint64) (commit.Object, bool) { return v.Committed(rowKey(seq)) }
	switch h := m.history; {
	case h == nil || tx.head.Seq < h.seq || tx.head.Seq-h.seq > uint64(m.tuning.StepRows):
		return nil, objects.ErrBehind
	case tx.head.Seq == h.seq:
		tx.index = h.index
	case m.draft != nil && tx.head.Token == m.draftToken:
		tx.index = m.draft
	default: // the rest is in this batch, or else validation will fetch it
		for tx.index = h.clone(); tx.index.seq < tx.head.Seq; {
			key, row := rowKey(tx.index.seq+1), &pb.Row{}
			stored, found := v.Get(key)
			if !found {
				return nil, objects.ErrBehind
			}
			if err := decode(key, stored, row); err != nil {
				return nil, err
			}
			tx.index.apply(tx.index.seq+1, row)
		}
		tx.index.reach(tx.head)
	}
	return tx, nil
}
