package commit

import "time"

// gatherer holds a round back while more jobs are likely to join it, since a
// round costs much the same for one job as for many. A lone client never waits.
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
	g.hold, g.began, g.expected = n.after(g.limit(), func() {}), n.now, 0
	return g.hold
}

// endRound takes the number of jobs that were in the round or are waiting. Busy
// clients ask again as soon as they are answered, so as many are expected, for
// no more than twice the time that the round took.
func (g *gatherer) endRound(n *Node, round *timer, jobs int) {
	g.lastBatchSize = jobs
	if round != g.hold {
		return
	}
	g.hold.stop()
	if jobs >= minBatchSize {
		g.hold, g.expected = n.after(min(2*n.now.Sub(g.began), g.limit()), func() {}), jobs
	}
}

func (g *gatherer) limit() time.Duration {
	return min(max(time.Duration(g.lastBatchSize)*gatheringPerJob, minGathering), maxGathering)
}
