package commit

import (
	"maps"
	"testing"

	pb "example.com/kith/consensus/commit/commitpb"
)

func TestAForgottenTransactionGetsNoPromise(t *testing.T) {
	s := newStage(t)
	s.hear("C", &pb.Recover{Txn: txnOfA(stageFloor, 1), Ballot: uint64s(1, 3, 1)})
	forbid[*pb.Promise](s, "C", "B may have voted yes, and forgotten it")
	expect[*pb.Forgotten](s, "C")
}

func TestAnIntentOutlivesAnothersForgetting(t *testing.T) {
	s, p := newStage(t), prepareOfA(stageFloor+1, 1, "x")
	s.hear("A", p)
	expect[*pb.Recover](s, "A")
	s.header.Floor++
	s.hear("A", &pb.Forgotten{Txn: p.Txn})
	if answer := s.check(stageEpoch, oldStamp("x")); len(answer.Pending) != 1 {
		t.Fatalf("before it has copied from A, B answers %v", answer)
	}
}

func TestAbsenceBeatsWhatTheFloorHasPassed(t *testing.T) {
	s := newStage(t)
	if answer := s.check(stageEpoch, oldStamp("purged")); len(answer.Newer) != 1 || !answer.Newer[0].Deleted {
		t.Errorf("B answers %v to a reader of a deleted value", answer)
	}
	s.hear("C", &pb.Checked{Newer: []*pb.Object{object("purged", oldVersion, "old")}})
	if s.value("purged") != "" {
		t.Error("a deleted value came back")
	}
}

func TestAKeyThatACopyLacksBecomesATombstone(t *testing.T) {
	s, deleted := newStage(t), object("x", FirstVersion(stageFloor+1), "since deleted")
	s.hear("A", &pb.Checked{Newer: []*pb.Object{deleted}})
	s.header.Floor++
	s.hear("A")
	s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageFloor + 1, Listed: stageFloor + 1})
	s.hear("A", &pb.Page{Token: expect[*pb.Scan](s, "A").Token, Floor: stageFloor + 1, Next: []byte("y")})
	if answer := s.check(stageEpoch, stampOf(deleted)); answer.Floor != stageFloor || len(answer.Newer) != 1 {
		t.Fatalf("halfway through its copy, B answers %v to a reader of a deleted value", answer)
	}
}

func TestAValueThatArrivesBehindAScanIsNotKeptAlive(t *testing.T) {
	s, deleted := newStage(t), object("new", FirstVersion(stageFloor+1), "since deleted")
	scanUpTo := func(next string) {
		s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageFloor + 1, Listed: stageFloor + 1})
		s.hear("A", &pb.Page{Token: expect[*pb.Scan](s, "A").Token, Floor: stageFloor + 1, Next: []byte(next)})
	}
	s.header.Floor++
	s.hear("A")
	scanUpTo("y")
	s.hear("C", &pb.Checked{Newer: []*pb.Object{deleted}})
	s.hear("A", &pb.Page{Token: expect[*pb.Scan](s, "A").Token, Floor: stageFloor + 1})
	if floor := s.node.Status().Floor; floor != stageFloor {
		t.Fatalf("B has raised its floor to %d, with the value %q", floor, s.value("new"))
	}
	scanUpTo("")
	if s.node.Status().Floor != stageFloor+1 || s.value("new") != "" {
		t.Fatalf("after a second scan, B has floor %d and the value %q", s.node.Status().Floor, s.value("new"))
	}
}

// With D and E gone for good, B can raise its floor only by copying from A.
func TestAMemberThatHasClosedIsAskedAgainOnceItsFloorRises(t *testing.T) {
	s := newStage(t, func(state *pb.State) {
		state.Config.Epoch++
		state.Config.Current = NewMembership([]Addr{addrs["A"], addrs["B"], addrs["C"], {"D", 4}, {"E", 5}})
		state.Config.Current.Base = FirstEpoch
	})
	s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageFloor})
	clear(s.sent)
	s.header.Floor++
	s.hear("A")
	s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageFloor + 1})
	if floor := s.node.Status().Floor; floor != stageFloor+1 {
		t.Fatalf("B has floor %d", floor)
	}
}

func TestAListedCommitIsRecordedOnlyOnceItsWritesHaveCome(t *testing.T) {
	s, written := newStage(t), object("x", FirstVersion(stageFloor+1), "new")
	s.header.Floor++
	s.hear("A")
	s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageFloor + 1, DigestsAbove: stageFloor + 1})
	listed := &pb.Record{Txn: txnOfA(stageFloor+1, 1), Committed: true, Writes: []*pb.Stamp{stampOf(written)}}
	s.hear("A", &pb.Page{Token: expect[*pb.List](s, "A").Token, Commits: []*pb.Record{listed}})
	s.hear("A", &pb.Page{Token: expect[*pb.Fetch](s, "A").Token, Objects: []*pb.Object{object("x", oldVersion, "old")}})
	if floor := s.node.Status().Floor; floor != stageFloor {
		t.Fatalf("B has raised its floor to %d, with x = %q", floor, s.value("x"))
	}
}

