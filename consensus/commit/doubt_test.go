package commit

import (
	"errors"
	"maps"
	"testing"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

func copied(s *pb.State) { s.Doubt = pb.Doubt_DOUBT_COPIED }

func (s *stage) rewrite(change func(Disk) ([]Write, error)) {
	s.t.Helper()
	writes, err := change(s.disk)
	if err != nil {
		s.t.Fatal(err)
	}
	s.disk.apply(writes)
	s.restart()
}

func TestAReplicaInDoubtCountsInNoQuorum(t *testing.T) {
	s := newStage(t)
	held := prepareOfA(stageEpoch, 1, "y")
	s.verdict(held)
	s.rewrite(Copied)
	for _, p := range []*pb.Prepare{held, prepareOfA(stageEpoch, 2, "x")} {
		if s.verdict(p) == yes {
			t.Errorf("it voted for %v", p)
		}
	}
	if !s.check(stageEpoch, oldStamp("x")).Refused {
		t.Error("it answered a read")
	}
	s.hear("C", &pb.Recover{Txn: held.Txn, Ballot: uint64s(1, 3, 1)}, &pb.Accept{Txn: held.Txn, Ballot: uint64s(1, 3, 1), Value: decisionAbort})
	s.hear("C", &pb.Close{Token: 1, Epoch: stageEpoch - 1, Base: FirstEpoch, Floor: stageFloor})
	forbid[*pb.Promise](s, "C", "it may have promised more")
	forbid[*pb.Accepted](s, "C", "it may have promised more")
	forbid[*pb.Report](s, "C", "it may have lost an intent of that epoch")
	s.node.Unreachable("A")
	if s.node.Status().Readable || s.node.Status().Writable {
		t.Errorf("it makes a quorum with C: %+v", s.node.Status())
	}
}

func TestDoubtEndsOnlyPastEveryEpochThatItMayHaveVotedIn(t *testing.T) {
	s := newStage(t, copied)
	s.hear("C", &pb.Checked{Token: expect[*pb.Check](s, "C").Token})
	if s.node.doubt.through != 0 {
		t.Fatal("C alone may have missed the epochs that A and B began")
	}
	s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token})
	for _, floor := range []uint32{stageEpoch, stageEpoch + 1} {
		if s.node.Status().Doubt == pb.Doubt_DOUBT_UNSPECIFIED {
			t.Fatalf("the doubt ended below the floor %d", floor)
		}
		s.header.Epoch = floor + sweepLag
		s.hear("A")
		s.node.raiseFloor(floor, true)
		s.hear("A")
	}
	s.restart()
	if s.check(s.header.Epoch).Refused {
		t.Error("it has caught up, and still answers no reads")
	}
}

func TestDoubtCanEndWhereEveryReadQuorumHoldsTheReplica(t *testing.T) {
	s := newStage(t, copied, func(s *pb.State) { s.Config.Current.Quorums = quorum.Weighted([]int{1, 1, 1}, 3, 3).Proto("") })
	for _, other := range []string{"A", "C"} {
		s.hear(other, &pb.Checked{Token: expect[*pb.Check](s, other).Token})
	}
	if s.node.doubt.through != stageEpoch+1 {
		t.Error("all the others have answered, and it still waits")
	}
}

// wentBack returns what B makes of A's having seen it at a position.
func (s *stage) wentBack(seen *pb.Position) *WentBack {
	env := s.envelope("A")
	env.Seen = seen
	s.node.Receive("A", env)
	_, err := s.node.Flush()
	wentBack, _ := errors.AsType[*WentBack](err)
	return wentBack
}

func TestAReplicaNoticesThatOthersHaveSeenMoreOfIt(t *testing.T) {
	for _, votesSince := range []uint64{0, 3} {
		s := newStage(t)
		s.verdict(prepareOfA(stageEpoch, 1, "x"))
		snapshot := maps.Clone(s.disk)
		s.verdict(prepareOfA(stageEpoch, 2, "y"))
		seen := s.node.positions.synced
		s.restart()
		if s.wentBack(seen) != nil {
			t.Fatal("a restart was taken for going back")
		}

		s.disk = snapshot
		s.restart()
		for i := range votesSince { // it counts past what A has seen
			s.hear("C", &pb.Recover{Txn: txnOfA(stageEpoch, 10+i), Ballot: uint64s(1, 3, 1)})
		}
		wentBack := s.wentBack(seen)
		if wentBack == nil {
			t.Fatalf("after %d more syncs it did not notice", votesSince)
		}
		s.rewrite(wentBack.Writes)
		s.rewrite(Adopted)
		if s.wentBack(seen) != nil || s.node.Status().Doubt != pb.Doubt_DOUBT_BEHIND {
			t.Errorf("it should stay in doubt, and not be told twice: %+v", s.node.Status())
		}
	}
}

func TestWhatWasSeenOfOthersOutlastsARestart(t *testing.T) {
	s := newStage(t)
	s.header.Position = &pb.Position{Run: 7, Syncs: 9}
	s.verdict(prepareOfA(stageEpoch, 1, "x"))
	s.header.Position = &pb.Position{Run: 7, Syncs: 8}
	s.restart()
	s.node.Receive("A", s.envelope("A", &pb.Ping{}))
	if out, _ := s.node.Flush(); out.Sends[0].Envelope.Seen.GetSyncs() != 9 {
		t.Errorf("B shows A %v", out.Sends[0].Envelope.Seen)
	}
}

func TestAdoptingEndsTheDoubtOfACopy(t *testing.T) {
	s := newStage(t, copied)
	s.rewrite(Adopted)
	if s.verdict(prepareOfA(stageEpoch, 1, "x")) != yes {
		t.Error("it does not vote")
	}
}

func TestALoneReplicaGoesOnAfterACopy(t *testing.T) {
	s := newStage(t, copied, func(s *pb.State) { s.Config.Current.Members = s.Config.Current.Members[1:2] })
	end := s.submit(false, func(v *View) { v.Put("x", []byte("new")) })
	s.flush()
	s.sync()
	if *end != (ending{done: true}) {
		t.Errorf("the write ended %+v", end)
	}
}

func TestACopyStopsIfItsSourceMayHaveGoneBack(t *testing.T) {
	for pageBoot, wantFloor := range map[uint64]uint32{1: stageFloor + 1, 2: stageFloor} {
		s := newStage(t)
		s.header.Floor++
		s.hear("A")
		s.hear("A", &pb.Report{Token: expect[*pb.Close](s, "A").Token, Floor: stageFloor + 1, DigestsAbove: stageFloor + 1, Boot: 1})
		s.hear("A", &pb.Page{Token: expect[*pb.List](s, "A").Token, Boot: pageBoot})
		if floor := s.node.Status().Floor; floor != wantFloor {
			t.Errorf("with a report from run 1 and a page from run %d, the floor is %d", pageBoot, floor)
		}
	}
}

func TestAReplicaInDoubtSoonAsksAgainOneThatRefused(t *testing.T) {
	const refusals = 8
	s := newStage(t, copied)
	began := s.now
	for range refusals {
		s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token, Refused: true})
	}
	if waited := s.now.Sub(began); waited > refusals*probeEvery {
		t.Errorf("%d questions took %v", refusals, waited)
	}
}
