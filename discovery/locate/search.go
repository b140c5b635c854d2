package locate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
	"example.com/kith/discovery/search"
)

const (
	// maxLeg bounds the peers that one request passes through.
	maxLeg = 16
	// One more poll is as bad as disturbing pollPrice peers. So few are polled
	// all at once, which also finds every holder among them.
	pollPrice = 8
	// Polls are planned for maxPlanned peers at a time, in up to maxPolls groups.
	maxPlanned, maxPolls = 512, 6
	// maxGlance bounds the single poll that is all a small doubt deserves.
	maxGlance = 16
	// surprise is the chance that a name is not where it has been before.
	surprise = 0.2
	// Auto searches serially only if it expects to finish within serialBudget.
	serialBudget = 100 * time.Millisecond
	// Links differ in cost if the longest is over unevenRatio times the shortest, plus unevenSlack.
	unevenRatio, unevenSlack = 4, 5 * time.Millisecond
	// assumedRTT stands for a round trip that was never measured.
	assumedRTT = 50 * time.Millisecond
)

// searching is the part of a lookup that goes from peer to peer.
type searching struct {
	strategy Strategy // empty until it begins
	polls    [][]ID
	// leg is the route of the request under way, which is lost after deadline.
	leg      []ID
	deadline time.Duration
}

type candidate struct {
	id     ID
	rtt    time.Duration
	chance float64
}

// stepSearch begins or continues a search if one is called for, and reports
// whether there is nothing more for it to do.
func (l *Lookup) stepSearch(now time.Duration, nothing bool) (over bool) {
	s := &l.search
	switch {
	case l.Strategy == Hint || l.Strategy == Group || l.Strategy == DHT:
		return true
	case s.leg != nil && nothing && now < s.deadline, l.Strategy == Auto && !l.grouped, !l.calm(now):
		return false
	case s.leg != nil && nothing:
		l.note(now, "search", nil, 0, "polling, because the request was lost on its way")
		s.strategy, s.polls, s.leg = Polling, [][]ID{s.leg}, nil
	}
	doubt, empty := l.doubtGroup()
	thorough := nothing && (l.Strategy != Auto || doubt)
	glance := l.Strategy == Auto && s.strategy == "" && (doubt || empty && nothing && l.Space == pb.Space_SPACE_USER)
	if !thorough && !glance {
		return true
	}
	if len(s.polls) == 0 {
		candidates, informed := l.candidates()
		if len(candidates) == 0 {
			return true
		}
		if !thorough {
			l.note(now, "search", nil, 0, "one poll, because the group is empty or has a silent member")
			s.strategy, s.polls = Polling, [][]ID{idsOf(candidates[:min(len(candidates), maxGlance)])}
		} else {
			l.plan(now, candidates, informed)
			if s.leg != nil {
				return false
			}
		}
	}
	for _, id := range s.polls[0] {
		if l.peers[id] == nil {
			l.add(id, "poll").optional = l.Strategy == Auto
		}
	}
	s.polls = s.polls[1:]
	return false
}

// doubtGroup reports whether entries may have been lost with a member, and
// whether the group has no live member at all.
func (l *Lookup) doubtGroup() (doubt, empty bool) {
	empty = true
	for _, a := range l.order {
		if a.inGroup {
			doubt = doubt || !a.answered && (!a.Departed || a.Age < healTime)
			empty = empty && a.Departed
		}
	}
	return doubt, empty
}

// candidates lists the live peers not yet asked, the likeliest first and the
// rest at random. informed tells whether any has held the name before.
func (l *Lookup) candidates() (candidates []candidate, informed bool) {
	past, _ := l.m.memory.history.Get(l.Key)
	total, tables := 0.0, l.m.View.Tables()
	for _, t := range tables {
		if l.peers[t.ID] != nil || len(l.order) >= maxAsked || t.InDHT && l.trustsDHT(len(tables)) {
			continue
		}
		c := candidate{id: t.ID, rtt: cmp.Or(t.RTT, assumedRTT)}
		if i := slices.IndexFunc(past, func(s pastHolder) bool { return s.holder == t.ID }); i >= 0 && l.Strategy != Serial {
			c.chance = past[i].weight
		}
		candidates, total = append(candidates, c), total+c.chance
	}
	even := 1 / float64(len(candidates))
	for i, c := range candidates {
		candidates[i].chance = even
		if total > 0 {
			candidates[i].chance = (1-surprise)*c.chance/total + surprise*even
		}
	}
	l.m.Rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.chance, a.chance) })
	return candidates, total > 0
}

