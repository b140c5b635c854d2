package sim

import (
	"context"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/election"
	"example.com/kith/consensus/wave"
)

// ElectionOptions describes elections on random directed knows-graphs, in which
// messages overtake each other.
type ElectionOptions struct {
	Peers int
	// Knows is how many others each peer knows. 0 means all.
	Knows int
	// Half of the Candidates start at once, and the others within five steps.
	Candidates int
	// Crashes is how many peers stop without notice, during the election or just
	// after it. If there is a leader by then, it is among them.
	Crashes  int
	Runs     int
	Seed     uint64
	Progress Progress
}

// ElectionResult describes the runs of one algorithm.
type ElectionResult struct {
	Algorithm string `json:"algorithm"`
	Runs      int    `json:"runs"`
	// Agreed counts the runs that ended with one leader, known to every survivor.
	Agreed int `json:"agreed"`
	// MostLeaders is the most that ever led at one time.
	MostLeaders int `json:"most_leaders"`
	// Steps and Messages are means, until all agreed. A message takes up to one
	// step, and timeouts count at a thousand steps a second.
	Steps    float64 `json:"steps"`
	Messages float64 `json:"messages"`
}

const (
	maxElectionRuns = 1_000_000
	lateSteps       = 5
	// settleTime is how long survivors have to agree.
	settleTime = 5 * time.Minute
)

func (o ElectionOptions) check() error {
	switch err := checkKnows(o.Peers, o.Knows); {
	case err != nil:
		return err
	case o.Candidates < 1 || o.Candidates > o.Peers:
		return api.Errorf(api.ErrInvalid, "cannot have %d candidates; give 1 to %d", o.Candidates, o.Peers)
	case o.Crashes < 0 || o.Crashes >= o.Candidates:
		return api.Errorf(api.ErrInvalid, "cannot crash %d peers and leave a candidate; give 0 to %d", o.Crashes, o.Candidates-1)
	case o.Runs < 1 || o.Runs > maxElectionRuns:
		return api.Errorf(api.ErrInvalid, "cannot make %d runs; give 1 to %d", o.Runs, maxElectionRuns)
	}
	return nil
}

// Elections runs both algorithms on the same graphs, with the same candidates.
func Elections(ctx context.Context, o ElectionOptions) (results []ElectionResult, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	for algorithm, name := range []string{election.RepeatedEcho: "echo", election.Extinction: "extinction"} {
		result, seeds := ElectionResult{Algorithm: name, Runs: o.Runs}, newEngine(o.Seed).rng
		for run := range o.Runs {
			o.Progress.report(name, float64(run)/float64(o.Runs))
			e := newEngine(seeds.Uint64())
			c := newCampaign(e, newKnowsGraph(e.rng, o.Peers, o.Knows), wave.Parallel)
			candidates := e.rng.Perm(o.Peers)[:o.Candidates]
			for i, index := range candidates {
				c.addCandidate(c.nodes[index], time.Duration(i%2)*e.upTo(lateSteps*step), election.Candidate, election.Algorithm(algorithm))
			}
			if err := c.crashSome(ctx, candidates, o.Crashes); err != nil {
				return nil, err
			}
			if err := c.settle(ctx); err != nil {
				return nil, err
			}
			if c.agreed {
				result.Agreed++
			}
			result.MostLeaders = max(result.MostLeaders, c.mostLeaders)
			result.Steps += float64(c.now) / float64(step) / float64(o.Runs)
			result.Messages += float64(c.messages) / float64(o.Runs)
		}
		results = append(results, result)
	}
	return results, nil
}

// campaign watches the elections for one office.
type campaign struct {
	*knowsWorld
	enrolling   int
	mostLeaders int
	// agreed says that all living candidates and observers follow one living candidate.
	agreed bool
}

func newCampaign(e *engine, graph knowsGraph, fanout wave.Fanout) *campaign {
	c := &campaign{knowsWorld: newKnowsWorld(e, graph, fanout, nil)}
	c.reorder()
	c.onChange = c.review
	return c
}

func (c *campaign) addCandidate(n *knowsNode, delay time.Duration, role election.Role, algorithm election.Algorithm) {
	c.enrolling++
	c.after(delay, func() {
		c.enrolling--
		n.role = role
		n.do(func(now time.Duration) { n.office.SetRole(now, role, algorithm) })
		c.review()
	})
}

func (c *campaign) leaders() (leaders []*knowsNode) {
	for _, n := range c.nodes {
		if !n.crashed && n.leader == n.id {
			leaders = append(leaders, n)
		}
	}
	return leaders
}

func (c *campaign) review() {
	leaders := c.leaders()
	c.mostLeaders = max(c.mostLeaders, len(leaders))
	c.agreed = c.enrolling == 0 && len(leaders) == 1 && leaders[0].role == election.Candidate &&
		!slices.ContainsFunc(c.nodes, func(n *knowsNode) bool {
			return !n.crashed && n.role != election.Bystander && n.leader != leaders[0].id
		})
}

func (c *campaign) settle(ctx context.Context) error {
	return c.runUntil(ctx, settleTime, func() bool { return c.agreed })
}

// crashSome stops count nodes, each up to ten steps after the last. A leader goes
// first, and otherwise candidates and others take turns.
func (c *campaign) crashSome(ctx context.Context, candidates []int, count int) error {
	for i := range count {
		c.run(c.upTo(10 * step))
		victim := c.nodes[candidates[i]]
		if leaders := c.leaders(); len(leaders) > 0 {
			victim = leaders[0]
		} else if i%2 == 1 {
			victim = c.nodes[c.rng.IntN(len(c.nodes))]
		}
		for victim.crashed {
			victim = c.nodes[c.rng.IntN(len(c.nodes))]
		}
		c.crash(victim)
	}
	return ctx.Err()
}

// crash stops a node. Those who knew it learn whom it knew, as gossip would teach
// them, so the survivors stay connected. Nobody is told of the crash.
func (c *campaign) crash(victim *knowsNode) {
	victim.crashed = true
	for _, n := range c.nodes {
		if n.knows.Has(victim.id) {
			n.knows = n.knows.Plus(victim.knows).Minus(wave.Set{n.id})
		}
	}
	c.review()
}
