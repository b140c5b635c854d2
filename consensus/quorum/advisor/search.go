package advisor

import (
	"math"
	"slices"
)

// search keeps the best choice so far. A later one must be strictly better, so
// majorities and small votes win ties.
type search struct {
	Goal
	ranked []int // the members, most available first
	best   Choice
	work   int
}

// maxWork bounds a search to a fraction of a second.
const maxWork = 60_000_000

// consider tries every pair of quorums that just overlap. byRank holds the
// votes in the order of ranked, and short their shortfalls.
func (s *search) consider(byRank []int, short []float64) (improved bool) {
	total := len(short) - 1
	highest := total
	for _, vote := range byRank[:s.Tolerate] {
		highest -= vote
	}
	for write := total/2 + 1; write <= highest; write++ {
		if c := s.choice(nil, short, total-write+1, write); better(c.Failure, s.best.Failure) {
			s.best, improved = c, true
		}
	}
	if improved {
		s.best.Votes = make([]int, len(byRank))
		for rank, member := range s.ranked {
			s.best.Votes[member] = byRank[rank]
		}
	}
	return improved
}

// try considers votes in any order. Giving the larger vote to the more
// available member never does harm.
func (s *search) try(votes []int) bool {
	byRank := slices.Sorted(slices.Values(votes))
	slices.Reverse(byRank)
	byMember := make([]int, len(votes))
	for rank, member := range s.ranked {
		byMember[member] = byRank[rank]
	}
	short := s.shortfalls(byMember)
	s.work += len(short) * len(votes)
	return s.consider(byRank, short)
}

// tryAll considers every falling sequence of votes up to largest.
func (s *search) tryAll(largest int) {
	n := len(s.ranked)
	votes, chances := make([]int, n), make([][]float64, n+1)
	chances[0] = []float64{1}
	var assign func(rank, low, high int)
	assign = func(rank, low, high int) {
		if rank == n {
			s.consider(votes, accumulate(chances[n], chances[n]))
			return
		}
		for vote := low; vote <= high; vote++ {
			votes[rank] = vote
			chances[rank+1] = withMember(chances[rank+1], chances[rank], vote, s.Availability[s.ranked[rank]])
			assign(rank+1, 0, vote)
		}
	}
	assign(0, 1, largest)
}

// tryLogOdds rounds the ideal votes ever more finely, until they reach the bound.
func (s *search) tryLogOdds(bound float64) {
	n := len(s.ranked)
	for voters := 1; voters <= n; voters++ {
		s.try(slices.Concat(slices.Repeat([]int{1}, voters), make([]int, n-voters)))
	}
	odds := make([]float64, n)
	for member, up := range s.Availability {
		up = min(max(up, 0.5), 1-1e-15)
		odds[member] = math.Log(up / (1 - up))
	}
	top := slices.Max(odds)
	votes := make([]int, n)
	for scale := 2; top > 0 && better(bound, s.best.Failure) && s.work < maxWork/2; scale += 1 + scale/16 {
		for member := range votes {
			votes[member] = int(math.Round(odds[member] / top * float64(scale)))
		}
		s.try(votes)
	}
}

// climb changes one vote at a time for as long as that helps. It serves where
// the ideal votes do not apply: with members that are mostly down, or Tolerate.
func (s *search) climb() {
	for improved := true; improved; {
		improved = false
		for member := range s.ranked {
			for _, scale := range []int{1, 2} {
				step := 1 + slices.Max(s.best.Votes)/16
				for _, change := range []int{-step, step} {
					votes := slices.Clone(s.best.Votes)
					for i := range votes {
						votes[i] *= scale
					}
					votes[member] += change
					if votes[member] >= 0 && s.work < maxWork && s.try(votes) {
						improved = true
					}
				}
			}
		}
	}
}
