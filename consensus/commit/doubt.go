package commit

import (
	"cmp"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// doubt is the state of a replica that may have lost votes and promises, because
// its disk is an older copy. What the disk does hold is true, so the replica may
// coordinate, and be copied from; but it counts in no quorum.
//
// It asks another member of every write quorum for the epoch, which bounds those that
// it can have voted in. It then starts epochs until its floor has passed that one,
// and so has all that those votes committed, and will be asked about them no more.
type doubt struct {
	// through is the floor that ends the doubt, or 0 while that is unknown.
	through uint32

	// The request to the other members whose answers set through.
	asked    *membership
	token    uint64
	answered quorum.Set
	timer    *timer
}

// Copied returns the writes for a replica whose files are a copy, and so may
// be out of date.
func Copied(disk Disk) ([]Write, error) {
	return changeState(disk, func(s *pb.State) { s.Doubt = max(s.Doubt, pb.Doubt_DOUBT_COPIED) })
}

// Adopted returns the writes for a replica whose files an operator says are the
// latest. That does not overrule a member that has seen later ones.
func Adopted(disk Disk) ([]Write, error) {
	return changeState(disk, func(s *pb.State) {
		if s.Doubt == pb.Doubt_DOUBT_COPIED {
			s.Doubt = pb.Doubt_DOUBT_UNSPECIFIED
		}
	})
}

func changeState(disk Disk, change func(*pb.State)) ([]Write, error) {
	j, state := newJournal(disk), &pb.State{}
	raw, _ := j.get(stateKey)
	j.decode(raw, state)
	change(state)
	return []Write{{Key: stateKey, Value: encode(state)}}, j.err
}

// abstaining returns the members of m that doubt keeps out of its quorums.
//
// Where every write quorum holds both a member in doubt and a sound one, nothing
// could be decided without the first, and the second alone keeps decisions safe.
// So there it takes part, though it answers no reads.
func (n *Node) abstaining(m *membership) quorum.Set {
	doubted := n.where(m, n.doubt != nil, func(l *link) bool { return l.inDoubt })
	if doubted == 0 {
		return 0
	}
	var vetoes quorum.Set
	for i := range m.addrs {
		if !m.IsWrite(m.all() &^ quorum.Set(0).With(i)) {
			vetoes = vetoes.With(i)
		}
	}
	if heard := n.where(m, true, func(l *link) bool { return !l.down }); vetoes&heard&^doubted != 0 {
		return doubted &^ vetoes
	}
	return doubted
}

// decides reports whether this replica may vote, promise, accept and close in an epoch.
func (n *Node) decides(epoch uint32) bool {
	if n.doubt == nil {
		return true
	}
	m := n.membershipOf(epoch)
	self := m.index(n.opts.Self)
	return self >= 0 && !n.abstaining(m).Has(self) && (n.doubt.through > 0 || epoch < n.current.base)
}

// mayHaveVoted reports whether a yes may be among what the disk has lost.
func (n *Node) mayHaveVoted(id txnID) bool {
	return n.doubt != nil && id.epoch() <= cmp.Or(n.doubt.through, n.current.base-1)
}

// doubtNeedsEpoch reports whether the floor cannot end the doubt before another epoch starts.
func (n *Node) doubtNeedsEpoch() bool {
	d := n.doubt
	return d != nil && d.through >= n.current.base && d.through+sweepLag > n.epoch()
}

func (n *Node) stepDoubt() {
	switch d, self := n.doubt, n.current.index(n.opts.Self); {
	case d == nil || n.superseded:
	case d.through > 0 && n.state.Floor >= d.through:
		n.positions.forgive(n.opts.Boot)
		n.endDoubt()
	case n.serving() && n.current.IsWrite(quorum.Set(0).With(self)): // nobody else need know more
		n.endDoubt()
	case d.through == 0 && d.asked != n.current:
		d.asked, d.token, d.answered = n.current, n.nextToken(), 0
		n.inquire(d, 0)
	}
}

func (n *Node) endDoubt() {
	n.doubt.timer.stop()
	n.doubt, n.state.Doubt = nil, pb.Doubt_DOUBT_UNSPECIFIED
	n.saveState()
	n.journal.afterSync(func() { n.ping(func(*link) bool { return true }) })
}

func (n *Node) inquire(d *doubt, tries int) {
	others := n.where(d.asked, false, func(*link) bool { return true })
	check := &pb.Check{Token: d.token, Epoch: n.epoch(), Base: d.asked.base}
	n.askAll(d.asked, others&^d.answered, &pb.Message{Body: &pb.Message_Check{Check: check}})
	d.timer.stop()
	d.timer = n.after(backoff(n.roundTimeout(n.current), tries, maxRecoveryWait), func() { n.inquire(d, tries+1) })
}

func (n *Node) onInquiryAnswer(from Addr, m *pb.Checked) {
	d := n.doubt
	if d == nil || d.through > 0 || m.GetToken() != d.token || d.asked != n.current {
		return
	}
	if m.GetRefused() { // it is catching up, and the group may be waiting for this replica next
		d.timer.stop()
		d.timer = n.after(probeEvery, func() { n.inquire(d, 0) })
		return
	}
	d.answered = d.answered.With(d.asked.index(from))
	// Those who answered must meet every write quorum. Waiting for a read quorum would
	// ensure that too, but there may be none without this replica.
	if d.asked.IsWrite(d.asked.all() &^ d.answered) {
		return
	}
	d.through = d.asked.base - 1
	if n.isMember() {
		// The next epoch may have begun, with those who answered holding only an intent.
		d.through = n.epoch() + 1
	}
	n.epochTimer.stop()
	d.timer.stop()
}
