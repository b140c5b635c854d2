package commit

import (
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// moveFor has large envelopes move for a while, to B if inbound, and lets that time pass.
func (s *stage) moveFor(d time.Duration, inbound bool) {
	end := s.now.Add(d)
	s.node.opts.Transfers = func(string) (sent, received time.Time) {
		moved := end.Add(min(s.now.Sub(end), 0))
		if inbound {
			return time.Time{}, moved
		}
		return moved, time.Time{}
	}
	for s.now.Before(end) {
		s.now = s.now.Add(50 * time.Millisecond)
		s.node.Advance(s.now)
		s.flush()
		s.sync()
	}
}

func (s *stage) putLarge(key string) *ending {
	return s.submit(false, func(v *View) { v.Put(key, make([]byte, bulkyBytes)) })
}

func TestVotesAreAwaitedWhileTheirRequestMoves(t *testing.T) {
	s := newStage(t)
	s.putLarge("x")
	s.flush()
	s.sync()
	expect[*pb.Prepare](s, "A")
	s.moveFor(time.Second, false)
	forbid[*pb.Accept](s, "A", "it gave up on a request that still moves")
	forbid[*pb.Recover](s, "A", "it gave up on a request that still moves")
	s.moveFor(time.Minute, false)
	forbid[*pb.Recover](s, "A", "it gave up on a request that still moves")
	if accept := expect[*pb.Accept](s, "A"); accept.Value != decisionAbort {
		t.Errorf("once nothing moves, it proposes %v", accept.Value)
	}
}

func TestASmallWriteIsNotAwaitedForAnothersBytes(t *testing.T) {
	s := newStage(t)
	s.coordinate()
	s.moveFor(time.Second, false)
	if _, found := take[*pb.Accept](s, "A"); !found {
		t.Error("it still waits")
	}
}

func TestAReadIsNotRepeatedWhileItsAnswerMoves(t *testing.T) {
	s := newStage(t)
	s.read("x")
	expect[*pb.Check](s, "A")
	s.moveFor(time.Minute, true)
	forbid[*pb.Check](s, "A", "the value would come twice")
	expect[*pb.Check](s, "A")
}

func TestAnOutcomeThatOvertookItsRequestIsRepeated(t *testing.T) {
	s := newStage(t, atLevel1)
	end := s.putLarge("x")
	s.flush()
	s.sync()
	txn := expect[*pb.Prepare](s, "C").Txn
	s.hear("A", vote(txn, yes))
	if expect[*pb.Outcome](s, "C").WithWrites || !end.done {
		t.Fatal("the commit waits for C, or sends it the writes again")
	}
	s.moveFor(time.Minute, false)
	s.hear("C", vote(txn, yes))
	if outcome, found := take[*pb.Outcome](s, "C"); !found || !outcome.Committed || outcome.WithWrites {
		t.Errorf("after its vote, C gets %v", outcome)
	}
}

func TestSmallWritesTravelApartFromLargeOnes(t *testing.T) {
	s := newStage(t)
	s.putLarge("x")
	s.submit(false, func(v *View) { v.Put("y", nil) })
	s.node.Receive("A", s.envelope("A", &pb.Ping{}))
	out, _ := s.node.Flush()
	large := 0
	for _, send := range out.Sends {
		for _, m := range send.Envelope.Messages {
			if !isLarge(m) {
				continue
			}
			large++
			if len(send.Envelope.Messages) > 1 || len(m.GetPrepare().GetWrites()) > 1 {
				t.Errorf("%d messages and %d writes wait for the large one", len(send.Envelope.Messages), len(m.GetPrepare().GetWrites()))
			}
		}
	}
	if large != 2 {
		t.Errorf("%d large messages were sent", large)
	}
}

func TestAnEpochStaysOpenForATransactionOnItsWay(t *testing.T) {
	s := newStage(t)
	s.putLarge("x")
	s.flush()
	s.sync()
	s.moveFor(2*remindEvery, false)
	if _, reminded := take[*pb.Ping](s, "C"); !reminded || s.node.sendingIn() != stageEpoch {
		t.Errorf("B asks to leave epoch %d open, and has said so: %v", s.node.sendingIn(), reminded)
	}

	s = newStage(t)
	s.disk.apply([]Write{Seed(stageFloor+1, configKey, encode(s.node.state.Config))})
	s.restart()
	garbage := prepareOfA(stageEpoch, 1, "y")
	s.hear("A", garbage, &pb.Outcome{Txn: garbage.Txn, Committed: true})
	s.header.SendingIn = stageEpoch + 1 - sweepLag
	for range 20 {
		s.hear("C")
		s.moveFor(remindEvery, false)
	}
	forbid[*pb.Prepare](s, "A", "the next epoch closes the one that C needs")
	expect[*pb.Prepare](s, "A") // once C has stopped asking
}
