package commit

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// records is what a member knows of each transaction above its floor: an
// intent, a register or both, until the outcome replaces them.
type records struct {
	locks
	intents      map[txnID]*intent
	intentsTaken uint64
	registers    map[txnID]*pb.Register
	// tallies sum up the outcomes of each epoch above talliedAbove.
	tallies      map[uint32]*tally
	talliedAbove uint32
	// dirtyEpoch is the latest epoch with a commit that leaves garbage.
	dirtyEpoch uint32
}

// intent is a yes vote. It locks the transaction's keys until the outcome.
type intent struct {
	*pb.Prepare
	id       txnID
	recovery *timer
}

type tally struct {
	commits, sum uint64
	entries      int64
}

func (n *Node) loadRecords() {
	n.locks = newLocks()
	n.intents, n.registers, n.tallies = map[txnID]*intent{}, map[txnID]*pb.Register{}, map[uint32]*tally{}
	n.talliedAbove = n.state.Floor
	n.scanRecords(intentPrefix, "", func(id txnID, raw []byte) {
		prepare := &pb.Prepare{}
		n.journal.decode(raw, prepare)
		n.holdIntent(id, prepare)
	})
	n.scanRecords(registerPrefix, "", func(id txnID, raw []byte) {
		n.registers[id] = &pb.Register{}
		n.journal.decode(raw, n.registers[id])
	})
	n.scanRecords(recordPrefix, epochKey(n.state.Floor+1), func(id txnID, raw []byte) {
		record := &pb.Record{}
		n.journal.decode(raw, record)
		n.count(id, record)
	})
	n.dropForgotten()
}

func (n *Node) scanRecords(prefix, from string, visit func(txnID, []byte)) {
	n.journal.scan(prefix+from, PrefixEnd(prefix), func(key string, raw []byte) bool {
		visit(txnID(key[len(prefix):]), raw)
		return true
	})
}

func (n *Node) holdIntent(id txnID, prepare *pb.Prepare) {
	in := &intent{Prepare: prepare, id: id}
	n.intents[id] = in
	n.intentsTaken++
	n.lock(in)
	wait := min(max(time.Duration(prepare.TimeoutMillis)*time.Millisecond, n.opts.Tuning.MinRoundTimeout), time.Minute)
	n.scheduleRecovery(in, wait+n.jitter(wait/2))
}

func (n *Node) scheduleRecovery(in *intent, wait time.Duration) {
	in.recovery.stop()
	in.recovery = n.after(wait, func() { n.recoverTxn(in.id) })
}

func (n *Node) recoverIntentsOf(coordinator Addr) {
	for _, id := range sortedKeys(n.intents) {
		if id.coordinator() == coordinator.Replica {
			n.scheduleRecovery(n.intents[id], n.jitter(n.roundTimeout(n.current)/8))
		}
	}
}

// release drops a transaction's intent and register.
func (n *Node) release(id txnID) {
	if in := n.intents[id]; in != nil {
		delete(n.intents, id)
		in.recovery.stop()
		n.unlock(in)
		n.journal.delete(intentPrefix + string(id))
		n.locksChanged = true
	}
	if n.registers[id] != nil {
		delete(n.registers, id)
		n.journal.delete(registerPrefix + string(id))
	}
}

// dropForgotten releases the transactions that the floor has passed.
func (n *Node) dropForgotten() {
	for _, id := range append(sortedKeys(n.intents), sortedKeys(n.registers)...) {
		if n.forgotten(id) {
			n.release(id)
		}
	}
}

// oldestIntent returns the lowest epoch that has an intent, or lastEpoch+1 if none has.
func (n *Node) oldestIntent() uint32 {
	oldest := uint32(lastEpoch + 1)
	for id := range n.intents {
		oldest = min(oldest, id.epoch())
	}
	return oldest
}

func (n *Node) forgotten(id txnID) bool { return id.epoch() <= n.state.Floor }

// outcome returns the record of a transaction that is decided here, or nil.
func (n *Node) outcome(id txnID) *pb.Record {
	if n.intents[id] != nil || n.registers[id] != nil {
		return nil
	}
	raw, found := n.journal.get(recordPrefix + string(id))
	if !found {
		return nil
	}
	record := &pb.Record{}
	n.journal.decode(raw, record)
	return record
}

// settle records an outcome, in one write with merging the given objects. For
// a commit, those and the local copy must cover the record's writes.
func (n *Node) settle(id txnID, record *pb.Record, objects []*pb.Object) {
	if n.forgotten(id) || n.outcome(id) != nil {
		return
	}
	if in := n.intents[id]; in != nil && record.Committed {
		n.dropReservationsFor(in)
	}
	n.journal.atomically(func() {
		n.mergeAll(objects)
		n.release(id)
		n.journal.put(recordPrefix+string(id), record)
	})
	n.count(id, record)
}

func (n *Node) count(id txnID, record *pb.Record) {
	t := n.tallies[id.epoch()]
	if t == nil {
		t = &tally{}
		n.tallies[id.epoch()] = t
	}
	t.entries += int64(1 + len(record.Writes))
	if !record.Committed {
		return
	}
	hash := sha256.Sum256([]byte(id))
	t.commits, t.sum = t.commits+1, t.sum+binary.BigEndian.Uint64(hash[:])
	if len(record.Writes) != 1 || string(record.Writes[0].Key) != configKey {
		n.dirtyEpoch = max(n.dirtyEpoch, id.epoch())
	}
}

func commitRecord(writes []*pb.Object) *pb.Record {
	record := &pb.Record{Committed: true, Writes: make([]*pb.Stamp, len(writes))}
	for i, w := range writes {
		record.Writes[i] = stampOf(w)
		record.Writes[i].Replaces = w.Replaces
	}
	return record
}
