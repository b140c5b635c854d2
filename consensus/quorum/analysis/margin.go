package analysis

import (
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/bdd"
)

// Margin returns how many more of the members that are up may fail, whichever
// they are, with a write quorum left; or -1 if there is none now. For a system
// that is too intricate to search, it promises no more than 0.
func Margin(system quorum.System, up quorum.Set) int {
	if !system.IsWrite(up) {
		return -1
	}
	switch system := system.(type) {
	case quorum.Majority:
		return up.Len() - int(system)/2 - 1
	case *quorum.Voting:
		if d, err := system.Diagrams(); err == nil {
			costs := make([]int64, system.Plan().Members()) // those that are down fail for free
			for _, member := range up.Members() {
				costs[member] = 1
			}
			_, fatal := bdd.Lightest(d.Write.Graph().Blockers(), costs)
			return int(fatal) - 1
		}
	}
	return 0
}
