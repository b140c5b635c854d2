package groups

import (
	"cmp"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The labels that placement reads.
const (
	zoneLabel = "zone"
	awayLabel = "often-away"
)

// isOftenAway takes any value of the label but a plain no for a yes.
func isOftenAway(labels map[string]string) bool {
	value, labelled := labels[awayLabel]
	return labelled && !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(value))
}

// fitness is how well a peer suits a group, from best to worst.
type fitness int

const (
	named    fitness = iota // an admin asked for it
	serving                 // a member, perhaps down for the moment
	emptied                 // a live member that has lost its data
	free                    // alive, and not a member
	away                    // a member that is often away
	overdue                 // a member that has been dead for too long
	awayFree                // often away, and not a member
	unfit                   // gone for good, or leaving, or not alive
)

// candidate is a peer as placement sees it.
type candidate struct {
	id          peer.ID
	fitness     fitness
	member      bool
	zone        string
	reliability float64
}

// moves counts the copies that choosing the peer takes.
func (p candidate) moves() int {
	if p.member {
		return 0
	}
	return 1
}

// choosePeers returns the peers that should hold a group that wants this many
// replicas. Among equally fit ones it keeps the members, spreads over zones, and
// then prefers the reliable.
func choosePeers(candidates []candidate, replicas int) []peer.ID {
	members := 0
	for _, p := range candidates {
		if p.member {
			members++
		}
	}
	fit := slices.DeleteFunc(slices.Clone(candidates), func(p candidate) bool { return p.fitness >= awayFree })
	if len(fit) == 0 { // better a laptop than nobody
		fit = slices.DeleteFunc(slices.Clone(candidates), func(p candidate) bool { return p.fitness == unfit })
		replicas = 1
	}
	size := min(replicas, len(fit))
	// An even number survives no more failures than one fewer, and needs more.
	if size < replicas && size > members && size%2 == 0 {
		size--
	}
	var chosen []peer.ID
	inZone := map[string]int{}
	for range size {
		best := slices.MinFunc(fit, func(a, b candidate) int {
			return cmp.Or(cmp.Compare(a.fitness, b.fitness), cmp.Compare(a.moves(), b.moves()), cmp.Compare(inZone[a.zone], inZone[b.zone]),
				cmp.Compare(b.reliability, a.reliability), cmp.Compare(a.id, b.id))
		})
		chosen, inZone[best.zone] = append(chosen, best.id), inZone[best.zone]+1
		fit = slices.DeleteFunc(fit, func(p candidate) bool { return p.id == best.id })
	}
	return chosen
}
