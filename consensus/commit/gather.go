package commit

import "time"

// gatherer holds a round back while more jobs are likely to join it, since a
// round costs much the same for one job as for many. A lone client never waits.
//
// On slow links a round is mostly waiting, so there rounds overlap.
type gatherer struct {
	hold  *timer
	began time.Time
	// expected is how many jobs end the hold early, or 0 while the last round is under way.
	expected      int
	lastBatchSize int // the jobs at the latest end of a round
}

const (
	// These bound each of the two waits: for the last round to end, and for its
	// clients to come back. A large batch takes longer at both.
	minGathering, maxGathering = 4 * time.Millisecond, 16 * time.Millisecond
	gatheringPerJob            = time.Millisecond
	// minBatchSize is the fewest jobs that are worth waiting for.
	minBatchSize = 4
	// slowLink is the distance from which rounds overlap.
	slowLink = minGathering
)

// Gathering reports whether jobs are being held back for others to join them.
func (n *Node) Gathering() bool { return n.batches.hold.active() || n.singleRounds.hold.active() }

// ready reports whether a round should begin with this many jobs.
func (g *gatherer) ready(jobs int) bool {
	return !g.hold.active() || g.expected > 0 && jobs >= g.expected
}

// beginRound holds new jobs back, and returns the timer that identifies the round to endRound.
func (g *gatherer) beginRound(n *Node) *timer {
	g.hold.stop()
	wait := g.limit()
	if distance := n.distance(); distance >= slowLink {
		wait = distance / maxProposals // spreads the rounds that may be under way over a round trip
	}
	g.hold, g.began, g.expected = n.after(wait, func() {}), n.now, 0
	return g.hold
}

// endRound takes the number of jobs that were in the round or are waiting. Busy
// clients ask again as soon as they are answered, so as many are expected, for
// no more than twice the time that the round took.
//
// On slow links that pays only if they are serial: they want the same keys, so one
// that misses the next round has to wait for its end.
func (g *gatherer) endRound(n *Node, round *timer, jobs int, serial bool) {
	g.lastBatchSize = jobs
	if round != g.hold {
		return
	}
	g.hold.stop()
	wait, worthIt := min(2*n.now.Sub(g.began), g.limit()), jobs >= minBatchSize
	if distance := n.distance(); distance >= slowLink {
		wait, worthIt = min(wait, distance/4), serial
	}
	if worthIt {
		g.hold, g.expected = n.after(wait, func() {}), jobs
	}
}

func (g *gatherer) limit() time.Duration {
	return min(max(time.Duration(g.lastBatchSize)*gatheringPerJob, minGathering), maxGathering)
}
