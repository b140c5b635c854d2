package commit

import (
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

func atLevel1(s *pb.State) { s.Config.Current.Level = Level1 }

// answerPingAfter gives B its first measure of the round trip to a member.
func (s *stage) answerPingAfter(from string, rtt time.Duration) {
	s.now = s.now.Add(rtt)
	s.node.Advance(s.now)
	env := s.envelope(from)
	env.Messages = []*pb.Message{{Echo: s.node.clock() - int64(rtt)}}
	s.node.Receive(from, env)
	s.flush()
}

// farFromC returns a stage at which B has reason to vouch.
func farFromC(t *testing.T, changes ...func(*pb.State)) *stage {
	s := newStage(t, changes...)
	s.answerPingAfter("A", 20*time.Millisecond)
	s.answerPingAfter("C", 150*time.Millisecond)
	return s
}

func (s *stage) vouches() bool {
	s.submit(false, func(v *View) { v.Put("x", []byte("new")) })
	s.flush()
	s.sync()
	return expect[*pb.Prepare](s, "A").Vouched
}

func TestOneVoteCommitsWhatIsVouchedFor(t *testing.T) {
	s := farFromC(t, atLevel1)
	txn, end := s.coordinate()
	s.hear("A", vote(txn, yes))
	if *end != (ending{done: true}) || s.value("x") != "new" || s.node.Stats().Commits[Vouched] != 1 {
		t.Fatalf("it ended %+v with x = %s, and %+v", end, s.value("x"), s.node.Stats())
	}
	forbid[*pb.Accept](s, "A", "B's own acceptance suffices")
	if outcome := expect[*pb.Outcome](s, "C"); !outcome.WithWrites {
		t.Errorf("C, which may yet say no, gets %v", outcome)
	}
}

func TestACoordinatorVouchesWhereThatIsFaster(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		toA, toC, sync time.Duration
		want           bool
	}{
		"a far member":                 {20 * ms, 150 * ms, ms, true},
		"a member that is down":        {50 * ms, 0, ms, true},
		"even links":                   {50 * ms, 50 * ms, ms, false},
		"a LAN":                        {ms, 2 * ms, ms / 2, false},
		"a disk slower than the links": {20 * ms, 30 * ms, 15 * ms, false},
	} {
		s := newStage(t, atLevel1)
		s.node.syncs.usual = c.sync
		s.answerPingAfter("A", c.toA)
		s.answerPingAfter("C", c.toC)
		if c.toC == 0 {
			s.node.Unreachable("C")
		}
		if got := s.vouches(); got != c.want {
			t.Errorf("with %s, vouching is %v", name, got)
		}
	}
}

func TestAVouchedPrepareWaitsForTheCoordinatorsSync(t *testing.T) {
	s := farFromC(t, atLevel1)
	s.submit(false, func(v *View) { v.Put("x", []byte("new")) })
	s.flush()
	forbid[*pb.Prepare](s, "A", "a crash would take back the yes that it stands for")
	s.sync()
	if p := expect[*pb.Prepare](s, "A"); !p.Vouched {
		t.Fatalf("B asks for %v", p)
	}
}

func TestAVouchedCommitStaysHiddenUntilItIsSynced(t *testing.T) {
	s := farFromC(t, atLevel1)
	txn, end := s.coordinate()
	s.hearUnsynced("A", vote(txn, yes))
	s.hearUnsynced("C", &pb.Recover{Txn: txn, Ballot: uint64s(1, 3, 1)})
	forbid[*pb.Outcome](s, "A", "after a crash, a recovery through B and C would abort")
	forbid[*pb.Outcome](s, "C", "after a crash, a recovery through B and C would abort")
	if end.done || s.value("x") != "old" {
		t.Fatalf("the job is %+v, and x is %s", end, s.value("x"))
	}
	s.disk.apply(s.unsynced[0])
	s.restart()
	s.hear("C", &pb.Recover{Txn: txn, Ballot: uint64s(2, 3, 1)})
	if promise := expect[*pb.Promise](s, "C"); promise.Register.Value != decisionCommit {
		t.Fatalf("after the sync and a restart, B promises %v", promise)
	}
}

