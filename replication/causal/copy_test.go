package causal

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/causalcheck"
	"example.com/kith/internal/store"
	pb "example.com/kith/replication/causal/causalpb"
)

var errInjected = errors.New("an injected fault")

type memoryDisk struct {
	values map[string][]byte
	fails  func() bool
}

func (d *memoryDisk) Get(key []byte) ([]byte, bool, error) {
	value, found := d.values[string(key)]
	return value, found, nil
}

func (d *memoryDisk) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	for _, key := range slices.Sorted(maps.Keys(d.values)) {
		if strings.HasPrefix(key, string(prefix)) && key >= string(from) && !visit([]byte(key), d.values[key]) {
			break
		}
	}
	return nil
}

func (d *memoryDisk) Write(ops ...store.Op) error {
	if d.fails != nil && d.fails() {
		return errInjected
	}
	for _, op := range ops {
		if d.values[string(op.Key)] = op.Value; op.Delete {
			delete(d.values, string(op.Key))
		}
	}
	return nil
}

func (*memoryDisk) Space() store.Space { return store.Roomy }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCopy(consistency api.Consistency, now func() time.Time) *localCopy {
	return must(createCopy(&memoryDisk{values: map[string][]byte{}}, &pb.Group{Consistency: string(consistency)}, now))
}

func (c *localCopy) restarted() *localCopy {
	next := must(openCopy(c.disk, c.id, c.group, c.now))
	next.perPage = c.perPage
	return next
}

func (c *localCopy) put(name, value string) uint64 {
	return must(c.write(&change{name: name, value: []byte(value)})).Version
}

func (c *localCopy) pullAll(from *localCopy) { must(c.pull(nil, from.page)) }

func (c *localCopy) contents() (all []string) {
	page, _, _ := c.list("", "", maxScanned)
	for _, w := range page {
		all = append(all, fmt.Sprint(nameOf(w), "=", string(must(c.get(nameOf(w))).Value)))
	}
	return all
}

// fleet is copies with clocks that disagree, whose pulls are interleaved with all else.
type fleet struct {
	rng      *rand.Rand
	copies   []*localCopy
	cursors  map[[2]int]*pb.Cursor
	pulling  map[int]int
	sessions [][]causalcheck.Op
	faulty   bool
}

func (f *fleet) fails() bool { return f.faulty && f.rng.IntN(20) == 0 }

func (f *fleet) step(depth int) {
	i, key := f.rng.IntN(len(f.copies)), fmt.Sprint("k", f.rng.IntN(10))
	switch c, dice := f.copies[i], f.rng.IntN(20); {
	case dice < 7:
		ch := &change{name: key, value: fmt.Append(nil, f.rng.Uint64()), delete: dice == 0}
		if ch.delete {
			ch.value = nil
		}
		if receipt, err := c.write(ch); err == nil && (!ch.delete || receipt.Found) {
			f.note(i, true, key, must(c.head(objectPrefix+key)))
		}
	case dice < 16:
		if w, err := c.get(key); err == nil {
			f.note(i, false, key, w)
		}
	case dice == 16 && f.pulling[i] == 0:
		f.copies[i] = c.restarted()
	case depth < 3:
		f.pull(i, f.rng.IntN(len(f.copies)), depth)
	}
}

func (f *fleet) note(i int, write bool, key string, w *pb.Write) {
	op := causalcheck.Op{Write: write, Key: key, Version: w.Version}
	if w.Version != 0 {
		op.Value = fmt.Sprint(w.Writer, w.Version)
	}
	f.sessions[i] = append(f.sessions[i], op)
}

func (f *fleet) pull(to, from, depth int) {
	f.pulling[to]++
	f.cursors[[2]int{to, from}], _ = f.copies[to].pull(f.cursors[[2]int{to, from}], func(pull *pb.Pull) (*pb.Page, error) {
		page, err := f.copies[from].page(pull)
		for f.faulty && f.rng.IntN(2) == 0 {
			f.step(depth + 1)
		}
		if f.fails() {
			err = errInjected
		}
		return page, err
	})
	f.pulling[to]--
}

