package sim

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/discovery/search"
)

func locationOptions(seed uint64, peers, groups, table, resources int) LocationOptions {
	return LocationOptions{Network: Network{Peers: peers, Seed: seed, Topology: "random", RTT: 20 * time.Millisecond}, Groups: groups, Table: table, Resources: resources}
}

func filledNet(t *testing.T, o LocationOptions) (*locationNet, []string) {
	n := newLocationNet(o.Network, o.Groups, o.Table)
	return n, n.fill(t.Context(), o)
}

type lookupOutcome struct {
	holders  []string
	steps    []locate.Step
	messages int
	took     time.Duration
}

func (s *locationSite) await(name string, strategy locate.Strategy, first bool) (o lookupOutcome) {
	done := false
	s.lookUp(locate.Query{Key: locate.Key{Name: name}, Strategy: strategy, First: first, Explain: true}, func(found []*locatepb.Location, steps []locate.Step, took time.Duration) {
		done, o.steps, o.took = true, steps, took
		for _, at := range found {
			o.holders = append(o.holders, string(at.GetHolder()))
		}
		for _, step := range steps {
			o.messages += step.Messages
		}
	})
	for !done {
		s.net.run(5 * time.Millisecond)
	}
	return o
}

func (o lookupOutcome) did(action string) bool {
	return slices.ContainsFunc(o.steps, func(s locate.Step) bool { return s.Action == action })
}

// move does what the driver does: the old holder lets go once the new one can be found.
func (s *locationSite) move(name string, to *locationSite) {
	key := locate.Key{Name: name}
	to.add(name)
	to.machine.Adopted(key, s.machine.Usage(key))
	to.flush()
	s.net.run(s.net.topo.delay(s.index, to.index))
	s.machine.Moved(s.net.now, key, to.machine.Self)
	s.flush()
}

// missed looks up all the names at once.
func (s *locationSite) missed(names []string, strategy locate.Strategy) (count int) {
	for _, name := range names {
		s.lookUp(locate.Query{Key: locate.Key{Name: name}, Strategy: strategy}, func(found []*locatepb.Location, _ []locate.Step, _ time.Duration) {
			if len(found) == 0 {
				count++
			}
		})
	}
	for len(s.waiting) > 0 {
		s.net.run(lookupTick)
	}
	return count
}

func TestLocationCostIsWithinThePapersBounds(t *testing.T) {
	t.Parallel()
	for groups, want := range map[int][2]float64{20: {9.725, 9.93875}, 50: {4.4, 4.5183}, 100: {2.665, 2.70825}, 200: {1.805, 1.805}} {
		if testing.Short() && groups > 50 {
			continue
		}
		const rounding = 1e-9
		r, err := Location(t.Context(), locationOptions(1, 20, groups, 10, 0))
		if err != nil || math.Abs(r.Lower-want[0])+math.Abs(r.Upper-want[1]) > rounding ||
			r.FindCost < want[0]-rounding || r.FindCost > want[1]+rounding || r.Missed > 0 || r.LargestTable != 10 {
			t.Errorf("got %+v (%v), want a cost in %v", r, err, want)
		}
	}
}

func TestLocationCostAtLowLoad(t *testing.T) {
	t.Parallel()
	sum := 0.0
	for seed := range uint64(20) {
		r, err := Location(t.Context(), locationOptions(seed, 20, 50, 50, 100))
		if err != nil || math.Abs(r.Estimate-3.5272801516) > 1e-9 {
			t.Fatalf("%+v, %v", r, err)
		}
		sum += r.FindCost / r.Estimate / 20
	}
	if math.Abs(sum-1) > 0.05 {
		t.Errorf("the cost is %.3f times the estimate", sum)
	}
}

func TestTablesSettleAndNothingIsMissedUnderLoss(t *testing.T) {
	t.Parallel()
	for seed := range uint64(5) {
		o := locationOptions(seed, 12, 40, 5, 300)
		o.Loss = 0.1
		if r, err := Location(t.Context(), o); err != nil || r.Missed > 0 || r.LargestTable > 5 {
			t.Errorf("seed %d: %+v, %v", seed, r, err)
		}
	}
}

