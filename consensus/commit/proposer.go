package commit

import (
	"bytes"
	"encoding/binary"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// proposer drives transactions to a decision: as their coordinator, or by
// recovery.
type proposer struct {
	proposals map[txnID]*proposal
	withheld  map[txnID]*withheld
	lastRound uint64 // the highest round of any ballot seen
}

type phase int

const (
	voting    phase = iota // the coordinator collects votes
	promising              // a recovery collects promises
	accepting              // a value is proposed
	resting                // a recovery waits for its next try
)

type proposal struct {
	id      txnID
	members *membership
	phase   phase
	timer   *timer
	tries   int

	// Only the coordinator has these.
	batch          *batch
	asked, yes, no quorum.Set
	graced         bool

	ballot   []byte
	value    pb.Decision
	answered quorum.Set
	// What the promises showed: the highest acceptance, and who has voted yes.
	highest *pb.Register
	voted   quorum.Set
}

// proposedCommit reports whether the coordinator's own proposal, of a commit, is under way.
func (p *proposal) proposedCommit() bool {
	return p.phase == accepting && p.ballot == nil && p.value == pb.Decision_DECISION_COMMIT
}

const (
	maxRecoveryWait = 2 * time.Second
	// A recovery that only a reader needs ends after this many tries.
	readerRecoveryTries = 4
)

func (n *Node) coordinate(b *batch) {
	p := &proposal{id: txnID(b.prepare.Txn), members: n.current, batch: b}
	n.proposals[p.id] = p
	b.prepare.Vouched = n.shouldVouch(b)
	// Voting at once takes the locks before the next batch looks at them.
	n.onPrepare(request{from: n.opts.Self}, b.prepare)
	if n.intents[p.id] == nil {
		b.prepare.Vouched = false
	}
	if b.prepare.Vouched {
		// A slow disk is no reason to abort, since nobody else waits yet.
		n.journal.afterSync(func() { n.askForVotes(p) })
	} else {
		n.askForVotes(p)
	}
}

func (n *Node) askForVotes(p *proposal) {
	if n.proposals[p.id] != p || p.phase != voting {
		return
	}
	p.asked = n.where(p.members, false, func(l *link) bool { return !l.down })
	n.askAll(p.members, p.asked, &pb.Message{Body: &pb.Message_Prepare{Prepare: p.batch.prepare}})
	if p.batch.bytes >= bulkyBytes {
		n.travelling = append(n.travelling, p.id)
	}
	moved := func() time.Time { return n.lastMovedAmong(p.members, p.asked&^p.yes&^p.no, isLarge(p.batch.prepare)) }
	n.afterTransfers(&p.timer, p.batch.timeout, moved, func() {
		n.markLate(p.members, p.members.all()&^p.yes&^p.no)
		n.propose(p, pb.Decision_DECISION_ABORT)
	})
}

func (n *Node) retime(p *proposal, wait time.Duration, fn func()) {
	p.timer.stop()
	p.timer = n.after(wait, fn)
}

func (n *Node) onVote(from Addr, v *pb.Vote) {
	n.mergeAll(v.Newer)
	p := n.proposals[txnID(v.Txn)]
	if p == nil || p.batch == nil {
		n.onLateVote(from, v)
		return
	}
	voter := p.members.index(from)
	if v.Verdict == pb.Verdict_VERDICT_YES {
		p.yes = p.yes.With(voter)
	} else {
		p.no = p.no.With(voter)
		p.batch.noteRefusal(voter, v)
	}
	n.tally(p)
}

func (n *Node) tally(p *proposal) {
	m := p.members
	silent := m.all() &^ p.yes &^ p.no
	switch {
	case p.yes == m.all() && (p.phase == voting || p.proposedCommit()):
		n.decide(p, true, Unanimous, nil)
	case p.proposedCommit() && p.answered.Has(m.index(n.opts.Self)) && n.hasEnough(p):
		n.decide(p, true, Vouched, nil)
	case p.phase != voting:
	case !m.IsWrite(p.yes):
		if !m.IsWrite(p.yes | silent&n.reachable(m)) {
			n.propose(p, pb.Decision_DECISION_ABORT)
		} else if p.no != 0 && !m.IsWrite(p.yes|silent&n.responsive(m)) {
			n.shortenVoting(p, pb.Decision_DECISION_ABORT)
		}
	case p.batch.prepare.Vouched || p.yes|silent&n.responsive(m) != m.all():
		n.propose(p, pb.Decision_DECISION_COMMIT)
	default:
		n.shortenVoting(p, pb.Decision_DECISION_COMMIT)
	}
}

// shortenVoting gives the silent members one more round time, and then
// proposes the value.
func (n *Node) shortenVoting(p *proposal, value pb.Decision) {
	if p.graced && p.value == value {
		return
	}
	p.graced, p.value = true, value
	took := n.now.Sub(p.batch.began)
	wait := max(took, time.Millisecond)
	if value == pb.Decision_DECISION_ABORT {
		wait = backoff(wait, p.batch.attempt, p.batch.timeout)
	} else if overdue := 2*n.timeToHearAll(p.members) + transferTime(p.batch.bytes); took > overdue {
		wait = time.Millisecond // the votes have waited for locks, and the last may wait as long again
	}
	n.retime(p, wait, func() {
		n.markLate(p.members, p.members.all()&^p.yes&^p.no)
		n.propose(p, value)
	})
}

// propose asks the members to accept a value under the proposal's ballot.
func (n *Node) propose(p *proposal, value pb.Decision) {
	p.phase, p.value, p.answered = accepting, value, 0
	accept := &pb.Accept{Txn: []byte(p.id), Ballot: p.ballot, Value: value}
	acceptors := n.reachable(p.members)
	if p.proposedCommit() && n.hasEnough(p) {
		acceptors = quorum.Set(0).With(p.members.index(n.opts.Self))
	}
	if p.batch != nil && p.batch.proposed.IsZero() {
		p.batch.proposed = n.now
	}
	n.askAll(p.members, acceptors, &pb.Message{Body: &pb.Message_Accept{Accept: accept}})
	n.retryLater(p)
}

func (n *Node) onAccepted(from Addr, m *pb.Accepted) {
	p := n.proposals[txnID(m.Txn)]
	if p == nil || p.phase != accepting || !bytes.Equal(m.Ballot, p.ballot) {
		return
	}
	if !bytes.Equal(m.Promised, p.ballot) {
		n.noteBallot(m.Promised)
		return
	}
	p.answered = p.answered.With(p.members.index(from))
	switch committed := p.value == pb.Decision_DECISION_COMMIT; {
	case p.members.IsWrite(p.answered) && p.ballot == nil:
		n.decide(p, committed, Paxos, nil)
	case p.members.IsWrite(p.answered):
		n.decide(p, committed, Recovered, nil)
	case p.proposedCommit():
		n.tally(p)
	}
}

func (n *Node) noteBallot(ballot []byte) {
	if len(ballot) == ballotBytes {
		n.lastRound = max(n.lastRound, binary.BigEndian.Uint64(ballot))
	}
}

func (n *Node) retryLater(p *proposal) {
	wait := backoff(n.roundTimeout(p.members), p.tries, maxRecoveryWait)
	n.retime(p, wait+n.jitter(wait), func() { n.solicit(p) })
}

// recoverTxn finds a transaction's outcome, deciding it if need be. If nobody
// remembers its members, catching up will pass it.
func (n *Node) recoverTxn(id txnID) {
	if members := n.membershipOf(id.epoch()); members != nil && n.proposals[id] == nil && !n.forgotten(id) {
		n.proposals[id] = &proposal{id: id, members: members}
		n.solicit(n.proposals[id])
	}
}

// solicit starts a round of recovery under a new ballot.
func (n *Node) solicit(p *proposal) {
	p.phase = resting
	if p.batch == nil && n.intents[p.id] == nil && (p.tries >= readerRecoveryTries || n.awaited[p.id] == nil) {
		n.retire(p)
		return
	}
	if !p.members.IsWrite(n.reachable(p.members)) {
		// Any member that knows the outcome can still tell it.
		n.retime(p, probeEvery, func() { n.solicit(p) })
		p.tries++
		if p.tries%8 != 1 {
			return
		}
	} else {
		n.retryLater(p)
		p.tries++
	}
	if p.ballot == nil {
		n.stats.Recoveries++
	}
	n.noteBallot(n.registers[p.id].GetPromised())
	n.lastRound++
	p.phase, p.ballot = promising, uint64s(n.lastRound, n.opts.Self.Replica, n.opts.Boot)
	p.answered, p.highest, p.voted = 0, nil, 0
	recovery := &pb.Recover{Txn: []byte(p.id), Ballot: p.ballot}
	n.askAll(p.members, p.members.all(), &pb.Message{Body: &pb.Message_Recover{Recover: recovery}})
}

func (n *Node) onPromise(from Addr, m *pb.Promise) {
	p := n.proposals[txnID(m.Txn)]
	if p == nil || p.phase != promising || !bytes.Equal(m.Ballot, p.ballot) {
		return
	}
	if !bytes.Equal(m.Register.GetPromised(), p.ballot) {
		n.noteBallot(m.Register.GetPromised())
		return
	}
	if m.VotedYes {
		p.voted = p.voted.With(p.members.index(from))
	}
	if m.Vouched {
		p.voted = p.voted.With(p.members.coordinatorOf(p.id))
	}
	if r := m.Register; r.Value != pb.Decision_DECISION_UNSPECIFIED && (p.highest == nil || bytes.Compare(r.Accepted, p.highest.Accepted) > 0) {
		p.highest = r
	}
	p.answered = p.answered.With(p.members.index(from))
	switch {
	case !p.members.IsWrite(p.answered):
	case p.highest != nil:
		n.propose(p, p.highest.Value)
	case p.members.IsWrite(p.voted):
		n.propose(p, pb.Decision_DECISION_COMMIT)
	default:
		n.propose(p, pb.Decision_DECISION_ABORT)
	}
}

// onForgotten takes no decision: the envelope's floor starts a catch-up, which
// brings the transaction's effects if it has any.
func (n *Node) onForgotten(from Addr, m *pb.Forgotten) {
	id := txnID(m.Txn)
	if p := n.proposals[id]; p != nil && p.phase == voting {
		p.no = p.no.With(p.members.index(from))
		n.tally(p)
	}
	n.wakeAwaiting(id)
}

func (n *Node) retire(p *proposal) {
	p.timer.stop()
	delete(n.proposals, p.id)
}

// retireForgotten ends the proposals that the floor has passed. A commit would
// have come with the catch-up's lists, so without one it is an abort, unless
// those lists have gaps.
func (n *Node) retireForgotten() {
	for _, id := range sortedKeys(n.proposals) {
		p := n.proposals[id]
		if !n.forgotten(id) {
			continue
		}
		n.retire(p)
		switch {
		case p.batch == nil:
		case id.epoch() > n.state.Listed:
			n.conclude(p.batch, p.members, false)
		default:
			n.concludeUnknown(p.batch)
		}
	}
}
