package commit

import (
	"slices"
	"time"

	"example.com/kith/consensus/quorum"
)

// A coordinator vouches for a transaction by syncing its own yes before it asks
// for others, so that any other yes proves its own to a recovery. It then needs
// no votes but those that are enough, and no acceptance but its own.

// maxVouchingMembers bounds the sets that newVouching goes through.
const maxVouchingMembers = 12

// vouching says which votes are enough for one coordinator of one membership.
type vouching struct {
	system quorum.System
	self   int
	// without are the minimal write quorums that leave out the coordinator.
	without []quorum.Set
}

func newVouching(system quorum.System, members, self int) *vouching {
	v := &vouching{system: system, self: self}
	if self < 0 || members > maxVouchingMembers {
		return v
	}
	// A set comes after all of its subsets.
	for set := range quorum.All(members) {
		holdsOne := slices.ContainsFunc(v.without, func(q quorum.Set) bool { return q&set == q })
		if !set.Has(self) && !holdsOne && system.IsWrite(set) {
			v.without = append(v.without, set)
		}
	}
	return v
}

// enough reports whether every recovery that misses the coordinator would commit on these votes.
//
// None are enough for a coordinator that is in every write quorum. It takes part
// in recoveries even when its disk has gone back, and so may deny its acceptance.
func (v *vouching) enough(yes quorum.Set) bool {
	return len(v.without) > 0 && yes.Has(v.self) && every(v.without, func(q quorum.Set) bool {
		return v.system.IsWrite((q & yes).With(v.self))
	})
}

func (n *Node) vouchingIn(m *membership) *vouching {
	if m.vouching == nil {
		m.vouching = newVouching(m.System, len(m.addrs), m.index(n.opts.Self))
	}
	return m.vouching
}

// hasEnough reports whether the coordinator's own acceptance would commit a transaction.
func (n *Node) hasEnough(p *proposal) bool {
	return p.batch != nil && p.batch.prepare.Vouched && n.vouchingIn(p.members).enough(p.yes)
}

// shouldVouch reports whether that is allowed, and likely to be faster.
func (n *Node) shouldVouch(b *batch) bool {
	if n.level() < Level1 || n.doubt != nil {
		return false
	}
	m := n.current
	among := n.responsive(m)
	toEnough, possible := n.timeToHear(among, n.vouchingIn(m).enough, usualRTT)
	if !possible {
		return false
	}
	// Round trips do not tell when such a request reaches the last member.
	if b.bytes >= bulkyBytes {
		return true
	}
	toQuorum, _ := n.timeToHear(among, m.IsWrite, usualRTT)
	plain, vouched := 2*toQuorum, min(toEnough+n.syncs.usual, 2*toQuorum)
	if among == m.all() {
		toAll := n.timeToHearAll(m)
		vouched = min(vouched, toAll)
		// The last vote gets one more round time, and then Paxos takes a third.
		plain = min(toAll, 3*toQuorum)
	}
	return plain-(n.syncs.usual+vouched) > n.opts.Tuning.MinVouchGain
}

// timeToHearAll allows for the spread of each link, since one lost packet holds up the round.
func (n *Node) timeToHearAll(m *membership) (slowest time.Duration) {
	for _, addr := range m.addrs {
		if l := n.links[addr]; l != nil {
			slowest = max(slowest, l.rtt+l.spread)
		}
	}
	return slowest
}

// syncTimer measures how long the disk takes.
type syncTimer struct {
	began time.Time
	usual time.Duration
}

// end caps a sample, so that one stall does not change the estimate for long.
func (s *syncTimer) end(now time.Time) {
	sample := min(now.Sub(s.began), 4*s.usual+time.Millisecond)
	s.usual += (sample - s.usual) / 4
}