func TestACoordinatorThatHasPromisedDoesNotCommitAlone(t *testing.T) {
	s := farFromC(t, atLevel1)
	txn, end := s.coordinate()
	s.hear("C", &pb.Recover{Txn: txn, Ballot: uint64s(1, 3, 1)})
	s.hear("A", vote(txn, yes))
	if end.done {
		t.Fatal("acknowledged, though C's recovery has seen one yes and aborts")
	}
}

func TestACoordinatorThatHasProposedAbortDoesNotCommitAlone(t *testing.T) {
	s := farFromC(t, atLevel1)
	txn, end := s.coordinate()
	if accept := expect[*pb.Accept](s, "C"); accept.Value != decisionAbort {
		t.Fatalf("with no votes B proposes %v", accept)
	}
	s.hear("A", vote(txn, yes))
	if end.done {
		t.Fatal("acknowledged, though C may have accepted the abort")
	}
}

func TestARecoveryCountsTheCoordinatorThatVouched(t *testing.T) {
	vouched := prepareOfA(stageEpoch, 1, "x")
	vouched.Vouched = true
	s := newStage(t, atLevel1)
	s.hear("A", vouched)
	s.restart()
	s.hear("C", promise(expect[*pb.Recover](s, "C"), false, 0))
	if got := expect[*pb.Accept](s, "C").Value; got != decisionCommit {
		t.Errorf("A may have committed with B's vote, and B proposes %v", got)
	}

	// With A's own promise in place of B's, one yes must not count twice.
	s = newStage(t, atLevel1)
	s.node.await(txnID(vouched.Txn), func(resolution) {})
	own := promise(expect[*pb.Recover](s, "A"), true, 0)
	own.Vouched = true
	s.hear("A", own)
	if got := expect[*pb.Accept](s, "C").Value; got != decisionAbort {
		t.Errorf("only A has voted, and B proposes %v", got)
	}
}

func TestAWriteQuorumOfFiveIsNotEnough(t *testing.T) {
	s := newStage(t, atLevel1, func(state *pb.State) {
		state.Config.Current.Members = append(state.Config.Current.Members, NewMembership([]Addr{addrs["D"], addrs["E"]}).Members...)
	})
	for _, near := range []string{"A", "C", "D"} {
		s.answerPingAfter(near, 20*time.Millisecond)
	}
	txn, end := s.coordinate()
	s.hear("A", vote(txn, yes))
	s.hear("C", vote(txn, yes))
	if end.done {
		t.Fatal("acknowledged, though a recovery through C, D and E would abort")
	}
	s.hear("D", vote(txn, yes))
	if *end != (ending{done: true}) {
		t.Fatalf("with four votes it ended %+v", end)
	}
}

// It compares with the definition, over every write quorum and not only the minimal ones.
func TestWhichVotesAreEnough(t *testing.T) {
	for _, plan := range []quorum.Plan{
		quorum.Equal(3), quorum.Equal(4), quorum.Equal(5), quorum.Grid(2, 3), quorum.Tree(2, 2), quorum.ReadOneWriteAll(3),
		quorum.Weighted([]int{2, 1, 1, 1}, 3, 3), quorum.Zones([]int{0, 0, 0, 1, 1, 2}),
	} {
		system, err := quorum.New(plan)
		if err != nil {
			t.Fatal(err)
		}
		all := quorum.All(plan.Members())
		for _, self := range all.Members() {
			v := newVouching(system, plan.Members(), self)
			for votes := range all + 1 {
				want := votes.Has(self) && system.IsWrite(votes) && system.IsWrite(all&^(1<<self))
				for q := range all + 1 {
					want = want && (q.Has(self) || !system.IsWrite(q) || system.IsWrite((q & votes).With(self)))
				}
				if v.enough(votes) != want {
					t.Fatalf("in %v, for member %d, the votes %b are enough: %v", plan, self, votes, !want)
				}
			}
		}
	}
}

