package commit

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Space is how much room a replica's disk has.
type Space int

// The levels of Space.
const (
	Roomy Space = iota
	Low         // only jobs that free space may write
	Full        // writes are not being stored; the replica only answers reads
)

// SetSpace tells the replica how much room its disk has.
func (n *Node) SetSpace(space Space) { n.space = space }

func (n *Node) hasRoomFor(frees bool) bool { return n.space == Roomy || n.space == Low && frees }

// voter is a member's side of deciding transactions.
type voter struct {
	// parked are the requests for a vote that wait for a lock.
	parked []parkedPrepare
}

type parkedPrepare struct {
	request
	prepare *pb.Prepare
	until   time.Time
}

const maxParked = 256

// answerIfKnown replies for a transaction that is decided or forgotten here.
func (n *Node) answerIfKnown(req request, id txnID) bool {
	if n.forgotten(id) {
		n.reply(req, &pb.Message{Body: &pb.Message_Forgotten{Forgotten: &pb.Forgotten{Txn: []byte(id)}}})
		return true
	}
	record := n.outcome(id)
	if record != nil {
		n.reply(req, outcomeMessage(&pb.Outcome{Txn: []byte(id), Committed: record.Committed}))
	}
	return record != nil
}

func (n *Node) onPrepare(req request, p *pb.Prepare) {
	timeout := time.Duration(p.TimeoutMillis) * time.Millisecond
	if p.Reserve && n.serving() {
		// It need only last until the next attempt arrives. The timeout grows with each
		// loss, and a cancelled job would leave that much for others to lose against.
		n.reserve(txnID(p.Txn).coordinator(), p, min(timeout, 4*n.roundTimeout(n.current)+transferTime(valueBytes(p.Writes))))
		// A member that only votes measures no round trips. With stale, long ones, each
		// job would time out against its predecessor's reservation, and leave its own.
		if _, queued := n.reservedAgainst(p); queued {
			n.ping(func(l *link) bool { return !l.down })
		}
	}
	n.vote(parkedPrepare{req, p, n.now.Add(timeout)})
}

func (n *Node) vote(ask parkedPrepare) {
	p, id := ask.prepare, txnID(ask.prepare.Txn)
	if n.answerIfKnown(ask.request, id) {
		return
	}
	vote := &pb.Vote{Txn: p.Txn, Verdict: pb.Verdict_VERDICT_YES}
	message := &pb.Message{Body: &pb.Message_Vote{Vote: vote}}
	if !n.decides(id.epoch()) { // not even an intent from before makes a yes
		vote.Verdict = pb.Verdict_VERDICT_NOT_SERVING
		n.reply(ask.request, message)
		return
	}
	if n.intents[id] == nil {
		wait := n.judge(id, p, vote)
		if vote.Verdict == pb.Verdict_VERDICT_LOCKED && ask.from != n.opts.Self {
			n.giveWayTo(p)
		}
		if wait && len(n.parked) < maxParked && n.now.Before(ask.until) {
			n.parked = append(n.parked, ask)
			return
		}
		if vote.Verdict != pb.Verdict_VERDICT_YES {
			n.reply(ask.request, message)
			return
		}
		n.holdIntent(id, p)
		n.journal.put(intentPrefix+string(id), p)
	}
	n.replyWhenSynced(ask.request, message)
}

// judge turns the vote into a no if there is a reason, and reports whether the
// transaction should rather wait for a lock.
func (n *Node) judge(id txnID, p *pb.Prepare, vote *pb.Vote) (wait bool) {
	if !n.serves(id.epoch(), p.Base) || n.registers[id] != nil {
		vote.Verdict = pb.Verdict_VERDICT_NOT_SERVING
		return false
	}
	if !n.hasRoomFor(p.Frees) {
		vote.Verdict = pb.Verdict_VERDICT_DISK_FULL
		return false
	}
	vote.Newer, _ = n.newerThan(p.Reads, p.Spans, false)
	if len(vote.Newer) > 0 {
		vote.Verdict = pb.Verdict_VERDICT_STALE
		return false
	}
	if c, found := n.conflictWith(p); found {
		vote.Verdict, vote.Locked = pb.Verdict_VERDICT_LOCKED, c.key
		// Wait-die: only the older waits, so waits form no cycle.
		return c.overtaken || p.Started < c.holder.Started || p.Started == c.holder.Started && id < c.holder.id
	}
	if key, reserved := n.reservedAgainst(p); reserved || n.paused() {
		vote.Verdict, vote.Locked = pb.Verdict_VERDICT_LOCKED, key
	}
	return false
}

