// Package naive answers questions about quorum systems by the definitions and by
// trying every set, for tests to compare the real code with.
package naive

import (
	"math/rand/v2"

	"example.com/kith/consensus/quorum"
)

// System evaluates a plan vote by vote.
type System quorum.Plan

// IsRead reports whether s is a read quorum.
func (p System) IsRead(s quorum.Set) bool {
	return p.reached(s, func(l quorum.Level) []int { return l.Read }) >= p.ReadDims
}

// IsWrite reports whether s is a write quorum.
func (p System) IsWrite(s quorum.Set) bool {
	return p.IsRead(s) && p.reached(s, func(l quorum.Level) []int { return l.Write }) >= p.WriteDims
}

func (p System) reached(s quorum.Set, quorums func(quorum.Level) []int) int {
	voters := s.Members()
	for _, level := range p.Levels {
		var reached []int
		for dim, needed := range quorums(level) {
			for _, voter := range voters {
				needed -= level.Votes[voter][dim]
			}
			if needed <= 0 {
				reached = append(reached, dim)
			}
		}
		voters = reached
	}
	return len(voters)
}

// Minimal returns the quorums among n members from which none can be dropped.
func Minimal(n int, isQuorum func(quorum.Set) bool) (groups []quorum.Set) {
	for s := range quorum.All(n) + 1 {
		minimal := isQuorum(s)
		for _, member := range s.Members() {
			minimal = minimal && !isQuorum(s&^(1<<member))
		}
		if minimal {
			groups = append(groups, s)
		}
	}
	return groups
}

// Chance returns the chance that exactly the members of s are up.
func Chance(s quorum.Set, up []float64) float64 {
	chance := 1.0
	for member, p := range up {
		if !s.Has(member) {
			p = 1 - p
		}
		chance *= p
	}
	return chance
}

// Availability returns the chance that the members that are up hold a quorum.
func Availability(isQuorum func(quorum.Set) bool, up []float64) (sum float64) {
	for s := range quorum.All(len(up)) + 1 {
		if isQuorum(s) {
			sum += Chance(s, up)
		}
	}
	return sum
}

// RandomPlan returns a well-formed plan for n members, which may be unsafe.
func RandomPlan(r *rand.Rand, n int) (p quorum.Plan) {
	for range 1 + r.IntN(3) {
		dims := 1 + r.IntN(4)
		level := quorum.Level{Votes: make([][]int, n)}
		for i := range level.Votes {
			for range dims {
				level.Votes[i] = append(level.Votes[i], r.IntN(4))
			}
		}
		for _, total := range level.Totals() {
			read := 1 + r.IntN(max(total, 1))
			level.Read, level.Write = append(level.Read, read), append(level.Write, max(total-read+1-r.IntN(4)/3, 1))
		}
		p.Levels, n = append(p.Levels, level), dims
	}
	p.ReadDims = 1 + r.IntN(n)
	p.WriteDims = max(n-p.ReadDims+1-r.IntN(4)/3, 1)
	return p
}

// RandomChances returns n probabilities from low to 1.
func RandomChances(r *rand.Rand, n int, low float64) (chances []float64) {
	for range n {
		chances = append(chances, low+(1-low)*r.Float64())
	}
	return chances
}
