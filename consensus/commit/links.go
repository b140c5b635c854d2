package commit

import (
	"cmp"
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// link is what is known of another member. It guides timing and choices, and
// only floor and gone, which are facts, decide anything.
type link struct {
	addr  Addr
	base  uint32 // the base that it last showed
	floor uint32
	// knows is the level that it last showed, and outdated says that this was below the group's.
	knows    uint32
	outdated bool
	// rtt is the usual round trip, and spread by how much one differs from that.
	rtt, spread time.Duration
	// fastest is the least round trip since it was last down.
	fastest time.Duration
	// ceiling bounds the round trips of the requests sent before ceilingSet.
	ceiling    time.Duration
	ceilingSet int64
	// echoed is when the latest request that it has answered was sent.
	echoed int64
	down   bool // not heard from since the start, or since its connection broke
	late   bool // not heard from since it kept somebody waiting
	gone   bool // its data no longer exists
	// inDoubt says that it may have lost votes that it gave.
	inDoubt bool
	// compared says that what it has seen of this replica agrees with the disk.
	compared bool
	// sendingIn is the epoch that it last asked to be left open, and askedAt when.
	sendingIn uint32
	askedAt   time.Time
}

const probeEvery = 250 * time.Millisecond

func (n *Node) resetLinks() {
	old := n.links
	n.links, n.linkOrder = map[Addr]*link{}, nil
	for _, m := range []*membership{n.current, n.previous} {
		if m == nil {
			continue
		}
		for _, addr := range m.addrs {
			if addr != n.opts.Self && n.links[addr] == nil {
				n.links[addr] = cmp.Or(old[addr], &link{addr: addr, down: true})
				n.linkOrder = append(n.linkOrder, n.links[addr])
			}
		}
	}
}

// Unreachable says that the connection to a peer broke, or that it seems dead.
// Any envelope from it overrides this.
func (n *Node) Unreachable(peer string) {
	for _, l := range n.linkOrder {
		if l.addr.Peer == peer {
			n.lose(l)
		}
	}
}

// Reachable says that a peer may have come back.
func (n *Node) Reachable(peer string) {
	isPeer := func(l *link) bool { return l.addr.Peer == peer }
	n.ping(isPeer)
	if slices.ContainsFunc(n.linkOrder, isPeer) {
		n.backfill.wanted[peer] = true
	}
}

// Probe looks for the members that are missing, for the sake of a job that was
// not submitted because they are.
func (n *Node) Probe() { n.probeWanted = true }

func (n *Node) lose(l *link) {
	if l.down {
		return
	}
	l.down, l.fastest = true, 0
	n.recoverIntentsOf(l.addr)
	for _, id := range sortedKeys(n.proposals) {
		if p := n.proposals[id]; p != nil && p.phase == voting {
			n.tally(p)
		}
	}
	for _, token := range sortedKeys(n.rounds) {
		n.widen(n.rounds[token])
	}
	n.failPullsFrom(l.addr)
}

// where returns the members of m that satisfy is. This replica counts if self is set.
func (n *Node) where(m *membership, self bool, is func(*link) bool) quorum.Set {
	var set quorum.Set
	for i, addr := range m.addrs {
		if l := n.links[addr]; addr == n.opts.Self && self || l != nil && is(l) {
			set = set.With(i)
		}
	}
	return set
}

// reachable returns the members of m that can be asked for a vote.
func (n *Node) reachable(m *membership) quorum.Set {
	return n.where(m, true, func(l *link) bool { return !l.down }) &^ n.abstaining(m)
}

func (n *Node) responsive(m *membership) quorum.Set {
	return n.where(m, true, func(l *link) bool { return !l.down && !l.late }) &^ n.abstaining(m)
}

func (n *Node) markLate(m *membership, set quorum.Set) {
	for i, addr := range m.addrs {
		if l := n.links[addr]; l != nil && set.Has(i) {
			l.late = true
		}
	}
}

func (n *Node) rtt(addr Addr) time.Duration {
	if l := n.links[addr]; l != nil {
		return l.rtt
	}
	return 0
}

// measure takes a round trip from a reply's echo. One pause must not lengthen
// the timeouts for long, so a sample is capped at a multiple of the estimate, and
// all the replies that one pause has held up share that ceiling.
func (n *Node) measure(from Addr, echo int64) {
	l, sample := n.links[from], time.Duration(n.clock()-echo)
	if l == nil || echo <= 0 || sample < 0 {
		return
	}
	l.echoed = max(l.echoed, echo)
	if echo >= l.ceilingSet {
		l.ceiling, l.ceilingSet = 4*l.rtt+2*n.opts.Tuning.MinRoundTimeout, n.clock()
	}
	sample = min(sample, l.ceiling)
	if l.rtt == 0 {
		l.rtt = sample
	}
	l.spread += ((sample - l.rtt).Abs() - l.spread) / 16
	l.rtt += (sample - l.rtt) / 4
	l.fastest = min(cmp.Or(l.fastest, sample), sample)
}

// timeToHear returns the round trip, by some measure, to the nearest members that suffice.
func (n *Node) timeToHear(among quorum.Set, suffice func(quorum.Set) bool, by func(*link) time.Duration) (best time.Duration, found bool) {
	var times [quorum.MaxMembers]time.Duration
	for i, addr := range n.current.addrs {
		if l := n.links[addr]; l != nil {
			times[i] = by(l)
		}
	}
	members := times[:len(n.current.addrs)]
	for _, limit := range members {
		var near quorum.Set
		for i, t := range members {
			if t <= limit {
				near = near.With(i)
			}
		}
		if (!found || limit < best) && suffice(near&among) {
			best, found = limit, true
		}
	}
	return best, found
}

func usualRTT(l *link) time.Duration { return l.rtt }

// distance returns the round trip to the nearest write quorum, without the time spent at disks and in queues.
func (n *Node) distance() time.Duration {
	d, _ := n.timeToHear(n.reachable(n.current), n.current.IsWrite, func(l *link) time.Duration { return l.fastest })
	return d
}

// clock is this boot's monotonic time, and never 0.
func (n *Node) clock() int64 { return int64(n.now.Sub(n.booted)) + 1 }

// nearest picks a quorum from among, and returns its round trip. Members that
// have questions to answer count as further away, and those that are about equally
// near are picked at random, which spreads the load.
func (n *Node) nearest(m *membership, among quorum.Set, isQuorum func(quorum.Set) bool) (quorum.Set, time.Duration, bool) {
	var order []int
	var cost [quorum.MaxMembers]time.Duration
	for i, addr := range m.addrs {
		if !among.Has(i) {
			continue
		}
		order = append(order, i)
		if rtt := n.rtt(addr); addr != n.opts.Self {
			cost[i] = rtt + rtt/4*time.Duration(n.unanswered(m, i)) + n.jitter(rtt/2+time.Millisecond)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(cost[a], cost[b]) })
	set, ok := quorum.Pick(isQuorum, order)
	var slowest time.Duration
	for i, addr := range m.addrs {
		if set.Has(i) {
			slowest = max(slowest, n.rtt(addr))
		}
	}
	return set, slowest, ok
}

// roundTimeout is how long a round with a write quorum of m may take.
func (n *Node) roundTimeout(m *membership) time.Duration {
	_, rtt, _ := n.nearest(m, n.reachable(m), m.IsWrite)
	return min(max(4*rtt, n.opts.Tuning.MinRoundTimeout), maxRoundTimeout)
}

func (n *Node) ping(which func(*link) bool) {
	for _, l := range n.linkOrder {
		if !l.gone && which(l) {
			n.ask(l.addr, &pb.Message{Body: &pb.Message_Ping{Ping: &pb.Ping{}}})
		}
	}
}

// stepLinks probes members only while there is a reason: an idle group is silent.
func (n *Node) stepLinks() {
	if n.probe.active() {
		return
	}
	busy := n.probeWanted || n.jobs.Len() > 0 || len(n.proposals) > 0 || len(n.intents) > 0
	n.probeWanted = false
	unsettled := !n.settled()
	wanted := func(l *link) bool {
		relevant := n.current.index(l.addr) >= 0 || n.state.Floor < n.current.base-1
		return !l.gone && relevant && (unsettled || busy && (l.down || l.late || l.inDoubt))
	}
	if slices.ContainsFunc(n.linkOrder, wanted) {
		n.ping(wanted)
		n.probe = n.after(probeEvery, func() {})
	}
}

// settled reports whether a write quorum of the current members is known to
// hold everything from before their time.
func (n *Node) settled() bool {
	need := n.current.base - 1
	return n.current.IsWrite(n.where(n.current, n.syncedFloor >= need, func(l *link) bool { return l.floor >= need }))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K {
	keys := make([]K, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}
