package sim

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"example.com/kith/api"
	"example.com/kith/replication/topics/multicast"
)

// MulticastOptions describes a topic whose subscribers come and go.
type MulticastOptions struct {
	Network
	// Members is how many peers are in the tree, the root included.
	Members int
	// Changes is how many times one member leaves and another peer joins.
	Changes  int
	Progress Progress
}

// MulticastResult describes one kind of tree, as means over all the changes.
type MulticastResult struct {
	// Tree is a heuristic, "minimum" for the members' minimum spanning tree, or
	// "direct" for a copy from the root to each.
	Tree string `json:"tree"`
	// Cost is the length of the edges, as a multiple of the minimum's.
	Cost float64 `json:"cost"`
	// Messages carry one publication to all the members, in Steps hops at most.
	Messages float64 `json:"messages"`
	Steps    float64 `json:"steps"`
	// DelaySeconds is the mean time from the root to a member.
	DelaySeconds float64 `json:"delay_seconds"`
	// MaxChildren is the most that any member ever had.
	MaxChildren int `json:"max_children"`
	// Moves counts the members that take a new parent at each join or leave, and
	// ControlMessages what that takes. The latter is given for the heuristics only.
	Moves           float64 `json:"moves_per_change"`
	ControlMessages float64 `json:"control_messages_per_change,omitempty"`
}

const (
	maxTreeMembers, maxTreeChanges = 2000, 100_000
	// zonesAcross divides each side of the square, for the peers' zone labels.
	zonesAcross = 3
)

// tree is a multicast tree over sites. Site 0 is the root.
type tree struct {
	kind    string
	topo    *topology
	rng     *rand.Rand
	parent  map[int]int
	control int
	result  MulticastResult
}

// Multicast replaces members one at a time, and keeps each kind of tree up to date.
func Multicast(ctx context.Context, o MulticastOptions) ([]MulticastResult, error) {
	switch err := o.check(); {
	case err != nil:
		return nil, err
	case o.Members < 2 || o.Members > min(o.Peers, maxTreeMembers):
		return nil, api.Errorf(api.ErrInvalid, "cannot have %d members; give 2 to %d", o.Members, min(o.Peers, maxTreeMembers))
	case o.Changes < 1 || o.Changes > maxTreeChanges:
		return nil, api.Errorf(api.ErrInvalid, "cannot make %d changes; give 1 to %d", o.Changes, maxTreeChanges)
	}
	e := newEngine(o.Seed)
	topo := newTopology(o.Network, e.fork())
	var trees []*tree
	for _, kind := range []string{string(multicast.Nearest), string(multicast.Pruned), "minimum", "direct"} {
		trees = append(trees, &tree{kind: kind, topo: topo, rng: e.fork(), parent: map[int]int{}})
	}
	members, outside := []int{0}, e.rng.Perm(o.Peers)
	outside = slices.DeleteFunc(outside, func(site int) bool { return site == 0 })
	for ; len(members) < o.Members; outside = outside[1:] {
		members = append(members, outside[0])
		for _, t := range trees[:2] {
			t.update(members)
		}
	}
	for _, t := range trees {
		t.update(members)
		t.control, t.result = 0, MulticastResult{Tree: t.kind}
	}
	for change := 0; change < o.Changes && ctx.Err() == nil; change++ {
		o.Progress.report("changing members", float64(change)/float64(o.Changes))
		leaver := 1 + e.rng.IntN(len(members)-1)
		outside = append(outside, members[leaver])
		members = slices.Delete(members, leaver, leaver+1)
		for _, t := range trees {
			t.update(members)
		}
		joiner := e.rng.IntN(len(outside))
		members = append(members, outside[joiner])
		outside = slices.Delete(outside, joiner, joiner+1)
		for _, t := range trees {
			t.update(members)
		}
		for _, t := range trees {
			if err := t.measure(members, trees[2].length(members), float64(o.Changes)); err != nil {
				return nil, err
			}
		}
	}
	results := make([]MulticastResult, len(trees))
	for i, t := range trees {
		results[i] = t.result
		results[i].Moves /= float64(2 * o.Changes)
		results[i].ControlMessages = float64(t.control) / float64(2*o.Changes)
	}
	return results, ctx.Err()
}

