package commit

import "time"

// gatherer holds a round back while more jobs are likely to join it, since a
// round costs much the same for one job as for many. A lone client never waits.
type gatherer struct {
	hold  *timer
	began time.Time
	// expected is how many jobs end the hold early, or 0 while the last round is under way.
	expected int
}

const (
	// maxGathering bounds each of the two waits: for the last round to end, and
	// for its clients to come back.
	maxGathering = 4 * time.Millisecond
	// minCrowd is the fewest jobs that are worth waiting for.
	minCrowd = 4
)

// ready reports whether a round should begin with this many jobs.
func (g *gatherer) ready(jobs int) bool {
	return !g.hold.active() || g.expected > 0 && jobs >= g.expected
}

// beginRound returns what to give to endRound.
func (g *gatherer) beginRound(n *Node) *timer {
	g.hold.stop()
	g.hold, g.began, g.expected = n.after(maxGathering, func() {}), n.now, 0
	return g.hold
}

// endRound takes the number of jobs that were in the round or are waiting. Busy
// clients ask again as soon as they are answered, so as many are expected, for
// no longer than the round took.
func (g *gatherer) endRound(n *Node, round *timer, jobs int) {
	if round != g.hold {
		return
	}
	if g.hold.stop(); jobs >= minCrowd {
		g.hold, g.expected = n.after(min(n.now.Sub(g.began), maxGathering), func() {}), jobs
	}
}
