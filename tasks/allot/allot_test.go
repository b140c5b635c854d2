package allot

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const tick = 10 * time.Millisecond

// submitter has runs of one size and length, and takes lead to turn an offer into a claimed task.
type submitter struct {
	name         string
	needs        Needs
	left         int
	from         time.Duration
	length, lead time.Duration
	starts       []time.Duration
}

type simRun struct {
	*submitter
	id          ID
	ready, ends time.Duration
	items       Items
}

// simulate runs submitters against a table until they are done or the time is up, and checks that
// nothing is held twice. It returns the share of the slots' time in use. change is called at each tick.
func simulate(t *testing.T, table *Table[string], limit time.Duration, change func(), submitters ...*submitter) (busy float64) {
	t.Helper()
	var runs []*simRun
	var now, used time.Duration
	for ; now < limit && (len(runs) > 0 || slices.ContainsFunc(submitters, func(s *submitter) bool { return s.left > 0 })); now += tick {
		change()
		runs = slices.DeleteFunc(runs, func(r *simRun) bool {
			late := r.items == nil && now > r.ready+MaxWait
			if late {
				r.left++
			}
			over := late || r.items != nil && r.ends <= now
			if over {
				table.Release(now, r.id)
			}
			return over
		})
		for _, s := range submitters {
			if now < s.from {
				continue
			}
			table.Want(s.name, s.needs, s.left, now+time.Second)
			for _, offer := range table.Offers(now, s.name) {
				if id, ok := table.Book(now, offer, s.needs, s.name); !ok || id != offer {
					t.Fatalf("%s was refused its offer", s.name)
				}
				s.left--
				runs = append(runs, &simRun{submitter: s, id: offer, ready: now + s.lead})
			}
		}
		held, holders, began := map[string]bool{}, 0, false
		for _, r := range runs {
			if r.items == nil && r.ready <= now {
				if items, ok := table.Take(now, r.id); ok {
					r.items, r.ends, r.starts, began = items, now+r.length, append(r.starts, now), true
				}
			}
			if r.items == nil {
				continue
			}
			holders, used = holders+1, used+tick
			for kind, n := range r.needs {
				if len(r.items[kind]) != n {
					t.Fatalf("%s needs %v and holds %v", r.name, r.needs, r.items)
				}
				for _, item := range r.items[kind] {
					if held[kind+item] {
						t.Fatalf("at %v, %s %s is held twice", now, kind, item)
					}
					held[kind+item] = true
				}
			}
		}
		if began && holders > table.slots {
			t.Fatalf("at %v, %d runs hold %d slots", now, holders, table.slots)
		}
	}
	return float64(used) / float64(now) / float64(table.slots)
}

func worker(slots, gpus int) *Table[string] {
	table := New[string](0)
	table.SetCapacity(slots, Items{"gpu": []string{"0", "1", "2", "3"}[:gpus]})
	return table
}

func TestALargeNeedIsNotStarvedAndLeavesTheSlotsToOthers(t *testing.T) {
	small := &submitter{name: "small", needs: Needs{"gpu": 1}, left: 1000, length: 700 * time.Millisecond}
	other := &submitter{name: "other", needs: Needs{"gpu": 1}, left: 1000, length: time.Second}
	plain := &submitter{name: "plain", left: 1000, length: 100 * time.Millisecond}
	large := &submitter{name: "large", needs: Needs{"gpu": 4}, left: 1, length: time.Second, from: 5 * time.Second}
	simulate(t, worker(6, 4), 20*time.Second, func() {}, small, other, plain, large)
	if len(large.starts) != 1 || large.starts[0] > large.from+4*time.Second {
		t.Fatalf("the large run began at %v", large.starts)
	}
	for i := 1; i < len(plain.starts); i++ {
		if gap := plain.starts[i] - plain.starts[i-1]; gap > 3*plain.length && plain.starts[i] > large.from {
			t.Fatalf("runs that need no GPU paused for %v", gap)
		}
	}
}

