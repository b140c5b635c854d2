package fragments

import (
	"bytes"
	"slices"

	"example.com/kith/consensus/quorum"
)

// Layout is a group's membership. Where a fragment belongs follows from it and
// the fragment's hash, so a manifest need not change when fragments move.
type Layout struct {
	// Base grows with every change of the members or their quorums.
	Base    uint32
	Peers   []string
	Quorums quorum.System
}

const (
	// minCopies holds even where one member alone is a write quorum.
	minCopies = 2
	// In a group of up to smallGroup members each gets every fragment, so that
	// the group can be recovered from any one of them.
	smallGroup = 3
)

// ranked returns the members in the order in which a fragment prefers them. A
// member's rank does not depend on the others, so a change moves few fragments.
func (l Layout) ranked(hash []byte) []int {
	scores := make([][]byte, len(l.Peers))
	for member, peer := range l.Peers {
		scores[member] = hashOf(slices.Concat(hash, []byte(peer)))
	}
	order := l.all().Members()
	slices.SortFunc(order, func(a, b int) int { return bytes.Compare(scores[a], scores[b]) })
	return order
}

func (l Layout) all() quorum.Set { return quorum.All(len(l.Peers)) }

// holders returns where a fragment must be if only some members are usable, or
// false if they hold no write quorum. Those that have it already come first.
func (l Layout) holders(hash []byte, usable, have quorum.Set) (quorum.Set, bool) {
	var order []int
	ranked := l.ranked(hash)
	for _, set := range []quorum.Set{have, usable &^ have} {
		order = append(order, slices.DeleteFunc(slices.Clone(ranked), func(member int) bool { return !set.Has(member) })...)
	}
	enough := func(s quorum.Set) bool { return s.Len() >= min(minCopies, len(order)) && l.Quorums.IsWrite(s) }
	return quorum.Pick(enough, order)
}

// targets is holders for a repair, which may give a fragment to more members than
// a write waits for.
func (l Layout) targets(hash []byte, usable quorum.Set) (quorum.Set, bool) {
	holders, possible := l.holders(hash, usable, 0)
	if len(l.Peers) <= smallGroup {
		return usable, possible
	}
	return holders, possible
}

// owners returns where a fragment belongs when all is well.
func (l Layout) owners(hash []byte) quorum.Set {
	owners, _ := l.targets(hash, l.all())
	return owners
}
