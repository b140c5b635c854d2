package advisor

// bestMonitored caps a monitored reliability. A peer that has not failed lately
// scores 1, but advice that took it at its word would rest everything on it.
const bestMonitored = 0.999

// Monitored returns the goal for the members of a running group, whose
// reliability is 0 while they are down. Writes must survive one more failure.
func Monitored(reliability []float64, readShare float64) Goal {
	g := Goal{ReadShare: readShare}
	for member, r := range reliability {
		g.Availability = append(g.Availability, min(r, bestMonitored))
		if r == 0 {
			g.Down = g.Down.With(member)
		}
	}
	g.Tolerate = min(1, g.MostTolerated())
	return g
}

// MostTolerated returns the highest Tolerate that can be met.
func (g Goal) MostTolerated() int { return max(len(g.Availability)-g.Down.Len()-1, 0) / 2 }

// bestOfLive is Best for a goal with members that are down.
func (g Goal) bestOfLive(live []int) (Choice, bool) {
	among := Goal{ReadShare: g.ReadShare, Tolerate: g.Tolerate}
	for _, member := range live {
		among.Availability = append(among.Availability, g.Availability[member])
	}
	best, proven := among.Best()
	votes := make([]int, len(g.Availability))
	for i, member := range live {
		votes[member] = best.Votes[i]
	}
	best.Votes = votes
	return best, proven
}

// worthwhile is how much of the failures a change must remove. Each change pauses
// the group for a moment, and monitored figures drift.
const worthwhile = 0.5

// Improve returns votes to replace the current ones with, if some are clearly
// better. It never rests a group on fewer than three members.
func (g Goal) Improve(votes []int, read, write int) (Choice, bool) {
	if g.Tolerate == 0 {
		return Choice{}, false
	}
	best, _ := g.Best()
	return best, best.Failure < (1-worthwhile)*g.Judge(votes, read, write).Failure
}