func TestSmallNetworkExceedsMAndShedsAsItGrows(t *testing.T) {
	t.Parallel()
	o := locationOptions(1, 10, 32, 4, 0)
	n := newLocationNet(o.Network, o.Groups, o.Table)
	for _, s := range n.sites[2:] {
		s.deadAt = 0
	}
	var names []string
	for i := range 200 {
		names = append(names, fmt.Sprint(i))
		n.sites[0].add(names[i])
	}
	n.run(5 * time.Second)
	if missed := n.sites[1].missed(names, locate.Group); missed > 0 || n.largestTable() < 16 {
		t.Fatalf("two peers miss %d, with up to %d groups", missed, n.largestTable())
	}
	for _, s := range n.sites[2:] {
		s.deadAt = locate.Never
	}
	for end := n.now + 30*time.Second; n.now < end; n.run(300 * time.Millisecond) {
		if missed := n.sites[1].missed(names, locate.Group); missed > 0 {
			t.Fatalf("%d missed during the handovers", missed)
		}
	}
	if n.largestTable() > 4 {
		t.Errorf("ten peers have up to %d groups", n.largestTable())
	}
}

func TestLosingAThirdHealsAndTheDeadsEntriesGo(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		o := locationOptions(seed, 30, 64, 4, 0)
		n := newLocationNet(o.Network, o.Groups, o.Table)
		var living, dead []string
		for i := range 600 {
			name := fmt.Sprint(i)
			n.sites[i%30].add(name)
			if i%30 < 20 {
				living = append(living, name)
			} else {
				dead = append(dead, name)
			}
			n.run(10 * time.Millisecond)
		}
		n.run(20 * time.Second)
		for _, victim := range n.sites[20:] {
			victim.down, victim.deadAt = true, n.now+3*time.Second
			for _, s := range n.sites[:20] {
				n.after(3*time.Second, func() {
					s.machine.Lost(victim.machine.Self)
					s.flush()
				})
			}
		}
		killed := n.now
		if missed := n.sites[0].missed(living, locate.Auto); missed > 0 || n.now-killed >= 10*time.Second {
			t.Errorf("seed %d: at once, %d are missed in %v", seed, missed, n.now-killed)
		}
		n.run(killed + 8*time.Second - n.now)
		if missed := n.sites[1].missed(living, locate.Group); missed > 0 {
			t.Errorf("seed %d: after 8 s, multicast alone misses %d", seed, missed)
		}
		n.run(time.Minute)
		leads := 0
		n.observe = func(msg *locatepb.Message, _ bool) { leads += len(msg.GetAnswer().GetLeads()) }
		if missed := n.sites[2].missed(dead, locate.Group); missed != len(dead) || leads > 0 || n.largestTable() > 4 {
			t.Errorf("seed %d: later, %d of the dead are found, with %d leads and up to %d groups", seed, len(dead)-missed, leads, n.largestTable())
		}
	}
}

func TestRefreshRestoresWhatARegistrarForgot(t *testing.T) {
	t.Parallel()
	n, _ := filledNet(t, locationOptions(1, 8, 16, 3, 100))
	var names []string
	for i := range 40 {
		names = append(names, fmt.Sprint("of 0, ", i))
		n.sites[0].add(names[len(names)-1])
	}
	n.run(10 * time.Second)
	for _, s := range n.sites[2:] { // they restart, and nobody notices
		s.machine, s.told = locate.New(s.machine.Config), make([]byte, len(s.told))
	}
	if n.sites[1].missed(names, locate.Group) == 0 {
		t.Fatal("nothing was lost")
	}
	n.run(12 * time.Second)
	if missed := n.sites[1].missed(names, locate.Group); missed > 0 {
		t.Errorf("%d are still missing", missed)
	}
}

func TestLookupsDuringMovesDoNotMiss(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		n, _ := filledNet(t, locationOptions(seed, 10, 16, 2, 60))
		holder, lookups := n.sites[0], 0
		holder.add("rover")
		n.run(time.Second)
		moving := true
		n.every(0, 7*time.Millisecond, func() bool {
			q := locate.Query{Key: locate.Key{Name: "rover"}, Strategy: []locate.Strategy{locate.Auto, locate.Group}[lookups%2]}
			lookups++
			n.sites[n.rng.IntN(10)].lookUp(q, func(found []*locatepb.Location, _ []locate.Step, _ time.Duration) {
				if len(found) == 0 {
					t.Errorf("seed %d: a lookup by %s missed", seed, q.Strategy)
				}
			})
			return moving
		})
		for range 60 {
			next := n.sites[(holder.index+1+n.rng.IntN(9))%10]
			holder.move("rover", next)
			holder = next
			n.run(n.upTo(100 * time.Millisecond))
		}
		moving = false
		n.run(2 * lookupLimit)
	}
}

