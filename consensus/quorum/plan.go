package quorum

import (
	"fmt"

	"example.com/kith/api"
)

// Limits on a Plan.
const (
	MaxVote   = 1_000_000
	maxLevels = 16
	// MaxDims bounds the last level. Every other level has at most MaxMembers
	// dimensions, since they are the voters of the next.
	MaxDims = 20_000
)

// Level gives each voter votes in several dimensions. The voters of a plan's
// first level are the members; those of a later one are the dimensions of the
// level before, and vote when they have reached their quorum.
type Level struct {
	Votes [][]int // a row for each voter, a column for each dimension
	Read  []int   // the votes that a read needs in each dimension
	Write []int   // the votes that a write needs in each dimension
}

// Plan describes a voting system. A read must reach its quorum in ReadDims
// dimensions of the last level. A write must do that too, and reach its own
// quorum in WriteDims.
type Plan struct {
	Levels              []Level
	ReadDims, WriteDims int
}

// Members returns how many members the plan is for.
func (p Plan) Members() int {
	if len(p.Levels) == 0 {
		return 0
	}
	return len(p.Levels[0].Votes)
}

// Totals returns all the votes of each dimension.
func (l Level) Totals() (totals []int) {
	for _, row := range l.Votes {
		for dim, vote := range row {
			if dim == len(totals) {
				totals = append(totals, 0)
			}
			totals[dim] += vote
		}
	}
	return totals
}

func invalid(format string, args ...any) error { return api.Errorf(api.ErrInvalid, format, args...) }

// validate checks the plan's form, but not that its quorums meet.
func (p Plan) validate() error {
	if n := len(p.Levels); n < 1 || n > maxLevels {
		return invalid("there are %d levels of votes; there must be from 1 to %d", n, maxLevels)
	}
	voters := p.Members()
	if voters < 1 || voters > MaxMembers {
		return invalid("there are votes for %d nodes; there must be from 1 to %d", voters, MaxMembers)
	}
	for i, level := range p.Levels {
		maxDims := MaxMembers
		if i == len(p.Levels)-1 {
			maxDims = MaxDims
		}
		if err := level.validate(voters, maxDims); err != nil {
			if len(p.Levels) > 1 {
				return fmt.Errorf("level %d: %w", i+1, err)
			}
			return err
		}
		voters = len(level.Read)
	}
	if min(p.ReadDims, p.WriteDims) < 1 || max(p.ReadDims, p.WriteDims) > voters {
		return invalid("read_dims is %d and write_dims is %d; each must be from 1 to %d, the number of dimensions", p.ReadDims, p.WriteDims, voters)
	}
	return nil
}

func (l Level) validate(voters, maxDims int) error {
	if len(l.Votes) != voters {
		return invalid("votes has %d rows; it needs %d, one for each dimension of the level before", len(l.Votes), voters)
	}
	dims := len(l.Votes[0])
	if dims < 1 || dims > maxDims {
		return invalid("the votes have %d dimensions; there must be from 1 to %d", dims, maxDims)
	}
	for i, row := range l.Votes {
		if len(row) != dims {
			return invalid("row %d of votes has %d numbers, but row 1 has %d", i+1, len(row), dims)
		}
		for _, vote := range row {
			if vote < 0 || vote > MaxVote {
				return invalid("row %d of votes has %d; a vote is from 0 to %d", i+1, vote, MaxVote)
			}
		}
	}
	if len(l.Read) != dims || len(l.Write) != dims {
		return invalid("read has %d quorums and write has %d; each needs %d, one for each dimension of the votes", len(l.Read), len(l.Write), dims)
	}
	for dim, total := range l.Totals() {
		// One more than all the votes is allowed: it rules the dimension out.
		if r, w := l.Read[dim], l.Write[dim]; min(r, w) < 1 || max(r, w) > total+1 {
			return invalid("dimension %d has read quorum %d and write quorum %d; a quorum is at least 1, and there are %d votes in all", dim+1, r, w, total)
		}
	}
	return nil
}
