package quorum

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"example.com/kith/api"
)

// Voting is the System of a Plan. Its checks allocate nothing.
type Voting struct {
	plan        Plan
	read, write rule
}

// New returns the system of a plan, which must not be changed afterwards. It
// refuses, with api.ErrInvalid, a plan whose quorums cannot be shown to meet; the
// error is a *DisjointError if two were found that do not.
func New(p Plan) (*Voting, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	v := compile(p)
	if !v.IsWrite(All(p.Members())) {
		return nil, invalid("even all the nodes together have too few votes to write; lower the quorums")
	}
	if err := v.checkQuorumsMeet(); err != nil {
		return nil, err
	}
	return v, nil
}

func compile(p Plan) *Voting {
	v := &Voting{plan: p}
	v.read, v.write = p.rules()
	return v
}

// Plan returns the plan, which must not be changed.
func (v *Voting) Plan() Plan { return v.plan }

// IsRead reports whether s is a read quorum.
func (v *Voting) IsRead(s Set) bool { return v.read.metBy(s) }

// IsWrite reports whether s is a write quorum. Every write quorum holds a read
// quorum, so two of them meet as long as reads meet writes.
func (v *Voting) IsWrite(s Set) bool { return v.write.metBy(s) && v.read.metBy(s) }

// DisjointError shows a write quorum and a read quorum with no member in common.
type DisjointError struct {
	Write, Other Set
	// BothWrite says that Other is a write quorum too.
	BothWrite bool
	// Names, if set, stand for the members' numbers.
	Names []string
}

func (e *DisjointError) Error() string {
	harm := "a read by %[2]s would miss a write by %[1]s"
	if e.BothWrite {
		harm = "%s and %s could both write at once"
	}
	return "the quorums do not intersect: " + fmt.Sprintf(harm, e.Write.Format(e.Names), e.Other.Format(e.Names)) +
		", as they share no node; make the quorums larger"
}

func (e *DisjointError) Unwrap() error { return api.ErrInvalid }

// Format shows s as {1,2}, counting from 1, or with names if there are any.
func (s Set) Format(names []string) string {
	var shown []string
	for _, member := range s.Members() {
		if member < len(names) {
			shown = append(shown, names[member])
		} else {
			shown = append(shown, strconv.Itoa(member+1))
		}
	}
	return "{" + strings.Join(shown, ",") + "}"
}

// checkQuorumsMeet tries the quick proof, the quick refutation, and then the
// method that always decides unless the system is too large.
func (v *Voting) checkQuorumsMeet() error {
	if v.votesOverlap() {
		return nil
	}
	all := All(v.plan.Members())
	members := all.Members()
	for first := range members {
		write, _ := Pick(v.IsWrite, slices.Concat(members[first:], members[:first]))
		if v.IsRead(all &^ write) {
			return v.disjoint(write)
		}
	}
	d, err := v.Diagrams()
	if err != nil {
		return invalid("the quorums might not intersect, and the system is too intricate to search; " +
			"make read + write exceed the votes of each dimension, and read_dims + write_dims exceed the dimensions")
	}
	write, found, err := d.Write.Leaving(d.Read)
	if found {
		return v.disjoint(Set(write))
	}
	return err
}

func (v *Voting) disjoint(write Set) error {
	e := &DisjointError{}
	e.Write, _ = Pick(v.IsWrite, write.Members())
	rest := (All(v.plan.Members()) &^ e.Write).Members()
	e.Other, e.BothWrite = Pick(v.IsWrite, rest)
	if !e.BothWrite {
		e.Other, _ = Pick(v.IsRead, rest)
	}
	return e
}

// votesOverlap proves by counting that reads meet writes. A member cannot vote
// both for a write and for a read that shares no member with it. Nor can a
// dimension whose two quorums exceed what its voters can give the two together.
func (v *Voting) votesOverlap() bool {
	var twice Set // the voters that might vote for both
	doubles := 0
	for l, level := range v.read.levels {
		var next Set
		doubles = 0
		for i, d := range level {
			if d.quorum+v.write.levels[l][i].quorum <= d.tally(^Set(0))+d.tally(twice) {
				next, doubles = next.With(i), doubles+1
			}
		}
		twice = next
	}
	return v.read.dims+v.write.dims > len(v.read.levels[len(v.read.levels)-1])+doubles
}
