package ordered

import (
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

const upkeepProgram = "upkeep"

// UpkeepCommand returns the command that does what Due has found.
func UpkeepCommand(due *pb.Upkeep) *objectpb.Command {
	return ProgramCommand(upkeepProgram, Free, wire.Encode(due))
}

const (
	// One commit prunes at most this much, which is more than a batch of writes adds.
	prunedRows, prunedBytes = 2048, 4 << 20
	// maxLapsed bounds the leases, and the keys, that end together.
	maxLapsed = 256
	// whenFull divides the bounds of the history while disks are full.
	whenFull = 512
	// standInAfter is how long other replicas leave an expiry to the sequencer.
	standInAfter = 2 * time.Second
)

// Duty is what decides, beside the log, which upkeep falls to a replica.
type Duty struct {
	Sequencer bool
	// Full says that writes are refused for want of space, which the history has to give up.
	Full bool
	// Wall is the time by which keys expire.
	Wall time.Time
}

// Due returns the writes that end leases and keys, and keep the history within its bounds.
// If none is due, wait is the time until one may be, or 0 for never.
func (m *Machine) Due(duty Duty) (due []*pb.Upkeep, wait time.Duration) {
	if m.history == nil {
		return nil, 0
	}
	isDue := func(left time.Duration) bool {
		if !duty.Sequencer {
			left += standInAfter
		}
		if left > 0 && (wait == 0 || left < wait) {
			wait = left
		}
		return left <= 0
	}
	m.leases.byEnd.Ascend(func(timer *leaseTimer) bool {
		if len(due) == maxLapsed || !isDue(timer.end.Sub(m.now())) {
			return false
		}
		due = append(due, &pb.Upkeep{Lease: timer.id, LeaseVersion: timer.version})
		return true
	})
	rest := &pb.Upkeep{}
	m.history.expiring.Ascend(func(it *Item) bool {
		if len(rest.Expired) == maxLapsed || !isDue(time.UnixMilli(it.expires).Sub(duty.Wall)) {
			return false
		}
		rest.Expired = append(rest.Expired, &pb.Event{Key: []byte(it.Key), Revision: it.Revision})
		return true
	})
	switch h := m.history; {
	case duty.Full:
		rest.Compact, rest.Prune = h.overdue(m.tuning.KeptChanges/whenFull, m.tuning.KeptBytes/whenFull), h.nextGarbage()
	case duty.Sequencer:
		rest.Compact, rest.Prune = h.overdue(m.tuning.KeptChanges, m.tuning.KeptBytes), h.nextGarbage()
	}
	if proto.Size(rest) > 0 {
		due = append(due, rest)
	}
	return due, wait
}

// Outage gives every lease its whole time again, since nobody could renew one.
func (m *Machine) Outage() { m.leases.restart(m.now()) }

func upkeep(tx *Tx, request []byte) ([]byte, error) {
	due := &pb.Upkeep{}
	if err := proto.Unmarshal(request, due); err != nil {
		return nil, err
	}
	if len(request) == 0 { // it only shows that a write can commit
		tx.touched = true
		return nil, nil
	}
	if due.Lease != 0 {
		lease, err := tx.Lease(due.Lease)
		if lease != nil && lease.version == due.LeaseVersion {
			tx.Revoke(due.Lease)
		}
		return nil, err
	}
	_ = tx.Compact(due.Compact) // it fails if there is none, or another has got further
	for _, expired := range due.Expired {
		if it := tx.Get(string(expired.Key)); it != nil && it.Revision == expired.Revision {
			tx.Delete(Only(it.Key))
		}
	}
	if len(due.Prune) > 0 { // this replica's own list, since those may be rows from before a restore
		tx.prune(tx.machine.history.nextGarbage())
	}
	return nil, nil
}
