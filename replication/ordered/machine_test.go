package ordered

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

type memoryDisk map[string][]byte

func (d memoryDisk) Get(key string) ([]byte, bool, error) {
	value, found := d[key]
	return value, found, nil
}

func (d memoryDisk) Scan(start, end string, visit func(string, []byte) bool) error {
	for _, key := range slices.Sorted(maps.Keys(d)) {
		if start <= key && key < end && !visit(key, d[key]) {
			break
		}
	}
	return nil
}

func (d memoryDisk) apply(writes []commit.Write) {
	for _, w := range writes {
		if w.Delete {
			delete(d, w.Key)
		} else {
			d[w.Key] = w.Value
		}
	}
}

// lone is a group of one replica, in virtual time.
type lone struct {
	*Machine
	t       *testing.T
	disk    memoryDisk
	node    *commit.Node
	clock   time.Time
	program func(*Tx) error
}

func newLone(t *testing.T, tuning Tuning) *lone {
	g := &lone{t: t, disk: memoryDisk{}, clock: time.Unix(1e9, 0)}
	_, writes := commit.Found(commit.Addr{Peer: "a", Replica: 1}, commit.FirstEpoch, 0)
	g.disk.apply(append(writes, objects.NewLog(commit.FirstEpoch, 1)))
	g.start(tuning)
	return g
}

// start begins from the disk alone.
func (g *lone) start(tuning Tuning) {
	random := rand.New(rand.NewPCG(1, uint64(len(g.disk))))
	programs := map[string]Program{"test": func(tx *Tx, _ []byte) ([]byte, error) { return nil, g.program(tx) }}
	g.Machine = NewMachine(programs, tuning, func() time.Time { return g.clock }, random.Uint64)
	var err error
	g.node, err = commit.New(commit.Options{Self: commit.Addr{Peer: "a", Replica: 1}, Boot: random.Uint64(), Disk: g.disk, Rand: random, Changed: g.Changed}, g.clock)
	g.check(err)
	rebuilt, err := g.Rebuild(g.t.Context(), g.disk)
	g.check(err)
	g.Install(rebuilt)
	g.settle()
}

