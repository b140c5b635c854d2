// Package multicast chooses a member's parent in a multicast tree that changes
// one member at a time, after the two heuristics of Belkeir and Ahamad, "Low
// Cost Algorithms for Message Delivery in Dynamic Multicast Groups".
//
// A member that is new, or has lost its parent, probes its Candidates and then
// takes the offer that Choose picks. Nobody else moves.
package multicast

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"
)

// Heuristic names a way of choosing a parent.
type Heuristic string

const (
	// Nearest joins the member with the shortest round trip that has room.
	Nearest Heuristic = "nearest"
	// Pruned follows a broadcast tree that every peer can compute: it branches
	// by zone, and then four ways by each digit of a hash of the ID. Branches
	// without a member are cut, and each fork that remains is served by the most
	// senior member under it, so that only members ever relay.
	Pruned Heuristic = "pruned"
)

// Heuristics lists them, the default first.
func Heuristics() []Heuristic { return []Heuristic{Nearest, Pruned} }

const (
	// maxChildren is when Nearest takes a member to be full.
	maxChildren = 8
	// How many members each heuristic probes.
	nearestProbes, prunedProbes = 16, 2
)

// ID names a peer.
type ID string

// Member is a peer of the tree, as the one that is joining knows it.
type Member struct {
	ID   ID
	Zone string
	// RTT is 0 if it was never measured.
	RTT time.Duration
}

// Offer is a candidate's answer to a probe.
type Offer struct {
	// Path leads from the root to the candidate.
	Path     []ID
	Children int
	RTT      time.Duration
}

// Candidates returns the members that self should probe, the most promising
// first. members is ordered by seniority, and may include self.
func (h Heuristic) Candidates(self Member, members []Member, rng *rand.Rand) []ID {
	members = slices.Clone(members)
	if at := slices.IndexFunc(members, func(m Member) bool { return m.ID == self.ID }); at >= 0 && h == Pruned {
		members = members[:at]
	} else if at >= 0 {
		members = slices.Delete(members, at, at+1)
	}
	remoteness, probes := make(map[ID]int64, len(members)), prunedProbes
	if h == Pruned {
		for _, m := range members {
			remoteness[m.ID] = -int64(sharedForks(self, m))
		}
	} else {
		probes = nearestProbes
		rng.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		for _, m := range members {
			remoteness[m.ID] = int64(cmp.Or(m.RTT, time.Hour))
			if m.Zone != self.Zone {
				remoteness[m.ID] += math.MaxInt64 / 2
			}
		}
	}
	slices.SortStableFunc(members, func(a, b Member) int { return cmp.Compare(remoteness[a.ID], remoteness[b.ID]) })
	ids := make([]ID, min(len(members), probes))
	for i := range ids {
		ids[i] = members[i].ID
	}
	return ids
}

// sharedForks counts the forks of the broadcast tree that two peers are both under.
func sharedForks(a, b Member) int {
	if a.Zone != b.Zone {
		return 0
	}
	x, y := sha256.Sum256([]byte(a.ID)), sha256.Sum256([]byte(b.ID))
	return 1 + bits.LeadingZeros64(binary.BigEndian.Uint64(x[:])^binary.BigEndian.Uint64(y[:]))/2
}

// Choose picks a parent from offers, which are in the order of Candidates. It
// never picks a member under self. If none will do, self joins the root.
func (h Heuristic) Choose(self ID, offers []Offer) (parent ID, ok bool) {
	offers = slices.DeleteFunc(slices.Clone(offers), func(o Offer) bool {
		return len(o.Path) == 0 || slices.Contains(o.Path, self) || h != Pruned && o.Children >= maxChildren
	})
	if len(offers) == 0 {
		return "", false
	}
	best := offers[0]
	if h != Pruned {
		best = slices.MinFunc(offers, func(a, b Offer) int { return cmp.Compare(a.RTT, b.RTT) })
	}
	return best.Path[len(best.Path)-1], true
}
