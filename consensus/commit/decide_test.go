package commit

import (
	"maps"
	"slices"
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// These tests, and those of reads and floors, each hold one rule that a
// tempting shortcut would break. docs/internals/protocol.md has the counterexamples.

func TestAllVotesCommitInOneRound(t *testing.T) {
	s := newStage(t)
	txn, end := s.coordinate()
	s.hear("A", vote(txn, yes))
	s.hear("C", vote(txn, yes))
	if *end != (ending{done: true}) || s.value("x") != "new" {
		t.Fatalf("it ended %+v with x = %s", end, s.value("x"))
	}
	forbid[*pb.Accept](s, "A", "all said yes")
}

func TestAnAbortNeedsAQuorumsAcceptance(t *testing.T) {
	for _, refused := range []bool{false, true} {
		s := newStage(t)
		txn, _ := s.coordinate()
		if refused {
			s.hear("A", vote(txn, no))
			s.hear("C", vote(txn, no))
		}
		accept := expect[*pb.Accept](s, "A")
		forbid[*pb.Outcome](s, "A", "a recovery may still commit")
		s.hear("A", &pb.Accepted{Txn: txn})
		if outcome := expect[*pb.Outcome](s, "A"); accept.Value != decisionAbort || outcome.Committed {
			t.Fatalf("B proposed %v and decided %v", accept, outcome)
		}
	}
}

func TestAQuorumOfVotesIsNotYetACommit(t *testing.T) {
	s := newStage(t)
	txn, end := s.coordinate()
	s.hear("A", vote(txn, yes))
	if end.done {
		t.Fatal("acknowledged, though a recovery through A and C would abort")
	}
	if accept := expect[*pb.Accept](s, "A"); accept.Value != decisionCommit || end.done {
		t.Fatalf("B proposed %v, and the job is %+v", accept, end)
	}
	s.hear("A", &pb.Accepted{Txn: txn})
	if *end != (ending{done: true}) {
		t.Fatalf("it ended %+v", end)
	}
}

func TestLateVotesDoNotOverruleAProposedAbort(t *testing.T) {
	s := newStage(t)
	txn, end := s.coordinate()
	expect[*pb.Accept](s, "A")
	s.hear("A", vote(txn, yes))
	s.hear("C", vote(txn, yes))
	if end.done {
		t.Fatal("acknowledged, though A may have accepted the abort")
	}
}

func TestAPromiseIsSyncedAndRulesOutAYes(t *testing.T) {
	s, p := newStage(t), prepareOfA(stageEpoch, 1, "x")
	s.hearUnsynced("C", &pb.Recover{Txn: p.Txn, Ballot: uint64s(1, 3, 1)})
	forbid[*pb.Promise](s, "C", "the promise is not synced")
	s.sync()
	expect[*pb.Promise](s, "C")
	s.restart()
	if s.verdict(p) == yes {
		t.Fatal("B votes yes after telling a recovery that it had not")
	}
}

func TestAYesAndAnAcceptanceAreSynced(t *testing.T) {
	s, p := newStage(t), prepareOfA(stageEpoch, 1, "x")
	s.hearUnsynced("A", p, p, &pb.Accept{Txn: p.Txn, Value: decisionAbort})
	forbid[*pb.Vote](s, "A", "the intent is not synced")
	forbid[*pb.Accepted](s, "A", "the acceptance is not synced")
	s.sync()
	s.restart()
	s.hear("C", &pb.Recover{Txn: p.Txn, Ballot: uint64s(1, 3, 1)})
	if promise := expect[*pb.Promise](s, "C"); !promise.VotedYes || promise.Register.Value != decisionAbort {
		t.Fatalf("after a restart B promises %v", promise)
	}
}

// recovering has B vote yes on a transaction of A's, and then begin to recover it.
func recovering(s *stage) *pb.Recover {
	s.hear("A", prepareOfA(stageEpoch, 1, "x"))
	return expect[*pb.Recover](s, "C")
}

func promise(r *pb.Recover, votedYes bool, accepted pb.Decision) *pb.Promise {
	return &pb.Promise{Txn: r.Txn, Ballot: r.Ballot, VotedYes: votedYes, Register: &pb.Register{Promised: r.Ballot, Value: accepted}}
}

func TestWhatARecoveryProposes(t *testing.T) {
	for name, c := range map[string]struct {
		votedYes       bool
		accepted, want pb.Decision
	}{
		"all yes, so it may have committed in one round": {votedYes: true, want: decisionCommit},
		"one yes is no quorum":                           {want: decisionAbort},
		"an accepted abort outranks the votes":           {true, decisionAbort, decisionAbort},
		"an accepted commit outranks the votes":          {false, decisionCommit, decisionCommit},
	} {
		s := newStage(t)
		s.hear("C", promise(recovering(s), c.votedYes, c.accepted))
		if got := expect[*pb.Accept](s, "C").Value; got != c.want {
			t.Errorf("%s: B proposes %v", name, got)
		}
	}
}

func TestARecoveryNeedsPromisesFromAWriteQuorum(t *testing.T) {
	s := newStage(t, func(state *pb.State) { state.Config.Current.Quorums = quorum.ReadOneWriteAll(3).Proto("") })
	r := recovering(s)
	s.hear("C", promise(r, true, 0))
	forbid[*pb.Accept](s, "C", "only a read quorum has answered")
	s.hear("A", promise(r, false, 0))
	if expect[*pb.Accept](s, "C").Value != decisionAbort {
		t.Fatal("B commits without A's yes")
	}
}

func TestACrashLeavesTheIntentOrTheWrite(t *testing.T) {
	s, p := newStage(t), prepareOfA(stageEpoch, 1, "x")
	s.hear("A", p)
	s.hearUnsynced("A", &pb.Outcome{Txn: p.Txn, Committed: true}, prepareOfA(stageEpoch, 2, "y"))
	before, batches := s.disk, s.unsynced
	if len(batches) < 2 {
		t.Fatalf("the outcome and the next intent make %d batches", len(batches))
	}
	for stored := range len(batches) + 1 {
		s.disk = maps.Clone(before)
		s.disk.apply(slices.Concat(batches[:stored]...))
		s.restart()
		if answer := s.check(stageEpoch, oldStamp("x")); len(answer.Newer)+len(answer.Pending) == 0 {
			t.Fatalf("after %d batches B approves a stale read", stored)
		}
	}
}

func TestALateOutcomeOverwritesNothing(t *testing.T) {
	s := newStage(t)
	s.hear("A", &pb.Outcome{Txn: txnOfA(stageEpoch, 2), Committed: true, WithWrites: true, Writes: []*pb.Object{object("x", newVersion+1, "second")}})
	s.hear("A", &pb.Outcome{Txn: txnOfA(stageEpoch, 1), Committed: true, WithWrites: true, Writes: []*pb.Object{object("x", newVersion, "first")}})
	if got := s.value("x"); got != "second" {
		t.Fatalf("x is %s", got)
	}
}

func TestReadsAreLockedToo(t *testing.T) {
	s := newStage(t)
	if first, second := s.verdict(prepareOfA(stageEpoch, 1, "y", "x")), s.verdict(prepareOfA(stageEpoch, 2, "x")); first != yes || second == yes {
		t.Fatalf("the reader of x got %v, and then its writer %v", first, second)
	}
}

func TestACommitIsRecordedOnlyWithItsWrites(t *testing.T) {
	s := newStage(t)
	s.hear("A", &pb.Outcome{Txn: txnOfA(stageEpoch, 1), Committed: true})
	s.hear("C", &pb.List{Through: stageEpoch})
	if page := expect[*pb.Page](s, "C"); len(page.Commits) > 0 {
		t.Fatalf("B lists %v, whose writes it lacks", page.Commits)
	}
}

func TestTheReservationOfACancelledJobSoonEnds(t *testing.T) {
	s, loser := newStage(t), prepareOfA(stageEpoch, 1, "x")
	loser.Reserve, loser.TimeoutMillis, loser.Started = true, uint32(maxRoundTimeout.Milliseconds()), 1
	s.hear("A", loser, &pb.Outcome{Txn: loser.Txn})
	clear(s.sent)
	younger := func(serial uint64) *pb.Prepare {
		p := prepareOfA(stageEpoch, serial, "x")
		p.Started = 2
		return p
	}
	if s.verdict(younger(2)) == yes {
		t.Fatal("the reservation does not hold")
	}
	s.node.Advance(s.now.Add(time.Second))
	if s.verdict(younger(3)) != yes {
		t.Fatal("the reservation still holds after a second")
	}
}

func TestARunThatWritesNothingIsValidatedAllTheSame(t *testing.T) {
	s := newStage(t)
	s.submit(false, func(v *View) { v.Put("x", []byte("new")) })
	afterPut := s.submit(false, func(v *View) { v.Get("x") })
	alone := s.submit(false, func(v *View) { v.Get("y") })
	s.flush()
	s.sync()
	if afterPut.done || alone.done {
		t.Fatalf("with no word from the others, the jobs are %+v and %+v", afterPut, alone)
	}
	// The put may yet abort, so a read quorum cannot vouch for what followed it.
	for _, member := range []string{"A", "C"} {
		for check, found := take[*pb.Check](s, member); found; check, found = take[*pb.Check](s, member) {
			s.hear(member, &pb.Checked{Token: check.Token, Floor: stageFloor})
		}
	}
	s.node.Advance(s.now.Add(maxGathering))
	s.flush()
	if afterPut.done || !alone.done {
		t.Fatalf("after a read quorum's answer, the jobs are %+v and %+v", afterPut, alone)
	}
}

func TestARestartRecoversItsOwnTransactionsAtOnce(t *testing.T) {
	s := newStage(t)
	s.coordinate()
	s.sync()
	s.restart()
	began := s.now
	expect[*pb.Recover](s, "A")
	if waited := s.now.Sub(began); waited >= s.node.opts.Tuning.MinRoundTimeout {
		t.Errorf("it waited %v for a coordinator that it knows to have stopped", waited)
	}
}