func (g *lone) check(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

// settle takes 50 ms, in which all is committed, stored and absorbed.
func (g *lone) settle() {
	for range 10 {
		g.clock = g.clock.Add(5 * time.Millisecond)
		g.node.Advance(g.clock)
		out, err := g.node.Flush()
		g.check(err)
		for _, writes := range out.Writes {
			g.disk.apply(writes)
		}
		if len(out.Writes) > 0 {
			g.node.Synced()
		}
		for g.Pending() {
			g.check(g.node.Peek(func(v *commit.View) { g.check(g.Absorb(v)) }))
		}
	}
}

// submit runs commands in one batch, and returns the first failure.
func (g *lone) submit(cmds ...*objectpb.Command) (failed error) {
	ops, _ := objects.NewOperations(nil)
	ops = ops.WithLog(func(v *commit.View, now time.Time, writer []byte) (objects.Log, error) {
		tx, err := g.Open(v, now, writer)
		return tx.Log(), err
	})
	left := len(cmds)
	for _, cmd := range cmds {
		g.node.Submit(ops.Job(cmd, func() time.Time { return g.clock }, func(result *objectpb.Result, err error) {
			failed, left = errors.Join(failed, err, objects.ReplyError(result.GetReply())), left-1
		}))
	}
	if g.settle(); left > 0 {
		g.t.Fatal("a command is not done")
	}
	return failed
}

func (g *lone) run(mode Mode, program func(*Tx) error) error {
	g.program = program
	return g.submit(ProgramCommand("test", mode, nil))
}

func (g *lone) write(program func(*Tx)) {
	g.t.Helper()
	g.check(g.run(Write, func(tx *Tx) error { program(tx); return nil }))
}

func (g *lone) put(key, value string) {
	g.write(func(tx *Tx) { tx.Put(key, []byte(value), 0) })
}

// keepUp does the upkeep that is due.
func (g *lone) keepUp(duty Duty) {
	duty.Wall = g.clock
	for range 100 {
		due, _ := g.Due(duty)
		if len(due) == 0 {
			return
		}
		g.check(g.submit(UpkeepCommand(due[0])))
	}
	g.t.Fatal("the upkeep does not end")
}

func (g *lone) fetch(key string) (commit.Object, bool) { return commit.Lookup(g.disk, key) }

func (g *lone) rows() (count int) {
	g.check(commit.Export(g.disk, rowPrefix, commit.PrefixEnd(rowPrefix), func(string, commit.Object) error { count++; return nil }))
	return count
}

// keysAt describes each key as key=value@created.version, or gives the error.
func keysAt(tx *Tx, revision int64) string {
	var keys []string
	err := tx.Range(Range{}, revision, func(it *Item) bool {
		value, _ := tx.Value(it)
		keys = append(keys, fmt.Sprintf("%s=%s@%d.%d", it.Key, value, it.Created, it.Version))
		return true
	})
	if err != nil {
		return err.Error()
	}
	return strings.Join(keys, " ")
}

func (g *lone) has(revision int64, want string) {
	g.t.Helper()
	if got := keysAt(g.Snapshot().Read(g.fetch), revision); got != want {
		g.t.Fatalf("at revision %d the keys are %q, not %q", revision, got, want)
	}
}

func (g *lone) isAt(revision int64) {
	g.t.Helper()
	if got := g.Snapshot().Revision(); got != revision {
		g.t.Fatalf("the revision is %d, not %d", got, revision)
	}
}

func TestATransactionTakesOneRevisionOrNone(t *testing.T) {
	g := newLone(t, Tuning{})
	g.write(func(tx *Tx) {
		tx.Put("a", []byte("1"), 0)
		tx.Put("b", []byte("2"), 0)
		if own := keysAt(tx, 0); own != "a=1@2.1 b=2@2.1" {
			t.Errorf("it sees %q of its own puts", own)
		}
	})
	g.write(func(tx *Tx) { tx.Delete(Prefix("none")) })
	g.write(func(tx *Tx) { tx.Grant(7, time.Second) })
	g.write(func(tx *Tx) { tx.Revoke(7) })
	if g.run(Write, func(tx *Tx) error { tx.Put("c", nil, 0); return errors.New("no") }) == nil {
		t.Error("a failure is not reported")
	}
	g.isAt(2)
	g.has(0, "a=1@2.1 b=2@2.1")
}

func TestEachWriteOfABatchSeesThoseBefore(t *testing.T) {
	g := newLone(t, Tuning{})
	g.program = func(tx *Tx) error {
		tx.Put("a", fmt.Append(nil, tx.Revision()), 0)
		return nil
	}
	g.check(g.submit(slices.Repeat([]*objectpb.Command{ProgramCommand("test", Write, nil)}, 5)...))
	g.isAt(6)
	g.has(4, "a=3@2.3")
}

func TestThePastIsReadUntilItIsCompacted(t *testing.T) {
	g := newLone(t, Tuning{RecentBytes: 1})
	g.put("a", "1")
	g.put("a", "2")
	g.write(func(tx *Tx) { tx.Delete(Only("a")) })
	g.put("a", "3")
	for range 2 {
		g.has(2, "a=1@2.1")
		g.has(3, "a=2@2.2")
		g.has(4, "")
		g.has(5, "a=3@5.1")
		g.has(6, ErrFuture.Error())
		g.start(g.tuning)
	}
	earlier := g.Snapshot()
	g.check(g.run(Write, func(tx *Tx) error { return tx.Compact(4) }))
	g.keepUp(Duty{Sequencer: true})
	if got := keysAt(earlier.Read(g.fetch), 2); got != ErrCompacted.Error() {
		t.Errorf("an earlier snapshot shows %q of what is compacted", got)
	}
	for range 2 {
		g.has(3, ErrCompacted.Error())
		g.has(4, "")
		history, err := g.Snapshot().Read(g.fetch).history(&pb.HistoryRequest{Key: []byte("a")})
		if events := history.GetEvents(); err != nil || len(events) != 2 || events[0].Revision != 5 || events[1].Version != 0 {
			t.Fatalf("the history is %v, %v", history, err)
		}
		g.start(g.tuning)
	}
}

func TestAHugeDeletionIsOneRowAndComesInPages(t *testing.T) {
	g := newLone(t, Tuning{PageBytes: 1000})
	g.write(func(tx *Tx) {
		for i := range 100 {
			tx.Put(fmt.Sprint("k", i), nil, 0)
		}
	})
	g.write(func(tx *Tx) { tx.Delete(Range{}) })
	if g.rows() != 101 {
		t.Errorf("there are %d rows", g.rows())
	}
	deleted, pages := map[string]int{}, 0
	for req := (&pb.ChangesRequest{After: 2}); req.After == 2 && pages < 100; pages++ {
		page, err := g.Snapshot().Changes(req, g.fetch)
		g.check(err)
		for _, e := range page.Events {
			deleted[string(e.Key)]++
		}
		req.After, req.Skip = page.Through, page.Skip
	}
	if len(deleted) != 100 || slices.Max(slices.Collect(maps.Values(deleted))) != 1 || pages < 2 {
		t.Errorf("%d pages had %v", pages, deleted)
	}
}

func TestTheHistoryStaysWithinItsBounds(t *testing.T) {
	for name, tuning := range map[string]Tuning{"changes": {KeptChanges: 8}, "bytes": {KeptBytes: 80}} {
		t.Run(name, func(t *testing.T) {
			g := newLone(t, tuning)
			for i := range 60 {
				g.put("a", fmt.Sprintf("%10d", i))
				g.keepUp(Duty{Sequencer: true})
				// One row is the value before the oldest change, and a few are compactions.
				if rows, kept := g.rows(), g.Snapshot().Revision()-g.history.compacted+1; rows > 16 || i >= 8 && kept < 4 {
					t.Fatalf("after %d puts there are %d rows and %d revisions", i+1, rows, kept)
				}
			}
			g.start(tuning)
			g.has(0, "a=        59@2.60")
		})
	}
}

func TestLongKeysCountTowardsTheBounds(t *testing.T) {
	g := newLone(t, Tuning{KeptBytes: 4000, RecentBytes: 4000})
	for range 30 {
		g.put(strings.Repeat("k", 1000), "")
		g.keepUp(Duty{Sequencer: true})
	}
	if g.rows() > 12 || len(g.history.recent) > 4 {
		t.Fatalf("%d rows are stored, and %d in memory", g.rows(), len(g.history.recent))
	}
}

func TestTheHistoryGivesWayOnAFullDisk(t *testing.T) {
	g := newLone(t, Tuning{KeptBytes: 10 * whenFull})
	for range 20 {
		g.put("a", "0123456789")
	}
	if g.keepUp(Duty{Sequencer: true}); g.rows() != 20 {
		t.Fatalf("with room, %d rows are left", g.rows())
	}
	g.node.SetSpace(commit.Low)
	if g.keepUp(Duty{Full: true}); g.rows() > 3 {
		t.Fatalf("without, %d rows are left", g.rows())
	}
}

// A write that is under way when a group is restored goes on to the new one.
func TestPruningThatWasDueBeforeARestoreDeletesNothingThatIsNeeded(t *testing.T) {
	g := newLone(t, Tuning{})
	g.put("a", "1")
	backup := maps.Clone(g.disk)
	g.put("a", "2")
	g.put("b", "3")
	g.check(g.run(Write, func(tx *Tx) error { return tx.Compact(4) }))
	late, _ := g.Due(Duty{Sequencer: true})
	g.disk = backup
	g.start(g.tuning)
	g.write(func(tx *Tx) { tx.Advance(100) })
	g.check(g.submit(UpkeepCommand(late[0])))
	g.start(g.tuning)
	g.has(0, "a=1@2.1")
}

func TestALeaseEndsOnlyAfterAWholeTimeWithoutRenewal(t *testing.T) {
	g := newLone(t, Tuning{})
	renew := func(tx *Tx) { tx.Grant(7, 10*time.Second) }
	g.write(func(tx *Tx) {
		renew(tx)
		tx.Put("a", nil, 7)
		tx.Put("b", nil, 7)
		tx.Put("c", nil, 7)
	})
	g.put("c", "")
	after := func(seconds time.Duration, duty Duty, revision int64) {
		t.Helper()
		g.clock = g.clock.Add(seconds * time.Second)
		g.keepUp(duty)
		g.isAt(revision)
	}
	sequencer := Duty{Sequencer: true}
	g.clock = g.clock.Add(10 * time.Second)
	late, _ := g.Due(sequencer)
	g.write(renew)
	g.check(g.submit(UpkeepCommand(late[0])))
	after(9, sequencer, 3)
	g.Outage()
	after(9, sequencer, 3)
	g.start(g.tuning)
	after(9, sequencer, 3)
	after(2, Duty{}, 3)
	after(1, Duty{}, 4)
	g.has(0, "c=@2.2")
}

func TestAnIndexIsNotBuiltFromRowsThatDoNotMatchTheHead(t *testing.T) {
	g := newLone(t, Tuning{})
	g.put("a", "1")
	g.put("b", "2")
	delete(g.disk, commit.DiskKey(rowKey(1)))
	if _, err := g.Rebuild(t.Context(), g.disk); !errors.Is(err, ErrIncomplete) {
		t.Fatalf("it gives %v", err)
	}
}

func TestAdvanceCompactsAllBefore(t *testing.T) {
	g := newLone(t, Tuning{})
	g.put("a", "1")
	g.write(func(tx *Tx) { tx.Advance(100) })
	g.put("b", "2")
	g.start(g.tuning)
	g.has(101, "a=1@2.1 b=2@101.1")
	if page, err := g.Snapshot().Changes(&pb.ChangesRequest{After: 2}, g.fetch); err != nil || page.Compacted != 100 {
		t.Fatalf("a watch gets %v, %v", page, err)
	}
}

func TestAProgramCannotOverstepItsMode(t *testing.T) {
	g := newLone(t, Tuning{})
	for name, program := range map[string]func(*Tx){
		"put": func(tx *Tx) { tx.Put("a", nil, 0) }, "grant": func(tx *Tx) { tx.Grant(1, time.Second) }, "revoke": func(tx *Tx) { tx.Revoke(1) },
	} {
		inLookup := g.run(Lookup, func(tx *Tx) error { program(tx); return nil })
		_, inRead := g.Snapshot().Read(g.fetch).run(&objectpb.Program{Name: "test", Mode: Read})
		if inLookup == nil || inRead == nil {
			t.Errorf("a %s gives %v in a lookup, and %v in a read", name, inLookup, inRead)
		}
	}
	g.isAt(1)
}

func TestAReseededLogIsCutOnlyByARecovery(t *testing.T) {
	for _, c := range []struct {
		cutsAtGap bool
		want      int64
	}{{true, 2}, {false, 4}} {
		log := &reseededLog{keys: newIndex(), cutsAtGap: c.cutsAtGap, pruned: 2, last: 2}
		// Row 2 is pruned, and row 5 is lost, which ends the transaction of row 4.
		for _, seq := range []uint64{1, 3, 4, 6} {
			log.add(seq, &pb.Row{Revision: int64(seq), More: seq == 4, Step: &pb.Row_Put{Put: &pb.Put{Key: fmt.Append(nil, seq), Version: 1}}})
		}
		if log.keys.count != c.want || int64(len(log.open)) != 4-c.want {
			t.Errorf("%+v: %d keys are kept, and %d rows dropped", c, log.keys.count, len(log.open))
		}
	}
}
