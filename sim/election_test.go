package sim

import (
	"testing"
	"time"

	"example.com/kith/consensus/election"
	"example.com/kith/consensus/wave"
)

// someCampaign enrols candidates, concurrent and late, and observers. A third of
// the seeds use each algorithm, and a third both at once.
func someCampaign(seed uint64, graph func(*engine) knowsGraph) (c *campaign, candidates []int) {
	e := newEngine(seed)
	c = newCampaign(e, graph(e), someFanout(e))
	c.straggle()
	order := e.rng.Perm(len(c.nodes))
	candidates = order[:1+e.rng.IntN(len(order))]
	for i, index := range order {
		algorithm, role := election.Algorithm(seed%3), election.Candidate
		if algorithm > election.Extinction {
			algorithm = election.Algorithm(e.rng.IntN(2))
		}
		if i >= len(candidates) {
			role = election.Role(e.rng.IntN(4) / 3)
		}
		c.addCandidate(c.nodes[index], e.upTo([]time.Duration{1, 1, 5 * step, 100 * step}[e.rng.IntN(4)]), role, algorithm)
	}
	return c, candidates
}

func smallGraph(e *engine) knowsGraph { return someGraph(e, 12) }

// mustAgree requires one leader within limit, who then stays for a while.
func (c *campaign) mustAgree(t *testing.T, seed uint64, limit, stay time.Duration) *knowsNode {
	t.Helper()
	_ = c.runUntil(t.Context(), limit, func() bool { return c.agreed && c.inFlight == 0 })
	if !c.agreed {
		t.Fatalf("seed %d: no agreement at %v, with %d leaders", seed, c.now, len(c.leaders()))
	}
	leader := c.leaders()[0]
	_ = c.runUntil(t.Context(), stay, func() bool { return !c.agreed })
	if !c.agreed || c.leaders()[0] != leader {
		t.Fatalf("seed %d: the agreement on %s broke at %v", seed, leader.id, c.now)
	}
	return leader
}

func TestExactlyOneLeaderInTenThousandElections(t *testing.T) {
	for seed := range knowsSeeds(10_000) {
		c, _ := someCampaign(seed, smallGraph)
		// No timeout is that short, so no retry can hide an election that hangs.
		c.mustAgree(t, seed, 1900*time.Millisecond, time.Duration(seed%20/19)*time.Minute)
		if c.mostLeaders != 1 {
			t.Fatalf("seed %d: %d led at once", seed, c.mostLeaders)
		}
	}
}

// As printed, the repeated echo hangs on this ring.
func TestTheHighestOfSimultaneousCandidatesWins(t *testing.T) {
	for _, algorithm := range []election.Algorithm{election.RepeatedEcho, election.Extinction} {
		c := newCampaign(newEngine(0), knowsGraph{{1}, {2}, {3}, {0}}, wave.Parallel)
		c.delay = func(int, int) time.Duration { return step }
		for i, n := range c.nodes {
			c.addCandidate(n, 0, election.Candidate-election.Role(i%2), algorithm)
		}
		if leader := c.mustAgree(t, 0, time.Second, time.Minute); leader.index != 2 {
			t.Errorf("algorithm %d chose %s", algorithm, leader.id)
		}
	}
}

func TestOneLeaderAmongTheSurvivorsOfCrashes(t *testing.T) {
	for seed := range knowsSeeds(1500) {
		c, candidates := someCampaign(seed, smallGraph)
		if err := c.crashSome(t.Context(), candidates, c.rng.IntN(len(candidates))); err != nil {
			t.Fatal(err)
		}
		for _, n := range c.nodes {
			n.refuses = n.crashed && c.rng.IntN(2) == 0
		}
		c.run(time.Minute)
		c.mustAgree(t, seed, time.Minute, 20*time.Second)
	}
}

func TestALeaderKeepsItsOfficeUntilItResigns(t *testing.T) {
	for seed := range knowsSeeds(300) {
		c, _ := someCampaign(seed, smallGraph)
		leader := c.mustAgree(t, seed, time.Second, 0)
		for _, n := range c.nodes {
			c.addCandidate(n, c.upTo(10*step), election.Candidate, election.Algorithm(seed%2))
		}
		c.review()
		if c.mustAgree(t, seed, 2*time.Second, 0) != leader {
			t.Fatalf("seed %d: a newcomer deposed the leader", seed)
		}
		c.addCandidate(leader, 0, election.Observer, election.RepeatedEcho)
		c.review()
		if c.mustAgree(t, seed, 2*time.Second, 20*time.Second) == leader || c.mostLeaders != 1 {
			t.Fatalf("seed %d: %d led at once, or the leader stayed", seed, c.mostLeaders)
		}
	}
}

func TestEachPartHasALeaderAndTheySettleOnOne(t *testing.T) {
	for seed := range knowsSeeds(300) {
		c, candidates := someCampaign(seed, func(e *engine) knowsGraph { return newKnowsGraph(e.rng, 2+e.rng.IntN(9), 0) })
		c.run(c.upTo(20 * step))
		part, leaders := make([]int, len(c.nodes)), map[int]wave.ID{}
		for i := range part {
			part[i] = c.rng.IntN(3)
		}
		c.cut = func(from, to int) bool { return part[from] != part[to] }
		c.run(2 * time.Minute)
		for _, leader := range c.leaders() {
			leaders[part[leader.index]] = leader.id
		}
		for _, index := range candidates {
			if n := c.nodes[index]; n.leader == "" || n.leader != leaders[part[index]] {
				t.Fatalf("seed %d: %s in part %d follows %q, and the leaders are %v", seed, n.id, part[index], n.leader, leaders)
			}
		}
		c.cut = nil
		c.mustAgree(t, seed, 30*time.Second, 20*time.Second)
	}
}

func TestElectionsAreReported(t *testing.T) {
	for _, crashes := range []int{0, 3} {
		results, err := Elections(t.Context(), ElectionOptions{Peers: 30, Knows: 3, Candidates: 10, Crashes: crashes, Runs: 10})
		if err != nil || len(results) != 2 {
			t.Fatal(results, err)
		}
		for _, r := range results {
			if r.Agreed != 10 || r.Messages < 30 || r.Steps < 2 || crashes == 0 && r.MostLeaders != 1 {
				t.Errorf("with %d crashes: %+v", crashes, r)
			}
		}
	}
}
