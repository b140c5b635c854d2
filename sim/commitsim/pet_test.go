package commitsim

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/pet"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

var trials = flag.Int("trials", 300, "how many computations each column of the PET tables is measured with")

const mostThreads = 6

// petWorld is the paper's model: each site is a group on machines of its own,
// and the threads' home does not fail. Nobody is told of a failure.
type petWorld struct {
	*world
	home         *host
	computations int
}

func newPETWorld(seed uint64, replicas, sites int) *petWorld {
	w := newWorld(seed, Options{})
	w.plan = plan{latency: time.Millisecond, sync: time.Millisecond}
	w.addHosts(replicas*sites + 1)
	for site := range sites {
		hosts := w.hosts[1+site*replicas:][:replicas]
		w.form(w.found(fmt.Sprint("g", site), hosts[0]), members{hosts, commit.NewMembership})
	}
	return &petWorld{world: w, home: w.hosts[0]}
}

type chooser func(rank int, group string, replicas []string) string

func (w *petWorld) atRandom(_ int, _ string, replicas []string) string {
	return replicas[w.rand.IntN(len(replicas))]
}

func byTheRules() chooser {
	homes := slices.Repeat([]string{"home"}, mostThreads)
	routes := map[int]*pet.Route{}
	return func(rank int, group string, replicas []string) string {
		if routes[rank] == nil {
			routes[rank] = pet.NewRoute(homes, rank)
		}
		return routes[rank].Choose(group, replicas, func(string) bool { return true })
	}
}

// compute runs one computation over all sites, with no retry. It returns the
// rank of the thread that committed, or mostThreads.
func (w *petWorld) compute(choose chooser) (winner int) {
	w.computations++
	txn := &kithv1.TxnRequest{Group: w.groups[0].name}
	for _, g := range w.groups {
		add := &kithv1.Step_Call{Call: &kithv1.CallStep{Op: "counter.add", Args: []byte("1")}}
		txn.Steps = append(txn.Steps, &kithv1.Step{Group: g.name, Name: fmt.Sprint(w.computations), Action: add})
	}
	ended := false
	w.spawn(w.home, func() {
		defer func() { ended = true }()
		client, ctx := w.home.client(), w.timeout(5*time.Second)
		for winner = 0; winner < mostThreads; winner++ {
			if effects, err := client.Evaluate(ctx, txn, w.reader(winner, choose)); err == nil {
				if _, err := client.Commit(ctx, client.NewRequest(), txn.Group, effects); err != nil {
					winner = mostThreads
				}
				break
			}
		}
	})
	if !w.run(progressLimit, func() bool { return ended }) {
		w.failf("a computation does not end")
	}
	return winner
}

func (w *petWorld) reader(rank int, choose chooser) objects.Reader {
	return func(group, key string) (entry *objectpb.Entry, err error) {
		g := w.groupNamed(group)
		var names []string
		for _, r := range g.members() {
			names = append(names, r.host.name)
		}
		node := w.hostNamed(choose(rank, group, names)).replicaOf(g).node
		if node == nil {
			return nil, errors.New("the machine is down")
		}
		failed := node.Peek(func(v *commit.View) { entry, err = objects.Visible(v, key) })
		return entry, errors.Join(err, failed)
	}
}

// trial fails machines at random, and computes once with each way of choosing.
func (w *petWorld) trial(availability float64) (random, rules int) {
	machines := w.hosts[1:]
	for _, h := range machines {
		if !w.chance(availability) {
			h.crash()
		}
	}
	random, rules = w.compute(w.atRandom), w.compute(byTheRules())
	for _, h := range machines {
		w.restart(h)
	}
	w.run(time.Second, func() bool { return false })
	return random, rules
}

// measurePET returns, for each number of threads, the share of computations that commit.
func measurePET(t *testing.T, replicas, sites int, availability float64) (random, rules [mostThreads + 1]float64) {
	const trialsPerWorld = 25 // the oracle's checks slow down as a world ages
	for done := 0; done < *trials; {
		w := newPETWorld(*firstSeed+uint64(done), replicas, sites)
		for end := min(done+trialsPerWorld, *trials); done < end; done++ {
			randomWinner, rulesWinner := w.trial(availability)
			for threads := 1; threads <= mostThreads; threads++ {
				if randomWinner < threads {
					random[threads] += 1 / float64(*trials)
				}
				if rulesWinner < threads {
					rules[threads] += 1 / float64(*trials)
				}
			}
		}
		w.stopAll()
		if w.failure != nil {
			t.Fatal(w.failure)
		}
	}
	return random, rules
}

func TestPETCommitsAsOftenAsThePapersTablesSay(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs hundreds of trials to say anything")
	}
	var gain, worst float64
	for _, sites := range []int{1, 3} {
		for _, replicas := range []int{3, 5} {
			for _, availability := range []float64{0.9, 0.99} {
				random, rules := measurePET(t, replicas, sites, availability)
				for threads := 1; threads <= mostThreads; threads++ {
					want, n := pet.Success(replicas, sites, threads, availability), float64(*trials)
					// One more failure is allowed for, since near 1 the normal approximation is poor.
					deviation := math.Sqrt(want*(1-want)/n) + 1/n
					line := fmt.Sprintf("l=%d N=%d p=%v m=%d: table %.4f, random %.4f, rules %.4f", sites, replicas, availability, threads, want, random[threads], rules[threads])
					t.Log(line)
					if math.Abs(random[threads]-want) > 3.5*deviation || rules[threads] < want-3.5*deviation {
						t.Errorf("beyond sampling error: %s", line)
					}
					gain, worst = gain+rules[threads]-random[threads], max(worst, math.Abs(random[threads]-want)/deviation)
				}
			}
		}
	}
	t.Logf("random choice is at most %.1f standard deviations from the tables", worst)
	if gain <= 0 {
		t.Errorf("the rules do no better than random choice: %.4f in sum", gain)
	}
}
