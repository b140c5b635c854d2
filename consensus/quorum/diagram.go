package quorum

import (
	"slices"

	"example.com/kith/consensus/quorum/internal/bdd"
)

// Diagrams holds a system's quorums as decision diagrams, from which the
// packages below this one compute exact answers. It is for one goroutine.
type Diagrams struct{ Read, Write bdd.Func }

// Systems within both bounds are tabulated set by set, which takes a known time
// whatever the votes are. Others are built up from their structure.
const (
	tabulatedMembers = 16
	tabulatedCost    = 2048
)

// Diagrams returns the system's diagrams, or api.ErrInvalid after a fraction
// of a second if they would be too large.
func (v *Voting) Diagrams() (Diagrams, error) {
	space := bdd.NewSpace(v.plan.order())
	var d Diagrams
	if v.plan.Members() <= tabulatedMembers && v.read.cost() <= tabulatedCost {
		d.Read = space.Tabulate(func(s uint64) bool { return v.read.metBy(Set(s)) })
		d.Write = space.Tabulate(func(s uint64) bool { return v.write.metBy(Set(s)) })
	} else {
		d.Read, d.Write = v.read.diagram(space), v.write.diagram(space)
	}
	d.Write = d.Write.And(d.Read)
	return d, space.Err()
}

// order puts members whose votes flow into the same dimensions side by side,
// which keeps the diagrams of grids, zones and trees small.
func (p Plan) order() []int {
	order := All(p.Members()).Members()
	paths := make([][]int, len(order)) // from the last level down
	for member := range paths {
		voter := member
		for _, level := range p.Levels {
			voter = max(slices.IndexFunc(level.Votes[voter], func(vote int) bool { return vote > 0 }), 0)
			paths[member] = slices.Insert(paths[member], 0, voter)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return slices.Compare(paths[a], paths[b]) })
	return order
}

func (r *rule) diagram(space *bdd.Space) bdd.Func {
	voters := space.Members()
	for _, level := range r.levels {
		reached := make([]bdd.Func, len(level))
		for i, d := range level {
			var ballots []bdd.Vote
			for _, t := range d.terms {
				for _, voter := range t.voters.Members() {
					ballots = append(ballots, bdd.Vote{If: voters[voter], Weight: t.vote})
				}
			}
			reached[i] = space.AtLeast(d.quorum, ballots)
		}
		voters = reached
	}
	ballots := make([]bdd.Vote, len(voters))
	for i, voter := range voters {
		ballots[i] = bdd.Vote{If: voter, Weight: 1}
	}
	return space.AtLeast(r.dims, ballots)
}