// Of B, A and one of C and D, B could commit with C, go back in time, and then help A and D to abort.
func TestAMemberOfEveryWriteQuorumDoesNotVouch(t *testing.T) {
	s := farFromC(t, atLevel1, func(state *pb.State) {
		state.Config.Current.Members = append(state.Config.Current.Members, NewMembership([]Addr{addrs["D"]}).Members...)
		state.Config.Current.Quorums = quorum.Weighted([]int{2, 2, 1, 1}, 2, 5).Proto("")
	})
	if s.vouches() {
		t.Fatal("B vouches")
	}
}

func TestNobodyVouchesBeforeEveryMemberKnowsHow(t *testing.T) {
	s := farFromC(t)
	if s.vouches() {
		t.Error("B vouches at level 0")
	}
	s.header.Knows = 0
	s.hear("C")
	if known := s.node.Status().KnownLevel; known != 0 {
		t.Errorf("C runs the first release, and all know level %d", known)
	}
	s.header.Knows = Level
	s.hear("C")
	if known := s.node.Status().KnownLevel; known != Level {
		t.Errorf("C is upgraded, and all know level %d", known)
	}
}

func TestAnOutdatedMemberIsNotHeard(t *testing.T) {
	s := newStage(t, atLevel1)
	s.header.Knows = 0
	s.hear("C", &pb.Recover{Txn: txnOfA(stageEpoch, 1), Ballot: uint64s(1, 3, 1)})
	forbid[*pb.Promise](s, "C", "its recovery would abort a vouched commit")
	if outdated := s.node.Status().Outdated; len(outdated) != 1 || outdated[0] != addrs["C"] {
		t.Errorf("the outdated members are %v", outdated)
	}
}

func TestALevelThatTheFirstReleaseDroppedIsLearntAgain(t *testing.T) {
	s := newStage(t)
	s.header.Level = Level1
	s.hear("A", prepareOfA(stageEpoch, 1, "x"))
	s.restart()
	dropped := withLevel(s.node.Status().Config, Level1+1)
	dropped.Epoch, dropped.Current.Level = stageEpoch+1, 0
	s.node.Learn(dropped)
	if config := s.node.Status().Config; config.Epoch != stageEpoch+1 || config.Current.Level != Level1 {
		t.Errorf("B has %v", config)
	}
}

func TestLargeWritesAreSentAgainOnlyAfterANo(t *testing.T) {
	for _, verdict := range []pb.Verdict{yes, no} {
		s := farFromC(t, atLevel1)
		s.submit(false, func(v *View) { v.Put("x", make([]byte, 2*resentBytes)) })
		s.flush()
		s.sync()
		txn := expect[*pb.Prepare](s, "C").Txn
		s.hear("A", vote(txn, yes))
		if outcome := expect[*pb.Outcome](s, "C"); outcome.WithWrites {
			t.Fatal("the writes are sent while their first copy travels")
		}
		s.hear("C", vote(txn, verdict))
		if outcome, _ := take[*pb.Outcome](s, "C"); outcome.GetWithWrites() != (verdict == no) {
			t.Errorf("after %v, C gets the writes: %v", verdict, outcome.GetWithWrites())
		}
	}
}

func TestACommitWithoutWritesTakesThoseOfAWaitingRequest(t *testing.T) {
	s, older := newStage(t), prepareOfA(stageEpoch, 1, "x")
	older.TimeoutMillis = 1000
	s.hear("A", prepareOfA(stageEpoch, 2, "y", "x"), older, &pb.Outcome{Txn: older.Txn, Committed: true})
	if got := s.value("x"); got != "new" {
		t.Errorf("x is %s", got)
	}
}
