package ordered

import (
	"time"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/replication/ordered/orderedpb"
)

// UpkeepProgram is the name of the program that runs a pb.Upkeep.
const UpkeepProgram = "upkeep"

const (
	// One commit deletes at most this many rows or keys, and this much.
	upkeepRows, upkeepBytes = 256, 4 << 20
	maxLapsed               = 256
	// standInAfter is how long other replicas leave an expiry to the sequencer.
	standInAfter = 2 * time.Second
)

// Due returns the writes that end leases and keys, and keep the history within its bounds.
// wall is what keys expire by. If none is due, wait is the time until one may be, or 0 for never.
func (m *Machine) Due(sequencer bool, wall time.Time) (due []*pb.Upkeep, wait time.Duration) {
	if m.history == nil {
		return nil, 0
	}
	isDue := func(left time.Duration) bool {
		if !sequencer {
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
	rest := &pb.Upkeep{Compact: m.history.overdue()}
	m.history.expiring.Ascend(func(it *Item) bool {
		if len(rest.Expired) == upkeepRows || !isDue(time.UnixMilli(it.expires).Sub(wall)) {
			return false
		}
		rest.Expired = append(rest.Expired, &pb.Event{Key: []byte(it.Key), Revision: it.Revision})
		return true
	})
	size := 0
	for _, row := range m.history.garbage {
		size += row.size
		if len(rest.Prune) == upkeepRows || len(rest.Prune) > 0 && size > upkeepBytes {
			break
		}
		rest.Prune = append(rest.Prune, row.seq)
	}
	if !sequencer {
		rest.Compact, rest.Prune = 0, nil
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
	tx.prune(due.Prune)
	return nil, nil
}
