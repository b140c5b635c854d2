// Package nodesim runs whole nodes in one process and in virtual time, under the
// work, faults and operator's acts that a seed chooses, and checks what the
// documentation promises. A feature joins with one file that calls addWorkload
// or addAct. See docs/internals/simulation.md.
package nodesim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// A workload prepares its objects in a sound network, and starts its clients with
// world.client. Its check runs once they have stopped and the faults have ended.
type workload func(w *world) (check func())

// An act is one step of the schedule: a fault, or something that an operator does.
type act struct {
	weight int
	do     func(w *world)
}

var (
	workloads = map[string]workload{}
	acts      = map[string]act{}
)

func addWorkload(name string, start workload) bool {
	workloads[name] = start
	return true
}

func addAct(name string, weight int, do func(*world)) bool {
	acts[name] = act{weight, do}
	return true
}

// groups exist in every run.
var groups = []string{api.MainGroup, "red", orderedGroup}

// orderedGroup is ordered with an even seed, and otherwise strict.
const orderedGroup = "blue"

// world is one run. Its methods that choose or act belong to the schedule's
// goroutine; clients use those in clients.go.
type world struct {
	t       *testing.T
	rand    *rand.Rand
	journal *journal
	links   *links
	faults  *faults
	ordered bool

	working     context.Context // ends when the clients are to stop
	stopWorking context.CancelFunc
	clients     sync.WaitGroup
	background  sync.WaitGroup

	mu       sync.Mutex
	machines []*machine
	resets   []*reset

	backups map[string][]byte
	// fragile says that a group may have no replica to spare until the next settle.
	fragile bool
	// clocksWereSet says that the schedule has made some machine's clock wrong.
	clocksWereSet bool
}

// Run simulates one seed. The seed decides the schedule, but not the order in
// which goroutines run, so a failure comes with a journal of what happened.
func Run(t *testing.T, seed uint64) {
	simulate(t, seed, func(w *world) {
		checks := w.startWorkloads()
		w.followSchedule()
		w.calm()
		w.stopWorking()
		w.clients.Wait()
		for _, check := range checks {
			check()
		}
		w.checkRest()
	})
}

// simulate founds a network, lets a scenario use it, and shuts it down.
func simulate(t *testing.T, seed uint64, scenario func(*world)) {
	j := newJournal(t)
	defer j.reportFailure(seed)
	defer j.watchForHang(seed)()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(firstDay))
		w := &world{t: t, rand: rand.New(rand.NewPCG(seed, 0)), journal: j, ordered: seed%2 == 0, backups: map[string][]byte{}}
		w.links, w.faults = newLinks(w.rand), newFaults()
		w.working, w.stopWorking = context.WithCancel(context.Background())
		defer w.shutDown()
		w.found()
		scenario(w)
	})
}

// firstDay is when every run begins. Kith refuses to found a group in the year
// 2000, in which virtual time does.
var firstDay = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

func (w *world) found() {
	w.must("start the founder", w.newMachine().found())
	for range 2 + w.rand.IntN(3) {
		m := w.newMachine()
		w.must("join "+m.name, m.join(w.machines[0].client()))
	}
	for _, group := range groups[1:] {
		w.createGroup(group)
	}
	w.settle()
}

func (w *world) createGroup(name string) {
	settings := client.GroupSettings{Replicas: new(2 + w.rand.IntN(2)), ReplaceAfter: new(pick(w.rand, 15*time.Second, 5*time.Minute))}
	if w.isOrdered(name) {
		settings.Consistency = api.Ordered
	}
	w.note("create %s with %d replicas, replaced after %v; ordered: %v", name, *settings.Replicas, *settings.ReplaceAfter, w.isOrdered(name))
	tries := 0
	w.insist("create "+name, func(ctx context.Context, c *client.Client) error {
		_, err := c.CreateGroup(ctx, name, settings)
		if tries++; tries > 1 && errors.Is(err, api.ErrCondition) { // an earlier try did
			return nil
		}
		return err
	})
}

func (w *world) isOrdered(group string) bool { return w.ordered && group == orderedGroup }

// strictGroups are those that hold large objects.
func (w *world) strictGroups() []string { return slices.DeleteFunc(slices.Clone(groups), w.isOrdered) }

// some returns about two thirds of the names. Runs that lack some things reach
// states that the others keep them from.
func some[T any](r *rand.Rand, byName map[string]T) []string {
	all := slices.Sorted(maps.Keys(byName))
	sure := pick(r, all...)
	return slices.DeleteFunc(all, func(name string) bool { return r.IntN(3) == 0 && name != sure })
}

func (w *world) startWorkloads() (checks []func()) {
	for _, name := range some(w.rand, workloads) {
		w.note("work: %s", name)
		checks = append(checks, workloads[name](w))
	}
	if w.ordered {
		checks = append(checks, followRevisions(w))
	}
	return checks
}

func (w *world) followSchedule() {
	const steps = 12
	var lots []string
	for _, name := range some(w.rand, acts) {
		lots = append(lots, slices.Repeat([]string{name}, acts[name].weight)...)
	}
	for range steps {
		time.Sleep(between(w.rand, 0, 3*time.Second))
		if w.t.Failed() {
			w.t.FailNow()
		}
		name := pick(w.rand, lots...)
		w.note("next: %s", name)
		acts[name].do(w)
	}
	time.Sleep(3 * time.Second)
}

func (w *world) shutDown() {
	w.stopWorking()
	w.faults.end()
	for _, m := range w.all() {
		m.stop()
	}
	w.clients.Wait()
	w.background.Wait()
	// The libraries' last timers run out. A goroutine that is left then fails the test.
	time.Sleep(5 * time.Minute)
}

// note adds a line to the schedule.
func (w *world) note(format string, args ...any) { w.journal.add(true, fmt.Sprintf(format, args...)) }

// trace adds a line that only the whole journal has.
func (w *world) trace(format string, args ...any) { w.journal.add(false, fmt.Sprintf(format, args...)) }

// failf reports a broken promise.
func (w *world) failf(format string, args ...any) {
	w.note("FAILED: %.300s", fmt.Sprintf(format, args...))
	w.t.Errorf(format, args...)
}

// must ends the run if something failed that had to work.
func (w *world) must(what string, err error) {
	if err != nil {
		w.failf("cannot %s: %v", what, err)
		w.t.FailNow()
	}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func shuffled[T any](r *rand.Rand, list []T) []T {
	list = slices.Clone(list)
	r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)/1e6))*time.Millisecond
}
