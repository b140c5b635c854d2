package ordered

import (
	"context"
	"errors"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// ErrIncomplete means that a copy of the group lacks a row, or a row's deletion.
var ErrIncomplete = errors.New("the rows of the log do not match its head")

// Rebuilt is an index that was made from stored rows, for Install.
type Rebuilt struct {
	history *history
	leases  []int64
}

// Rebuild reads a snapshot of a replica's disk. It does not belong on the loop.
func (m *Machine) Rebuild(ctx context.Context, disk commit.Disk) (*Rebuilt, error) {
	head := &objectpb.LogHead{Revision: 1}
	if err := commit.Export(disk, headKey, headKey+"\x00", func(key string, o commit.Object) error { return decode(key, o, head) }); err != nil {
		return nil, err
	}
	h, sum := newHistory(m.tuning.RecentBytes), uint64(0)
	h.compacted = head.Compacted
	err := commit.Export(disk, rowPrefix, rowKey(head.Seq+1), func(key string, o commit.Object) error {
		seq, _ := numberOf(key, rowPrefix)
		row := &pb.Row{}
		if err := decode(key, o, row); err != nil {
			return err
		}
		h.add(seq, row)
		sum += fingerprint(seq)
		return ctx.Err()
	})
	if err == nil && sum != head.Rows {
		err = ErrIncomplete
	}
	if err != nil {
		return nil, err
	}
	h.seq, h.revision = head.Seq, head.Revision
	h.trim(len(h.log))
	rebuilt := &Rebuilt{history: h}
	return rebuilt, commit.Export(disk, leasePrefix, commit.PrefixEnd(leasePrefix), func(key string, _ commit.Object) error {
		id, _ := numberOf(key, leasePrefix)
		rebuilt.leases = append(rebuilt.leases, int64(id))
		return nil
	})
}

// Install replaces the index, and reports whether the new one was further ahead.
func (m *Machine) Install(r *Rebuilt) bool {
	if m.history != nil && r.history.seq <= m.history.seq {
		return false
	}
	m.history, m.draft, m.midway, m.changed = r.history, nil, false, true
	for _, id := range r.leases {
		m.changedLeases[id] = true
	}
	return true
}
