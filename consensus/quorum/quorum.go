// Package quorum says which sets of a group's members may read and write.
//
// Besides plain majorities it has the nested multi-dimensional voting of Ahamad,
// Ammar and Cheung ("Multi-Dimensional Voting"), which can express any quorum
// system. A Plan gives the votes, and New refuses one that is not safe.
package quorum

import "math/bits"

// MaxMembers is the most members that a Set can hold.
const MaxMembers = 64

// Set is a set of members, numbered from 0.
type Set uint64

// All returns the set of the first n members.
func All(n int) Set { return Set(1)<<n - 1 }

// With returns s with member i added. A negative i adds nobody.
func (s Set) With(i int) Set {
	if i < 0 {
		return s
	}
	return s | 1<<i
}

// Has reports whether member i is in s.
func (s Set) Has(i int) bool { return i >= 0 && s&(1<<i) != 0 }

// Len returns the number of members in s.
func (s Set) Len() int { return bits.OnesCount64(uint64(s)) }

// Members returns the members of s in rising order.
func (s Set) Members() []int {
	members := make([]int, 0, s.Len())
	for ; s != 0; s &= s - 1 {
		members = append(members, bits.TrailingZeros64(uint64(s)))
	}
	return members
}

// System is a quorum system. Every read quorum meets every write quorum, any
// two write quorums meet, and a superset of a quorum is one.
type System interface {
	IsRead(Set) bool
	IsWrite(Set) bool
}

// Majority is the system over that many members in which a write needs more
// than half of them, and a read at least half.
type Majority int

// IsRead reports whether s is a read quorum.
func (m Majority) IsRead(s Set) bool { return 2*s.Len() >= int(m) }

// IsWrite reports whether s is a write quorum.
func (m Majority) IsWrite(s Set) bool { return 2*s.Len() > int(m) }

// Pick returns a minimal set that satisfies isQuorum, from the earliest of the
// preferred members that suffice, or false if all of them do not.
func Pick(isQuorum func(Set) bool, preferred []int) (Set, bool) {
	var picked Set
	for n, member := range preferred {
		picked = picked.With(member)
		if !isQuorum(picked) {
			continue
		}
		for i := n - 1; i >= 0; i-- {
			if without := picked &^ Set(0).With(preferred[i]); isQuorum(without) {
				picked = without
			}
		}
		return picked, true
	}
	return 0, false
}