// runFleet returns the history, once it has checked that the copies converge.
func runFleet(t *testing.T, consistency api.Consistency, seed uint64) [][]causalcheck.Op {
	const size = 4
	f := &fleet{rng: rand.New(rand.NewPCG(seed, 0)), cursors: map[[2]int]*pb.Cursor{}, pulling: map[int]int{}, sessions: make([][]causalcheck.Op, size)}
	for range size {
		c := newCopy(consistency, func() time.Time { return versionZero.Add(time.Duration(f.rng.Int64N(int64(time.Hour)))) })
		c.perPage, c.disk.(*memoryDisk).fails = 2, f.fails
		f.copies = append(f.copies, c)
	}
	f.faulty = true
	for range 300 {
		f.step(0)
	}
	f.faulty = false
	for i := range 2 * size {
		f.pull((i+1)%size, i%size, 0)
	}
	latest := map[string]uint64{}
	for _, op := range slices.Concat(f.sessions...) {
		latest[op.Key] = max(latest[op.Key], op.Version)
	}
	for _, c := range f.copies {
		for key, version := range latest {
			if got := must(c.get(key)); got.Version != version || !slices.Equal(c.contents(), f.copies[0].contents()) {
				t.Fatalf("seed %d: %s ends as %v in place of version %d, among %v", seed, key, got, version, c.contents())
			}
		}
	}
	return f.sessions
}

func seeds() uint64 {
	if testing.Short() {
		return 20
	}
	return 60
}

func TestCausalCopiesKeepCausalOrderAndConverge(t *testing.T) {
	for seed := range seeds() {
		if err := causalcheck.Causal(runFleet(t, api.Causal, seed)); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestSlowCopiesKeepOnlyEachObjectsOrder(t *testing.T) {
	uncausal := 0
	for seed := range seeds() {
		history := runFleet(t, api.Slow, seed)
		if err := causalcheck.Slow(history); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if causalcheck.Causal(history) != nil {
			uncausal++
		}
	}
	if uncausal == 0 {
		t.Fatal("no slow history breaks causal order, so this workload proves nothing of causal groups")
	}
}

func TestARequestAppliesOnceForADay(t *testing.T) {
	now := versionZero.Add(day + 23*time.Hour)
	clock := func() time.Time { return now }
	a, b := newCopy(api.Causal, clock), newCopy(api.Causal, clock)
	request := func(value string) *change { return &change{name: "k", value: []byte(value), requestID: "id"} }
	first := must(a.write(request("first")))
	a.put("k", "second")
	b.pullAll(a)
	now = now.Add(day)
	if err := b.dropOldReceipts(); err != nil || must(b.write(request("first"))).Version != first.Version || b.contents()[0] != "k=second" {
		t.Fatalf("a repeat leaves %v, %v", b.contents(), err)
	}
	if _, err := b.write(request("other")); !errors.Is(err, api.ErrInvalid) {
		t.Fatalf("another request under the id: %v", err)
	}
	now = now.Add(day)
	disk := b.disk.(*memoryDisk)
	if err := b.dropOldReceipts(); err != nil || len(disk.values) != 5 { // the group, its progress, and three for the object
		t.Fatalf("%v leaves %q", err, slices.Sorted(maps.Keys(disk.values)))
	}
	if err := b.drop(); err != nil || len(disk.values) > 0 {
		t.Fatalf("%v leaves %d keys", err, len(disk.values))
	}
	if _, err := b.get("k"); !errors.Is(err, errDropped) {
		t.Fatalf("a dropped copy answers with %v", err)
	}
}

func TestACopyThatWasRolledBackGetsItsOwnWritesAgain(t *testing.T) {
	a, b := newCopy(api.Causal, time.Now), newCopy(api.Causal, time.Now)
	saved := maps.Clone(a.disk.(*memoryDisk).values)
	a.put("lost", "1")
	cursor := must(b.pull(nil, a.page))
	a.disk.(*memoryDisk).values = saved
	a = a.restarted()
	a.put("new", "2")
	must(b.pull(cursor, a.page))
	if a.pullAll(b); !slices.Equal(a.contents(), []string{"lost=1", "new=2"}) {
		t.Fatal(a.contents())
	}
}

func TestForgottenWritersLoseNothing(t *testing.T) {
	away, a := newCopy(api.Causal, time.Now), newCopy(api.Causal, time.Now)
	away.put("old", "v")
	for i := range maxWriters + 10 {
		a = a.restarted()
		a.put(fmt.Sprint("k", i), "v")
	}
	a.pullAll(away)
	away.pullAll(a)
	if got := a.contents(); len(got) != maxWriters+11 || !slices.Equal(got, away.contents()) {
		t.Fatalf("the copies have %d and %d objects", len(got), len(away.contents()))
	}
	if seen := a.progress.Seen; len(seen) != maxWriters || lacks(seen, away.progress.Seen) || lacks(away.progress.Seen, seen) {
		t.Fatalf("%d writers are remembered, or the two would never stop pulling", len(seen))
	}
}
