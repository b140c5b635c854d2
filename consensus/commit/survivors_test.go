package commit

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// recovers requires what a recovery at a survivor keeps, and the keys that it names as partial.
func (g *trial) recovers(at string, want map[string]string, partial ...string) {
	g.t.Helper()
	g.lose = nil
	done := false
	g.nodes[at].Gather(time.Second, func(err error) { done = err == nil })
	g.run(1200)
	if !done {
		g.t.Fatal("Gather failed")
	}
	got := map[string]string{}
	err := Salvage(g.disks[at], func(key string, o Object) error {
		got[key] = string(o.Value)
		return nil
	})
	if err != nil || !maps.Equal(got, want) {
		g.t.Errorf("a recovery at %s keeps %v, %v; want %v", at, got, err, want)
	}
	if named, err := Partial(g.disks[at]); err != nil || !slices.Equal(named, partial) {
		g.t.Errorf("a recovery at %s names %q, %v; want %q", at, named, err, partial)
	}
}

func TestRecoveryKeepsAnotherSurvivorsIntent(t *testing.T) {
	g := newTrial(t, "A", "B", "C", "D", "E")
	g.lose = func(_, to string, m *pb.Message) bool { return to == "D" || m.GetOutcome() != nil }
	g.nodes["A"].Unreachable("D")
	g.put("A", "acked", "x")
	g.destroy("A", "B", "E")
	g.recovers("D", map[string]string{"x": "acked"})
	if len(g.nodes["D"].intents) > 0 {
		t.Error("D has taken C's intent for a vote of its own")
	}
	g.recovers("C", map[string]string{"x": "acked"})
}

func TestRecoveryKeepsAnOvertakenIntent(t *testing.T) {
	g := newTrial(t, "A", "B", "C")
	g.lose = func(_, to string, m *pb.Message) bool { return to == "B" && m.GetOutcome() != nil }
	g.put("A", "first", "x", "y")
	g.lose = nil
	g.put("C", "second", "x")
	g.destroy("A", "C")
	g.recovers("B", map[string]string{"x": "second", "y": "first"})
}

func TestRecoveryKeepsAndNamesAnIntentWhoseReadWasOvertaken(t *testing.T) {
	g := newTrial(t, "A", "B", "C")
	g.lose = func(_, to string, m *pb.Message) bool { return to == "B" && m.GetOutcome() != nil }
	g.nodes["A"].Submit(&Job{Done: func(error) {}, Run: func(v *View) {
		v.Get("x")
		v.Put("y", []byte("first"))
	}})
	g.run(30)
	g.lose = nil
	g.put("C", "second", "x")
	g.destroy("A", "C")
	g.recovers("B", map[string]string{"x": "second", "y": "first"}, "y")
}

// intend gives some members an intent of A, and no outcome.
func (g *trial) intend(serial uint64, value string, at []string, keys ...string) []byte {
	p := &pb.Prepare{Txn: txnOfA(stageEpoch, serial), Base: FirstEpoch, TimeoutMillis: 60_000}
	for _, key := range keys {
		p.Reads = append(p.Reads, stampOf(absence([]byte(key), stageFloor)))
		p.Writes = append(p.Writes, object(key, newVersion, value))
	}
	for _, name := range at {
		g.nodes[name].dispatch(Addr{"A", 1}, &pb.Message{Body: &pb.Message_Prepare{Prepare: p}})
	}
	return p.Txn
}

func TestRecoveryWeighsWhatEachSurvivorKnowsOfAnIntent(t *testing.T) {
	accept := func(g *trial, at string, txn, ballot []byte, value pb.Decision) {
		g.nodes[at].onAccept(request{from: Addr{"A", 1}}, &pb.Accept{Txn: txn, Ballot: ballot, Value: value})
	}
	for name, c := range map[string]struct {
		then    func(g *trial, txn []byte)
		want    map[string]string
		partial []string
	}{
		"another knows that it aborted": {func(g *trial, txn []byte) { g.nodes["C"].onOutcome(&pb.Outcome{Txn: txn}) }, nil, nil},
		"another accepted its abort":    {func(g *trial, txn []byte) { accept(g, "C", txn, nil, decisionAbort) }, nil, nil},
		"a later ballot commits it": {func(g *trial, txn []byte) {
			accept(g, "D", txn, nil, decisionAbort)
			accept(g, "C", txn, uint64s(1, 2, 1), pb.Decision_DECISION_COMMIT)
		}, map[string]string{"x": "one", "y": "one"}, nil},
		"a rival is as likely": {func(g *trial, _ []byte) { g.intend(2, "two", []string{"C"}, "y", "z") },
			map[string]string{"y": "two", "z": "two"}, []string{"y"}},
		"its commit was accepted, and a rival's not": {func(g *trial, txn []byte) {
			g.intend(2, "two", []string{"C"}, "y", "z")
			accept(g, "D", txn, nil, pb.Decision_DECISION_COMMIT)
		}, map[string]string{"x": "one", "y": "one"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTrial(t, "A", "B", "C", "D", "E")
			g.destroy("A", "B", "E")
			c.then(g, g.intend(1, "one", []string{"D"}, "x", "y"))
			g.recovers("D", c.want, c.partial...)
		})
	}
}

func TestRecoveryDropsAnIntentWhoseRivalWasOverwritten(t *testing.T) {
	g := newTrial(t, "A", "B", "C")
	g.intend(1, "lost", []string{"B"}, "x", "y")
	g.put("C", "rival", "x")
	g.put("C", "later", "x")
	g.destroy("A", "C")
	g.recovers("B", map[string]string{"x": "later"})
}

func TestRecoveryNamesThePartsOfMissedTransactions(t *testing.T) {
	for name, c := range map[string]struct {
		then    func(*trial)
		want    map[string]string
		partial []string
	}{
		"untouched":  {func(*trial) {}, map[string]string{"x": "old", "y": "old"}, nil},
		"read":       {func(g *trial) { g.get("A", "x") }, map[string]string{"x": "new", "y": "old"}, []string{"x"}},
		"built upon": {func(g *trial) { g.put("B", "newer", "y", "z") }, map[string]string{"x": "old", "y": "newer", "z": "newer"}, []string{"y"}},
		"caught up on return": {func(g *trial) {
			g.nodes["A"].Reachable("B")
			g.run(30)
		}, map[string]string{"x": "new", "y": "new"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTrial(t, "A", "B", "C")
			g.put("A", "old", "x", "y")
			g.miss("A", func() { g.put("B", "new", "x", "y") })
			c.then(g)
			g.destroy("B", "C")
			g.recovers("A", c.want, c.partial...)
		})
	}
}

func TestAnotherSurvivorMakesATransactionWhole(t *testing.T) {
	g := newTrial(t, "A", "B", "C", "D", "E")
	g.miss("A", func() { g.put("B", "new", "x", "y") })
	g.get("A", "x")
	g.destroy("C", "D", "E")
	g.recovers("A", map[string]string{"x": "new", "y": "new"})
}

func TestWhatWasGatheredIsCollectedIfTheGroupGoesOn(t *testing.T) {
	g := newTrial(t, "A", "B", "C", "D", "E")
	g.intend(1, "one", []string{"C"}, "x")
	g.recovers("D", map[string]string{"x": "one"})
	g.nodes["D"].raiseFloor(stageEpoch, true)
	g.run(50)
	for key := range g.disks["D"] {
		if strings.HasPrefix(key, heardIntentPrefix) {
			t.Errorf("%q is left", key)
		}
	}
}
