// Package analysis says how good a quorum system is: its minimal groups, how
// often it is available, how many failures it survives and how it shares load.
package analysis

import (
	"cmp"
	"slices"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/bdd"
	"example.com/kith/consensus/quorum/internal/linear"
)

// maxListed is the most minimal groups that are listed and not only counted.
const maxListed = 50_000

// Quorums describes a system's read quorums, or its write quorums.
type Quorums struct {
	// Groups are the minimal ones, by size and then by members. It is nil if
	// there are more than maxListed.
	Groups []quorum.Set
	Count  uint64
	// Smallest is the size of the smallest group.
	Smallest int
	// Availability is the chance that the members that are up hold a quorum.
	Availability float64
	// Tolerates is how many members may fail, whichever they are.
	Tolerates int
	// Load is the share of operations that reach the busiest member, if quorums
	// are chosen so as to make it least.
	Load float64
	// LoadIsBound says that the search was cut short, and Load may be too high.
	LoadIsBound bool
}

// Report describes a system.
type Report struct{ Read, Write Quorums }

// Analyze describes a system whose member i is up with chance availability[i],
// independently of the others. It refuses a system that is too intricate.
func Analyze(v *quorum.Voting, availability []float64) (report Report, err error) {
	d, err := v.Diagrams()
	if err != nil {
		return report, err
	}
	if report.Read, err = describe(d.Read, availability); err != nil {
		return report, err
	}
	report.Write, err = describe(d.Write, availability)
	return report, err
}

func describe(f bdd.Func, availability []float64) (Quorums, error) {
	sets, count, err := f.Minimal(maxListed)
	if err != nil {
		return Quorums{}, err
	}
	g := f.Graph()
	ones := slices.Repeat([]int64{1}, len(availability))
	_, smallest := bdd.Lightest(g, ones)
	_, fatal := bdd.Lightest(g.Blockers(), ones)
	q := Quorums{Count: count, Smallest: int(smallest), Availability: g.Probability(availability), Tolerates: int(fatal) - 1}
	q.Load, q.LoadIsBound = load(g, len(availability))
	for _, set := range sets {
		q.Groups = append(q.Groups, quorum.Set(set))
	}
	slices.SortFunc(q.Groups, func(a, b quorum.Set) int {
		first := (a ^ b) & -(a ^ b) // the first member that only one of them has
		return cmp.Or(cmp.Compare(a.Len(), b.Len()), cmp.Compare(b&first, a&first))
	})
	return q, nil
}

const loadBudget = 400_000_000

// load is the inverse of the least total weight that the members can be given
// such that every quorum weighs at least 1. Each round adds the
// quorum that the weights so far neglect most.
func load(g *bdd.Graph, members int) (load float64, isBound bool) {
	budget := linear.Budget(loadBudget)
	program := linear.New(members, &budget)
	total := 1.0
	for budget.Spend(g.Size()) {
		weights, err := program.Solve()
		if err != nil {
			break
		}
		sum := 0.0
		for _, weight := range weights {
			sum += weight
		}
		total = max(total, sum)
		lightest, weight := bdd.Lightest(g, weights)
		if weight > 1-1e-8 {
			return 1 / total, false
		}
		row := make([]float64, members)
		for _, member := range quorum.Set(lightest).Members() {
			row[member] = 1
		}
		program.Require(row, 1)
	}
	return 1 / total, true
}
