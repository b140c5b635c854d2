package groups

import (
	"slices"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/advisor"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/replication/replica"
)

const (
	adviseEvery = 5 * time.Second
	// adviceStep is by what share a member's chance of failing must change
	// before the search is repeated.
	adviceStep = 0.25
)

// advice is what a reconciler remembers of the last time that it asked the advisor.
type advice struct {
	at   time.Time
	down quorum.Set
	// The search last found nothing better for this membership and these figures.
	base        uint32
	reliability []float64
}

// followAdvice gives a group under auto better votes, if there are any.
func (rc *reconciler) followAdvice(status commit.Status) error {
	current, last := status.Config.Current, &rc.advice
	share, auto := spec.ReadShare(current.GetQuorums().GetForm())
	votes, read, write, weighted := votesOf(current.GetQuorums())
	if !auto || !weighted || time.Since(last.at) < adviseEvery || rc.r.Rank(status) > 0 {
		return nil
	}
	reliability := make([]float64, len(votes))
	for i, id := range replica.Members(status.Config) {
		if m, _ := rc.Peers.Member(id); rc.Peers.Alive(id) {
			reliability[i] = m.ARP.Reliability
		}
	}
	goal := advisor.Monitored(reliability, share)
	// A member must be seen down, or back, twice in a row: a restart changes nothing.
	steady := goal.Down == last.down
	last.at, last.down = time.Now(), goal.Down
	similar := func(a, b float64) bool { return max(1-a, 1-b) <= (1+adviceStep)*min(1-a, 1-b) }
	if !steady || last.base == current.Base && slices.EqualFunc(goal.Availability, last.reliability, similar) {
		return nil
	}
	better, worthIt := goal.Improve(votes, read, write)
	if !worthIt {
		last.base, last.reliability = current.Base, goal.Availability
		return nil
	}
	rc.Logger.Info("following the advisor", "group", rc.r.Group, "quorum", spec.Weighted(nil, better.Votes, better.Read, better.Write))
	return rc.reconfigure(current.Base, &commitpb.Membership{Members: current.Members, Only: current.Only, Quorums: better.Plan().Proto(current.Quorums.Form)})
}