func (n *Node) reconsiderParked() {
	if !n.locksChanged {
		return
	}
	parked := n.parked
	n.parked, n.locksChanged = nil, false
	slices.SortStableFunc(parked, func(a, b parkedPrepare) int { return cmp.Compare(a.prepare.Started, b.prepare.Started) })
	for _, ask := range parked {
		n.vote(ask)
	}
}

func (n *Node) onRecover(req request, m *pb.Recover) {
	id := txnID(m.Txn)
	if n.answerIfKnown(req, id) || n.space == Full || !n.decides(id.epoch()) {
		return
	}
	register := n.registers[id]
	if bytes.Compare(m.Ballot, register.GetPromised()) > 0 {
		register = &pb.Register{Promised: m.Ballot, Accepted: register.GetAccepted(), Value: register.GetValue()}
		n.setRegister(id, register)
	}
	in := n.intents[id]
	promise := &pb.Promise{Txn: m.Txn, Ballot: m.Ballot, Register: register, VotedYes: in != nil || n.mayHaveVoted(id), Vouched: in != nil && in.Vouched}
	n.replyWhenSynced(req, &pb.Message{Body: &pb.Message_Promise{Promise: promise}})
}

func (n *Node) onAccept(req request, m *pb.Accept) {
	id := txnID(m.Txn)
	if n.answerIfKnown(req, id) || n.space == Full || !n.decides(id.epoch()) {
		return
	}
	if bytes.Compare(m.Ballot, n.registers[id].GetPromised()) >= 0 {
		n.setRegister(id, &pb.Register{Promised: m.Ballot, Accepted: m.Ballot, Value: m.Value})
	}
	accepted := &pb.Accepted{Txn: m.Txn, Ballot: m.Ballot, Promised: n.registers[id].Promised}
	n.replyWhenSynced(req, &pb.Message{Body: &pb.Message_Accepted{Accepted: accepted}})
}

func (n *Node) setRegister(id txnID, register *pb.Register) {
	n.registers[id] = register
	n.journal.put(registerPrefix+string(id), register)
	// Somebody is at work on it: starting another recovery now would only duel.
	if in := n.intents[id]; in != nil {
		wait := n.roundTimeout(n.current)
		if in.recovery.active() && in.recovery.at.Before(n.now.Add(wait)) {
			n.scheduleRecovery(in, wait+n.jitter(wait))
		}
	}
}

func (n *Node) onOutcome(m *pb.Outcome) {
	id := txnID(m.Txn)
	if p := n.proposals[id]; p != nil {
		n.decide(p, m.Committed, Recovered, m)
		return
	}
	n.apply(id, m)
}

// apply acts on an outcome. A commit is recorded only together with its
// writes, since catching up skips the transactions that have a record.
func (n *Node) apply(id txnID, m *pb.Outcome) {
	in := n.intents[id]
	switch {
	case in == nil && n.space == Full:
	case !m.Committed:
		n.settle(id, &pb.Record{}, nil)
	case in != nil:
		n.settle(id, commitRecord(in.Writes), in.Writes)
	case m.WithWrites:
		n.settle(id, commitRecord(m.Writes), m.Writes)
	default:
		if i := slices.IndexFunc(n.parked, func(ask parkedPrepare) bool { return txnID(ask.prepare.Txn) == id }); i >= 0 {
			writes := n.parked[i].prepare.Writes
			n.settle(id, commitRecord(writes), writes)
		}
	}
	n.wakeAwaiting(id)
}

func outcomeMessage(o *pb.Outcome) *pb.Message {
	return &pb.Message{Body: &pb.Message_Outcome{Outcome: o}}
}
