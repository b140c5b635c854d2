package commit

import (
	"errors"
	"testing"

	pb "example.com/kith/consensus/commit/commitpb"
)

func TestAJobYieldsOnlyWhenItHasCertainlyLost(t *testing.T) {
	submit := func(s *stage) *ending {
		end := &ending{}
		s.node.Submit(&Job{Run: func(v *View) { v.Put("x", nil) }, Yields: func() bool { return true }, Done: func(err error) { *end = ending{true, err} }})
		s.flush()
		s.sync()
		return end
	}
	s := newStage(t)
	s.verdict(prepareOfA(stageEpoch, 1, "x"))
	if end := submit(s); !errors.Is(end.err, ErrYielded) {
		t.Errorf("behind A's lock it is %+v", end)
	}

	s = newStage(t)
	end := submit(s)
	txn := expect[*pb.Prepare](s, "A").Txn
	for _, member := range []string{"A", "C"} {
		s.hear(member, &pb.Vote{Txn: txn, Verdict: no, Locked: []byte("x")})
	}
	if end.done {
		t.Fatalf("before the abort stands it is %+v", end)
	}
	s.hear("A", &pb.Accepted{Txn: txn})
	if !errors.Is(end.err, ErrYielded) {
		t.Errorf("after the abort it is %+v", end)
	}
}

func TestJobsThatCanYieldLeaveADuelAtOnce(t *testing.T) {
	for _, yields := range []bool{false, true} {
		s := newStage(t)
		var ended []error
		for range 2 {
			s.node.Submit(&Job{Run: func(v *View) { v.Put("x", nil) }, Yields: func() bool { return yields }, Done: func(err error) { ended = append(ended, err) }})
			s.wait(maxGathering)
			s.sync()
		}
		s.hear("A", prepareOfA(stageEpoch, 1, "x"))
		accept, aborts := take[*pb.Accept](s, "A")
		if aborts != yields || (len(ended) == 1) != yields {
			t.Fatalf("with yields %v, B proposes %v, and the waiting job has ended with %v", yields, accept, ended)
		}
		if yields {
			s.hear("A", &pb.Accepted{Txn: accept.Txn})
			if len(ended) != 2 || !errors.Is(ended[0], ErrYielded) || !errors.Is(ended[1], ErrYielded) {
				t.Errorf("the jobs have ended with %v", ended)
			}
		}
	}
}
