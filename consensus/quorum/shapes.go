package quorum

import "slices"

// The functions below return plans for New, which checks the result. Sizes must
// be positive, and come to at most MaxMembers.

// Weighted gives each member votes. A read needs read of them, a write write.
func Weighted(votes []int, read, write int) Plan {
	level := Level{Read: []int{read}, Write: []int{write}}
	for _, vote := range votes {
		level.Votes = append(level.Votes, []int{vote})
	}
	return Plan{[]Level{level}, 1, 1}
}

// Equal is the plan of Majority(n).
func Equal(n int) Plan { return Weighted(slices.Repeat([]int{1}, n), (n+1)/2, n/2+1) }

// ReadOneWriteAll lets any one of n members answer a read.
func ReadOneWriteAll(n int) Plan { return Weighted(slices.Repeat([]int{1}, n), 1, n) }

// Grid lays members out row by row. A read takes one member of each column, and
// a write a whole column as well.
func Grid(rows, columns int) Plan {
	column := make([]int, rows*columns)
	for i := range column {
		column[i] = i % columns
	}
	level := partition(column)
	level.Read, level.Write = slices.Repeat([]int{1}, columns), level.Totals()
	return Plan{[]Level{level}, columns, 1}
}

// Zones takes a majority in a majority of zones. zone[i] is member i's zone,
// and they are numbered from 0 without gaps.
func Zones(zone []int) Plan { return majorities(partition(zone)) }

// Hierarchy nests majorities: Hierarchy(3, 5) has three parts of five members.
func Hierarchy(fanouts ...int) Plan {
	voters := 1
	for _, fanout := range fanouts {
		voters *= fanout
	}
	var levels []Level
	for _, fanout := range slices.Backward(fanouts) {
		part := make([]int, voters)
		for i := range part {
			part[i] = i / fanout
		}
		levels, voters = append(levels, partition(part)), voters/fanout
	}
	return majorities(levels...)
}

// partition gives voter i one vote in dimension part[i], and asks for majorities.
func partition(part []int) Level {
	var level Level
	for _, dim := range part {
		row := make([]int, slices.Max(part)+1)
		row[dim] = 1
		level.Votes = append(level.Votes, row)
	}
	for _, total := range level.Totals() {
		level.Read, level.Write = append(level.Read, (total+1)/2), append(level.Write, total/2+1)
	}
	return level
}

func majorities(levels ...Level) Plan {
	dims := len(levels[len(levels)-1].Read)
	return Plan{levels, (dims + 1) / 2, dims/2 + 1}
}

// Tree lays members out level by level in a full tree of the given degree, at
// least 2, and height. A quorum is a path from the root to a leaf, in which paths
// from all the children of a member may stand in for it.
func Tree(degree, height int) Plan {
	if height == 1 {
		return Equal(1)
	}
	voters := TreeSize(degree, height)
	var levels []Level
	// Each level folds the lowest row of the tree into the row above.
	for ; height > 1; height-- {
		dims, firstParent := TreeSize(degree, height-1), TreeSize(degree, height-2)
		level := Level{Votes: make([][]int, voters), Read: slices.Repeat([]int{1}, dims)}
		for i := range level.Votes {
			level.Votes[i] = make([]int, dims)
			switch {
			case i < firstParent:
				level.Votes[i][i] = 1
			case i < dims:
				level.Votes[i][i], level.Read[i] = degree-1, degree
			default:
				level.Votes[i][(i-1)/degree] = 1
			}
		}
		level.Write = level.Read
		levels, voters = append(levels, level), dims
	}
	return Plan{levels, 1, 1}
}

// TreeSize returns the members of a Tree.
func TreeSize(degree, height int) (size int) {
	for range height {
		size = size*degree + 1
	}
	return size
}

// AnyOf returns the level with a dimension for each group, in which a read
// needs every member of that group. Its Write is not set.
func AnyOf(members int, groups []Set) Level {
	level := Level{Votes: make([][]int, members)}
	for i := range level.Votes {
		level.Votes[i] = make([]int, len(groups))
	}
	for dim, group := range groups {
		for _, member := range group.Members() {
			level.Votes[member][dim] = 1
		}
		level.Read = append(level.Read, group.Len())
	}
	return level
}

// FromReads returns the plan in which a read reaches level.Read in any one
// dimension, and a write is the least that meets every read.
func FromReads(level Level) Plan {
	level.Write = nil
	for dim, total := range level.Totals() {
		level.Write = append(level.Write, total-level.Read[dim]+1)
	}
	return Plan{[]Level{level}, 1, len(level.Read)}
}

// FromWrites returns the plan in which a write reaches writes.Read in any one
// dimension, and a read does that or reaches reads.Read in one. reads may be empty.
func FromWrites(writes, reads Level) Plan {
	level := Level{Read: slices.Concat(writes.Read, reads.Read), Write: slices.Clone(writes.Read)}
	for _, total := range reads.Totals() {
		level.Write = append(level.Write, total+1)
	}
	level.Votes = slices.Clone(writes.Votes)
	for i, row := range reads.Votes {
		level.Votes[i] = slices.Concat(level.Votes[i], row)
	}
	return Plan{[]Level{level}, 1, 1}
}