func TestSubmittersGetEqualShares(t *testing.T) {
	small := &submitter{name: "small", needs: Needs{"gpu": 1}, left: 10000, length: time.Second}
	large := &submitter{name: "large", needs: Needs{"gpu": 4}, left: 10000, length: time.Second}
	late := &submitter{name: "late", needs: Needs{"gpu": 1}, left: 1, length: time.Second, from: 30 * time.Second}
	simulate(t, worker(4, 4), time.Minute, func() {}, small, large, late)
	if a, b := len(small.starts), 4*len(large.starts); a < b-8 || b < a-8 || a < 100 {
		t.Errorf("the small runs had %d GPU seconds, and the large %d", a, b)
	}
	if len(late.starts) != 1 || late.starts[0] > late.from+3*time.Second {
		t.Errorf("a newcomer began at %v", late.starts)
	}
}

func TestTheNextRunIsBookedInTime(t *testing.T) {
	s := &submitter{name: "batch", left: 200, length: time.Second, lead: 250 * time.Millisecond}
	if busy := simulate(t, worker(4, 0), time.Hour, func() {}, s); busy < 0.97 || len(s.starts) != 200 {
		t.Errorf("%d runs kept the slots %.0f%% busy", len(s.starts), 100*busy)
	}
}

func TestAnOverdueRunCountsAgain(t *testing.T) {
	table, now := worker(1, 0), time.Duration(0)
	for i := range minSamples + 1 {
		id, _ := table.Book(now, 0, nil, "batch")
		now += 100 * time.Millisecond
		table.Take(now, id)
		now += time.Second
		if i < minSamples {
			table.Release(now, id)
		}
	}
	if early, late := table.WaitsFor(now, nil), table.WaitsFor(now+time.Second, nil); early != "" || late != "a free slot" {
		t.Errorf("at the expected end the next waits for %q, and later for %q", early, late)
	}
}

func TestNothingIsHeldTwiceWhileTheCapacityChanges(t *testing.T) {
	for seed := range uint64(20) {
		rng, table := rand.New(rand.NewPCG(seed, 0)), worker(4, 4)
		var submitters []*submitter
		for i := range 5 {
			submitters = append(submitters, &submitter{
				name: fmt.Sprint(i), needs: Needs{"gpu": rng.IntN(3), "seat": rng.IntN(2)}, left: 10,
				length: time.Duration(1+rng.IntN(50)) * tick, lead: time.Duration(rng.IntN(10)) * tick,
			})
		}
		simulate(t, table, time.Hour, func() {
			if rng.IntN(20) == 0 {
				gpus := []string{"0", "1", "2", "3"}
				rng.Shuffle(len(gpus), func(i, j int) { gpus[i], gpus[j] = gpus[j], gpus[i] })
				table.SetCapacity(1+rng.IntN(6), Items{"gpu": gpus[rng.IntN(5):], "seat": {"a"}})
			}
		}, submitters...)
		for _, s := range submitters {
			if len(s.starts) != 10 {
				t.Errorf("seed %d: of 10 runs that need %v, %d began", seed, s.needs, len(s.starts))
			}
		}
	}
}

func TestOffersAndWantsLapse(t *testing.T) {
	table := worker(1, 1)
	table.Want("gone", Needs{"gpu": 1}, 5, time.Second)
	offers := table.Offers(0, "gone")
	if _, ok := table.Book(0, 0, nil, ""); ok || len(offers) != 1 {
		t.Fatalf("with the offers %v, a newcomer was booked: %v", offers, ok)
	}
	if why := table.WaitsFor(0, Needs{"gpu": 1}); why != "1 free gpu" {
		t.Errorf("it waits for %q", why)
	}
	if _, ok := table.Book(OfferLife, 0, Needs{"gpu": 1}, ""); !ok {
		t.Error("a submitter that has gone keeps the slot")
	}
	if _, ok := table.Book(OfferLife, offers[0], nil, ""); ok {
		t.Error("an offer that had lapsed was honoured")
	}
}