func choose(candidates []candidate, informed bool) (s Strategy, why string) {
	shortest, longest, sum := Never, time.Duration(0), time.Duration(0)
	for _, c := range candidates {
		shortest, longest, sum = min(shortest, c.rtt), max(longest, c.rtt), sum+c.rtt
	}
	switch {
	case len(candidates) <= pollPrice:
		return Polling, "few peers are left"
	case informed && longest > unevenRatio*shortest+unevenSlack:
		return Traversal, "past holders are known and links differ"
	case informed:
		return Polling, "past holders are known"
	case sum/4 <= serialBudget: // half of the peers, at half a round trip each
		return Serial, "nothing is known and links are short"
	}
	return Polling, "a serial search would be slow"
}

// plan sends a request on its way, or fills the list of polls.
func (l *Lookup) plan(now time.Duration, candidates []candidate, informed bool) {
	s := &l.search
	if s.strategy == "" {
		s.strategy = l.Strategy
		if l.Strategy == Auto {
			var why string
			s.strategy, why = choose(candidates, informed)
			l.note(now, "search", nil, 0, fmt.Sprintf("%s, because the group is silent and %s", s.strategy, why))
		}
	}
	if s.strategy == Polling {
		prices := search.Polling{PerPoll: pollPrice, PerPeer: 1, MaxGroups: maxPolls}
		if l.Strategy == Auto && len(candidates) <= pollPrice {
			prices.MaxGroups = 1
		}
		s.polls = planPolls(prices, candidates[:min(len(candidates), maxPlanned)])
		return
	}
	candidates = candidates[:min(len(candidates), maxLeg)]
	note := "in random order"
	s.leg = idsOf(candidates)
	if s.strategy == Traversal {
		s.leg, note = l.traverse(candidates)
	}
	s.deadline = now + suspectWait
	for _, c := range candidates {
		s.deadline += firstRetry + 3*c.rtt // a hop may have to dial
	}
	l.m.send(s.leg[0], l.request(0, s.leg[1:]))
	l.note(now, string(s.strategy), s.leg, 1, note)
}

func planPolls(prices search.Polling, candidates []candidate) (polls [][]ID) {
	chances := make([]float64, len(candidates))
	for i, c := range candidates {
		chances[i] = c.chance
	}
	groups, _ := prices.Groups(chances)
	for _, group := range groups {
		poll := make([]ID, len(group))
		for i, member := range group {
			poll[i] = candidates[member].id
		}
		polls = append(polls, poll)
	}
	return polls
}

// traverse orders a leg by this peer's round trips and by those that the
// candidates told of in earlier searches.
func (l *Lookup) traverse(candidates []candidate) (leg []ID, note string) {
	ids := append([]ID{l.m.Self}, idsOf(candidates)...)
	network := search.Network{Chances: []float64{0}}
	for i, c := range candidates {
		network.Chances = append(network.Chances, c.chance)
		network.Links = append(network.Links, search.Link{B: i + 1, Cost: c.rtt.Seconds() * 1000 / 2})
		links, _ := l.m.memory.links.Get(c.id)
		for _, link := range links {
			if j := slices.Index(ids, ID(link.GetPeer())); j > 0 && j != i+1 {
				network.Links = append(network.Links, search.Link{A: i + 1, B: j, Cost: float64(link.GetRttUs()) / 1000 / 2})
			}
		}
	}
	walk := network.Thinned().Traverse(0)
	for _, i := range walk.Order[1:] {
		leg = append(leg, ids[i])
	}
	if walk.Optimal {
		return leg, fmt.Sprintf("optimal order, %.1f ms expected", walk.Cost)
	}
	return leg, fmt.Sprintf("greedy order, %.1f ms expected", walk.Cost)
}

// endLeg takes an answer from a peer on the route to mean that those before it knew nothing.
func (l *Lookup) endLeg(now time.Duration, from ID) {
	reached := slices.Index(l.search.leg, from)
	if reached < 0 {
		return
	}
	passed := l.search.leg[:reached]
	for _, id := range passed {
		if l.peers[id] == nil {
			l.add(id, "").answered = true
		}
	}
	l.search.leg = nil
	if reached > 0 {
		l.note(now, "passed on", passed, reached, "")
	}
}

func idsOf(candidates []candidate) []ID {
	ids := make([]ID, len(candidates))
	for i, c := range candidates {
		ids[i] = c.id
	}
	return ids
}
