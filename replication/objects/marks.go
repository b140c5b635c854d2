package objects

import (
	"encoding/hex"
	"slices"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/replication/objects/objectpb"
)

// The replicas' side of transactions across groups. crossgroup.go drives it.

func done() *pb.Result { return &pb.Result{Reply: &pb.Reply{}} }

// doneHere also says which incarnation of the group has done it.
func (c *cells) doneHere() *pb.Result {
	return &pb.Result{Reply: &pb.Reply{}, Incarnation: c.view.Incarnation()}
}

func (c *cells) begin(m *pb.Begin) *pb.Result {
	c.view.Put(recordPrefix+string(m.GetAttempt()), encode(&pb.Record{Groups: m.GetGroups()}))
	return c.doneHere()
}

// hold marks every object that the part read or changes. Its reply has, for
// each change, the version that the object will get.
func (c *cells) hold(m *pb.Hold) *pb.Result {
	if m.GetAttempt() == nil || !c.holds(m.GetPart().GetExpects()) {
		return &pb.Result{Conflict: true}
	}
	result, index := c.doneHere(), &pb.MarkIndex{Attempt: m.Attempt}
	marked := map[string]bool{}
	mark := func(key []byte, change *pb.Change) (version uint64) {
		if marked[string(key)] {
			return 0
		}
		cell := c.cell(string(key))
		if !c.clear(cell, true) || c.err != nil {
			return 0
		}
		marked[string(key)], index.Keys = true, append(index.Keys, key)
		if change != nil { // resolve must not fail, as it might for deleting too many pages
			c.unpage(string(key), cell)
		}
		cell.Missing, cell.Mark = cell.Version == 0, &pb.Mark{Attempt: m.Attempt, Change: c.withWriter(change)}
		return c.view.Put(string(key), encodeCell(cell))
	}
	for _, change := range m.GetPart().GetChanges() {
		result.Reply.Results = append(result.Reply.Results, &kithv1.StepResult{Version: mark(change.GetKey(), change)})
	}
	for _, expect := range m.GetPart().GetExpects() {
		mark(expect.GetKey(), nil)
	}
	c.view.Put(markPrefix+string(m.Attempt.Id), encode(index))
	return result
}

// commitRecord turns a pending record into a committed one, if it still exists.
func (c *cells) commitRecord(m *pb.Commit) bool {
	key, record := recordPrefix+string(m.Attempt), &pb.Record{}
	if _, found := c.load(key, record); !found || record.Committed {
		return false
	}
	record.Committed, record.HeldIn = true, m.HeldIn
	c.view.Put(key, encode(record))
	return true
}

func (c *cells) decide(m *pb.Decide) *pb.Result {
	key, record, result := recordPrefix+string(m.GetAttempt()), &pb.Record{}, c.doneHere()
	switch _, found := c.load(key, record); {
	case record.Committed, !found && c.cell(committedKey(m.GetAttempt())).Version != 0:
		result.State = pb.AttemptState_ATTEMPT_STATE_COMMITTED
	case found && !m.GetAbort():
		result.State = pb.AttemptState_ATTEMPT_STATE_PENDING
	default:
		c.view.Delete(key)
		result.State = pb.AttemptState_ATTEMPT_STATE_ABORTED
	}
	return result
}

// unfinished returns the attempt that wrote a receipt, if its record still exists.
func (c *cells) unfinished(receipt *pb.Receipt) *pb.Begin {
	if len(receipt.Attempt) == 0 {
		return nil
	}
	record := &pb.Record{}
	if _, found := c.load(recordPrefix+string(receipt.Attempt), record); !found {
		return nil
	}
	return &pb.Begin{Attempt: receipt.Attempt, Groups: record.Groups}
}

// resolve touches only marks that are still this attempt's: a slow resolver
// must not take away the next transaction's.
func (c *cells) resolve(m *pb.Resolve, now time.Time) *pb.Result {
	indexKey, index := markPrefix+string(m.GetAttempt()), &pb.MarkIndex{}
	// A requester that saw the commit before the primary group lost it must not report success.
	orphanKey := OrphanPrefix + hex.EncodeToString(m.GetAttempt())
	switch _, marked := c.load(indexKey, index); {
	case marked && m.GetOrphaned():
		c.change(&pb.Change{Key: []byte(orphanKey), Expires: ExpiresAfter(now, ReceiptLife)})
	case !marked && m.GetCommitted() && c.cell(orphanKey).Version != 0:
		return &pb.Result{Conflict: true}
	}
	for _, key := range index.Keys {
		cell := &pb.Cell{}
		markVersion, _ := c.load(string(key), cell)
		mark := cell.Mark
		cell.Mark = nil
		switch {
		case !slices.Equal(mark.GetAttempt().GetId(), m.Attempt):
		case m.Committed && mark.Change != nil:
			c.install(cell, mark.Change, markVersion)
		case cell.Missing:
			c.view.Delete(string(key))
		default:
			c.view.Put(string(key), encodeCell(cell))
		}
	}
	c.view.Delete(indexKey)
	return c.doneHere()
}

func committedKey(attempt []byte) string { return CommittedPrefix + hex.EncodeToString(attempt) }

// forget remembers the commit for a day if a group has answered from another incarnation
// than the one with the marks. That one may be running too, and prevail.
func (c *cells) forget(m *pb.Forget, now time.Time) *pb.Result {
	key, record := recordPrefix+string(m.GetAttempt()), &pb.Record{}
	c.load(key, record)
	for group, held := range record.HeldIn {
		if resolved := m.ResolvedIn[group]; held != 0 && resolved != 0 && resolved != held {
			c.change(&pb.Change{Key: []byte(committedKey(m.Attempt)), Expires: ExpiresAfter(now, ReceiptLife)})
			break
		}
	}
	c.view.Delete(key)
	return done()
}