func TestHintsAreConfirmedAndChainsCompressed(t *testing.T) {
	t.Parallel()
	n, _ := filledNet(t, locationOptions(1, 10, 16, 2, 60))
	first, second := n.sites[8], n.sites[9]
	n.sites[0].add("rover")
	n.run(time.Second)
	first.await("rover", locate.Auto, false)
	second.await("rover", locate.Auto, false)
	if o := first.await("rover", locate.Auto, true); o.did("multicast") || !o.did("hint") || len(o.holders) != 1 {
		t.Errorf("with a good hint: %+v", o)
	}
	for i := range 4 {
		n.sites[i].move("rover", n.sites[i+1])
	}
	n.run(2 * time.Minute) // the old holders' entries expire
	if o := first.await("rover", locate.Hint, false); !slices.Equal(o.holders, []string{"4"}) || o.messages != 2*5+3 {
		t.Errorf("along the chain: %+v", o)
	}
	n.run(time.Second)
	if o := second.await("rover", locate.Hint, false); !slices.Equal(o.holders, []string{"4"}) || o.messages != 2*2 {
		t.Errorf("after compression: %+v", o)
	}
	n.sites[4].machine.Delete(locate.Key{Name: "rover"})
	if o := first.await("rover", locate.Auto, true); len(o.holders) > 0 {
		t.Errorf("a stale hint was returned: %+v", o)
	}
}

func TestSerialSearchCostsWhatThePaperSays(t *testing.T) {
	t.Parallel()
	const peers, names = 16, 1500
	n, _ := filledNet(t, locationOptions(1, peers, 4, 4, 1))
	requests, references := 0, 0
	n.observe = func(msg *locatepb.Message, _ bool) {
		if msg.GetFind() != nil {
			requests++
		} else if msg.GetRefer() != nil {
			references++
		}
	}
	for i := range names {
		n.sites[0].add(fmt.Sprint(i))
		if o := n.sites[1+i%(peers-1)].await(fmt.Sprint(i), locate.Serial, false); len(o.holders) != 1 {
			t.Fatalf("%+v", o)
		}
	}
	if mean, want := float64(requests)/names, search.SerialCost(peers, 1); math.Abs(mean/want-1) > 0.05 {
		t.Errorf("a first search takes %.2f requests, want %.2f", mean, want)
	}
	if want := names * (search.References(peers, 1) - 1); references != want {
		t.Errorf("%d references were left, want %d", references, want)
	}

	// A name that is searched for often and never moves becomes known to all.
	for i := range 10 {
		n.sites[1+i].await("0", locate.Serial, false)
	}
	if o := n.sites[15].await("0", locate.Serial, false); o.messages != 2 {
		t.Errorf("after ten searches: %+v", o)
	}
}

func TestInformedSearchesBeatTheUninformed(t *testing.T) {
	t.Parallel()
	messages := map[locate.Strategy]int{}
	n, _ := filledNet(t, locationOptions(1, 60, 4, 4, 1))
	for i := range 30 {
		for _, strategy := range []locate.Strategy{locate.Serial, locate.Polling, locate.Traversal} {
			name := fmt.Sprint(strategy, i)
			n.sites[1+i].add(name)
			n.run(time.Second)
			n.sites[0].await(name, locate.Group, false)
			o := n.sites[0].await(name, strategy, false)
			messages[strategy] += o.messages
			if len(o.holders) != 1 {
				t.Fatalf("%s: %+v", strategy, o)
			}
		}
	}
	if serial := messages[locate.Serial]; messages[locate.Polling] > serial/4 || messages[locate.Traversal] > serial/4 {
		t.Errorf("messages: %v", messages)
	}
}

func TestSearchGetsPastPeersThatAreDown(t *testing.T) {
	t.Parallel()
	n, _ := filledNet(t, locationOptions(1, 40, 4, 4, 1))
	for _, s := range n.sites[30:] {
		s.down, s.deadAt = true, n.now+time.Hour
	}
	for i, strategy := range slices.Repeat([]locate.Strategy{locate.Serial, locate.Polling, locate.Traversal}, 3) {
		n.sites[1+i].add(fmt.Sprint(i))
		if o := n.sites[0].await(fmt.Sprint(i), strategy, true); len(o.holders) != 1 {
			t.Errorf("%s: %+v", strategy, o)
		}
	}
}

func TestPeersThatPublishTogetherStayNearM(t *testing.T) {
	t.Parallel()
	n := newLocationNet(locationOptions(1, 20, 128, 16, 0).Network, 128, 16)
	var names []string
	for i := range 2000 {
		names = append(names, fmt.Sprint(i))
		n.sites[i%20].machine.Put(&locatepb.Location{Name: names[i]})
	}
	for _, s := range n.sites {
		s.flush()
	}
	for ; n.now < 5*time.Second; n.run(50 * time.Millisecond) {
		if size := n.largestTable(); size > 17 {
			t.Fatalf("a table has %d groups after %v", size, n.now)
		}
	}
	if missed := n.sites[0].missed(names, locate.Group); missed > 0 {
		t.Errorf("%d are missed", missed)
	}
}
