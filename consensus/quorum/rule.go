package quorum

import "slices"

// rule is one side of a plan, reading or writing, made quick to check.
type rule struct {
	levels [][]dimension
	dims   int
}

// dimension groups its voters by vote, so that a tally takes one addition for
// each different vote and not for each voter.
type dimension struct {
	terms  []term
	quorum int
}

type term struct {
	voters Set
	vote   int
}

func (p Plan) rules() (read, write rule) {
	read.dims, write.dims = p.ReadDims, p.WriteDims
	for _, level := range p.Levels {
		var reads, writes []dimension
		for dim := range level.Read {
			terms := level.terms(dim)
			reads = append(reads, dimension{terms, level.Read[dim]})
			writes = append(writes, dimension{terms, level.Write[dim]})
		}
		read.levels, write.levels = append(read.levels, reads), append(write.levels, writes)
	}
	return read, write
}

func (l Level) terms(dim int) (terms []term) {
	for voter, row := range l.Votes {
		if row[dim] == 0 {
			continue
		}
		i := slices.IndexFunc(terms, func(t term) bool { return t.vote == row[dim] })
		if i < 0 {
			i, terms = len(terms), append(terms, term{vote: row[dim]})
		}
		terms[i].voters = terms[i].voters.With(voter)
	}
	return terms
}

func (d *dimension) tally(voters Set) (votes int) {
	for _, t := range d.terms {
		votes += t.vote * (t.voters & voters).Len()
	}
	return votes
}

func (r *rule) metBy(voters Set) bool {
	last := len(r.levels) - 1
	for _, level := range r.levels[:last] {
		var reached Set
		for i := range level {
			if level[i].tally(voters) >= level[i].quorum {
				reached |= 1 << i
			}
		}
		voters = reached
	}
	missing, top := r.dims, r.levels[last]
	for i := 0; missing > 0 && missing <= len(top)-i; i++ {
		if top[i].tally(voters) >= top[i].quorum {
			missing--
		}
	}
	return missing == 0
}

// cost is the number of additions in the longest check.
func (r *rule) cost() (additions int) {
	for _, level := range r.levels {
		for _, d := range level {
			additions += len(d.terms)
		}
	}
	return additions
}