func TestClosingAnEpochWaitsForItsIntents(t *testing.T) {
	s, p := newStage(t), prepareOfA(stageFloor+1, 1, "x")
	s.hear("A", p)
	s.hear("C", &pb.Close{Epoch: stageFloor + 1, Base: FirstEpoch, Floor: stageFloor})
	forbid[*pb.Report](s, "C", "a commit may exist only as intents")
	s.hear("A", &pb.Outcome{Txn: p.Txn, Committed: true})
	if report := expect[*pb.Report](s, "C"); len(report.Digests) != 1 {
		t.Fatalf("B reports %v", report)
	}
}

func TestAClosedEpochStaysClosedToVotesAndReads(t *testing.T) {
	s := newStage(t)
	s.hearUnsynced("C", &pb.Close{Epoch: stageFloor + 1, Base: FirstEpoch, Floor: stageFloor})
	forbid[*pb.Report](s, "C", "the closing is not synced")
	s.sync()
	expect[*pb.Report](s, "C")
	s.restart()
	if s.verdict(prepareOfA(stageFloor+1, 1, "x")) == yes || !s.check(stageFloor+1, oldStamp("x")).Refused {
		t.Fatal("B serves a closed epoch")
	}
}

func TestANewMemberVouchesForNothingBeforeItHasCopied(t *testing.T) {
	const base = stageFloor + 2
	s := newStage(t, func(state *pb.State) { state.Config.Current.Base = base })
	p := prepareOfA(stageEpoch, 1, "x")
	p.Base = base
	if s.verdict(p) == yes || !s.check(stageEpoch, oldStamp("x")).Refused {
		t.Fatal("B serves without the earlier members' commits")
	}
	s.header.Epoch++
	s.hear("C", &pb.Close{Epoch: stageEpoch, Base: base, Floor: stageFloor})
	forbid[*pb.Report](s, "C", "B lacks the earlier members' commits")
}

func TestSalvageKeepsTheIntentsThatMayHaveCommitted(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*stage, *pb.Prepare)
		x, y string
	}{
		"undecided":      {func(*stage, *pb.Prepare) {}, "new", "old"},
		"abort accepted": {func(s *stage, p *pb.Prepare) { s.hear("A", &pb.Accept{Txn: p.Txn, Value: decisionAbort}) }, "old", "old"},
		"outrun": {func(s *stage, _ *pb.Prepare) {
			s.hear("C", &pb.Checked{Newer: []*pb.Object{object("y", newVersion, "rival")}}, &pb.Recover{Txn: txnOfA(stageEpoch, 2), Ballot: uint64s(1, 3, 1)})
		}, "old", "rival"},
	} {
		s, p := newStage(t), prepareOfA(stageEpoch, 1, "x", "y")
		s.hear("A", p)
		c.then(s, p)
		got := map[string]string{}
		err := Salvage(s.disk, func(key string, o Object) error {
			got[key] = string(o.Value)
			return nil
		})
		if err != nil || !maps.Equal(got, map[string]string{"x": c.x, "y": c.y}) {
			t.Errorf("%s: salvaged %v, %v", name, got, err)
		}
	}
}

// With C lost, the new members need B to close the old ones' last epoch.
func TestALeavingMemberCatchesUpPastAnIntentThatOthersForgot(t *testing.T) {
	s := newStage(t)
	intent := prepareOfA(stageEpoch, 1, "x")
	s.verdict(intent)
	const base = stageEpoch + 2
	next := NewMembership([]Addr{addrs["A"], addrs["C"], {"D", 4}})
	next.Base = base
	config := &pb.Config{Epoch: base, Incarnation: FirstEpoch, Current: next, Previous: s.node.state.Config.Current}
	s.header = &pb.Envelope{Epoch: base, Base: base, Floor: stageEpoch, Config: config}
	s.hear("A", &pb.Close{Token: 7, Epoch: base - 1, Base: FirstEpoch, Floor: stageEpoch}, &pb.Forgotten{Txn: intent.Txn})
	forbid[*pb.Report](s, "A", "B still has an intent")

	s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageEpoch, Listed: stageFloor, DigestsAbove: stageFloor})
	if report := expect[*pb.Report](s, "A"); report.Token != 7 || report.Floor != stageEpoch {
		t.Errorf("B reports %v", report)
	}
}