// update brings the tree in line with members, which are in order of seniority.
func (t *tree) update(members []int) {
	present := map[int]bool{}
	for _, site := range members {
		present[site] = true
	}
	heuristic := slices.Contains(multicast.Heuristics(), multicast.Heuristic(t.kind))
	for site, parent := range t.parent {
		if !present[site] && heuristic {
			t.control += 2 // it tells the root
		}
		if !present[site] || !present[parent] {
			delete(t.parent, site)
		}
	}
	var minimum map[int]int
	if t.kind == "minimum" {
		minimum = t.spanning(members)
	}
	for _, site := range members[1:] {
		parent, attached := t.parent[site]
		wanted := minimum[site] // or the root
		if heuristic && attached {
			continue
		} else if heuristic {
			wanted = t.choose(site, members)
		}
		if !attached || wanted != parent {
			t.parent[site] = wanted
			t.result.Moves++
		}
	}
}

// choose does what a peer does that knows no round trip before it probes.
func (t *tree) choose(site int, members []int) (parent int) {
	describe := func(site int) multicast.Member {
		zone := fmt.Sprint(math.Floor(t.topo.x[site]*zonesAcross), math.Floor(t.topo.y[site]*zonesAcross))
		return multicast.Member{ID: multicast.ID(strconv.Itoa(site)), Zone: zone}
	}
	listed, children := make([]multicast.Member, len(members)), map[int]int{}
	for i, member := range members {
		listed[i] = describe(member)
	}
	for _, parent := range t.parent {
		children[parent]++
	}
	h, self := multicast.Heuristic(t.kind), describe(site)
	var offers []multicast.Offer
	for _, id := range h.Candidates(self, listed, t.rng) {
		candidate, _ := strconv.Atoi(string(id))
		offer := multicast.Offer{Children: children[candidate], RTT: 2 * t.topo.delay(site, candidate)}
		for _, hop := range t.path(candidate) {
			offer.Path = append(offer.Path, multicast.ID(strconv.Itoa(hop)))
		}
		offers = append(offers, offer)
	}
	t.control += 2 + 4*len(offers) // the root's list, and two probes of each
	if id, ok := h.Choose(self.ID, offers); ok {
		parent, _ = strconv.Atoi(string(id))
	}
	return parent
}

// path leads from the root to a site, and is nil if that is cut off.
func (t *tree) path(site int) []int {
	path := []int{site}
	for site != 0 {
		var attached bool
		site, attached = t.parent[site]
		if !attached || len(path) > len(t.parent) {
			return nil
		}
		path = append(path, site)
	}
	slices.Reverse(path)
	return path
}

// spanning returns each member's parent in the minimum spanning tree, by Prim's algorithm.
func (t *tree) spanning(members []int) map[int]int {
	type edge struct {
		site, parent int
		length       float64
	}
	parents, rest := map[int]int{}, []edge{}
	for _, site := range members[1:] {
		rest = append(rest, edge{site, 0, math.Inf(1)})
	}
	for added := 0; len(rest) > 0; {
		best := 0
		for i := range rest {
			if length := t.topo.distance(rest[i].site, added); length < rest[i].length {
				rest[i].parent, rest[i].length = added, length
			}
			if rest[i].length < rest[best].length {
				best = i
			}
		}
		added, parents[rest[best].site] = rest[best].site, rest[best].parent
		rest = slices.Delete(rest, best, best+1)
	}
	return parents
}

func (t *tree) length(members []int) (sum float64) {
	for _, site := range members[1:] {
		sum += t.topo.distance(site, t.parent[site])
	}
	return sum
}

// measure adds one of so many samples to the result.
func (t *tree) measure(members []int, minimum, samples float64) error {
	steps, delay, children := 0, time.Duration(0), map[int]int{}
	for _, site := range members[1:] {
		path := t.path(site)
		if path == nil {
			return fmt.Errorf("the %s tree does not reach member %d", t.kind, site)
		}
		for i := range path[1:] {
			delay += t.topo.delay(path[i], path[i+1])
		}
		children[t.parent[site]]++
		steps, t.result.MaxChildren = max(steps, len(path)-1), max(t.result.MaxChildren, children[t.parent[site]])
	}
	t.result.Cost += t.length(members) / minimum / samples
	t.result.Messages = float64(len(t.parent))
	t.result.Steps += float64(steps) / samples
	t.result.DelaySeconds += delay.Seconds() / float64(len(members)-1) / samples
	return nil
}
