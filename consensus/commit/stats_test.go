package commit

import (
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

func (s *stage) wait(d time.Duration) {
	s.now = s.now.Add(d)
	s.node.Advance(s.now)
	s.flush()
}

// refuse has A and C say no to B's transaction, and A accept the abort.
func (s *stage) refuse(txn []byte, verdict pb.Verdict) {
	for _, member := range []string{"A", "C"} {
		s.hear(member, &pb.Vote{Txn: txn, Verdict: verdict, Locked: []byte("x")})
	}
	s.hear("A", &pb.Accepted{Txn: txn})
}

func TestWhereAJobsTimeWent(t *testing.T) {
	const ms = time.Millisecond
	s := newStage(t)
	job := &Job{Run: func(v *View) { v.Put("x", []byte("new")) }, Done: func(error) {}}
	s.node.Submit(job)
	s.flush()
	s.wait(3 * ms)
	s.sync()
	s.wait(20 * ms)
	s.refuse(expect[*pb.Prepare](s, "A").Txn, pb.Verdict_VERDICT_STALE)
	txn := expect[*pb.Prepare](s, "A").Txn
	s.node.Unreachable("C")
	s.hear("A", vote(txn, yes))
	s.wait(7 * ms)
	s.hear("A", &pb.Accepted{Txn: txn})
	if got := job.Timing(); got != (Timing{Attempts: 2, Syncing: 3 * ms, Voting: 20 * ms, Deciding: 7 * ms, Aborts: 1, LastAbort: Stale}) {
		t.Errorf("its timing is %+v", got)
	}
	if got := s.node.Stats(); got.Commits != [paths]uint64{Paxos: 1} || got.Aborts != [causes]uint64{Stale: 1} || got.Recoveries != 0 {
		t.Errorf("the figures are %+v", got)
	}
}

func TestARecoveryIsCountedOnce(t *testing.T) {
	s := newStage(t)
	recovering(s)
	expect[*pb.Recover](s, "C")
	if got := s.node.Stats().Recoveries; got != 1 {
		t.Errorf("two ballots count as %d recoveries", got)
	}
}
