// Package advisor finds the votes and quorums under which the most operations
// succeed, given how often each member is up and what share of them are reads.
//
// Weighted voting is enough: no other quorum system is more available (Cheung,
// Ahamad and Ammar). Of a set and its complement, either one may write or both
// may only read, and the best choice depends only on the ratio of the chances
// that each is exactly the set that is up. That ratio is a sum of the members'
// log-odds, which are therefore the ideal votes. Small groups are searched
// exhaustively instead, which also covers members that are mostly down.
package advisor

import (
	"cmp"
	"slices"

	"example.com/kith/consensus/quorum"
)

// Goal is what to advise on.
type Goal struct {
	// Availability is the chance that each member is up, from 0 to 1. There
	// are from 1 to quorum.MaxMembers.
	Availability []float64
	// ReadShare is the share of operations that are reads, from 0 to 1.
	ReadShare float64
	// Tolerate is how many members, whichever they are, may fail without
	// stopping writes, up to MostTolerated.
	Tolerate int
	// Down are members that are to get no vote.
	Down quorum.Set
}

// Choice is a weighted voting system, with the chances that it fails.
type Choice struct {
	Votes                     []int
	Read, Write               int
	ReadFailure, WriteFailure float64
	// Failure is the share of all operations that find no quorum.
	Failure float64
}

// Plan returns the choice as a plan.
func (c Choice) Plan() quorum.Plan { return quorum.Weighted(c.Votes, c.Read, c.Write) }

// Majority returns plain majority voting.
func (g Goal) Majority() Choice {
	n := len(g.Availability)
	return g.Judge(slices.Repeat([]int{1}, n), (n+1)/2, n/2+1)
}

// Judge returns the chances of given votes and quorums.
func (g Goal) Judge(votes []int, read, write int) Choice {
	return g.choice(votes, g.shortfalls(votes), read, write)
}

// Best returns the best system that it finds, with small votes among equals.
// proven says that none is better.
func (g Goal) Best() (best Choice, proven bool) {
	if live := quorum.All(len(g.Availability)) &^ g.Down; g.Down != 0 && live != 0 {
		return g.bestOfLive(live.Members())
	}
	s := &search{Goal: g, best: g.Majority(), ranked: quorum.All(len(g.Availability)).Members()}
	slices.SortStableFunc(s.ranked, func(a, b int) int { return cmp.Compare(g.Availability[b], g.Availability[a]) })
	if n := len(s.ranked); n < len(largestVote) {
		s.tryAll(largestVote[n])
		return s.best, true
	}
	bound := g.bound()
	s.tryLogOdds(bound)
	if better(bound, s.best.Failure) {
		s.climb()
	}
	return s.best, !better(bound, s.best.Failure)
}

// largestVote is the largest weight that a threshold function of n inputs needs.
var largestVote = []int{0, 1, 1, 2, 3, 5, 9, 18}

// better reports whether one failure rate is below another by more than rounding.
func better(a, b float64) bool { return a < b*(1-1e-9) }

// shortfalls returns, for each q up to all the votes, the chance that fewer
// than q are up. Small chances keep their precision, as 1-availability would not.
func (g Goal) shortfalls(votes []int) []float64 {
	chances := []float64{1}
	for member, vote := range votes {
		chances = withMember(nil, chances, vote, g.Availability[member])
	}
	return accumulate(chances, chances)
}

// withMember extends the chances of each number of votes being up by one member.
func withMember(into, chances []float64, vote int, up float64) []float64 {
	into = slices.Grow(into[:0], len(chances)+vote)[:len(chances)+vote]
	clear(into)
	for votes, chance := range chances {
		into[votes] += chance * (1 - up)
		into[votes+vote] += chance * up
	}
	return into
}

func accumulate(into, chances []float64) []float64 {
	sum := 0.0
	for votes, chance := range chances {
		into[votes], sum = sum, sum+chance
	}
	return into
}

func (g Goal) choice(votes []int, short []float64, read, write int) Choice {
	return Choice{votes, read, write, short[read], short[write], g.ReadShare*short[read] + (1-g.ReadShare)*short[write]}
}

// boundedMembers is the most members for which bound visits every set.
const boundedMembers = 22

// bound returns a failure rate that no quorum system can beat, by choosing the
// best for each pair of complementary sets on its own.
func (g Goal) bound() float64 {
	p := g.Availability
	if len(p) > boundedMembers {
		return 0
	}
	var visit func(member int, set, rest float64, whole bool) float64
	visit = func(member int, set, rest float64, whole bool) float64 {
		switch {
		case member < len(p):
			up := p[member]
			return visit(member+1, set*up, rest*(1-up), whole) + visit(member+1, set*(1-up), rest*up, false)
		case whole: // all the members must be able to write
			return rest
		}
		return min(set, rest, (1-g.ReadShare)*(set+rest))
	}
	return visit(1, p[0], 1-p[0], true)
}
