package commit

import (
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// answerAfter has A and C answer, all at once, many requests that B sent a while ago.
func (s *stage) answerAfter(delay time.Duration) {
	sent := s.node.clock()
	s.now = s.now.Add(delay)
	s.node.Advance(s.now)
	for _, from := range []string{"A", "C"} {
		env := s.envelope(from)
		for range 50 {
			env.Messages = append(env.Messages, &pb.Message{Echo: sent})
		}
		s.node.Receive(from, env)
	}
	s.flush()
}

func TestOnePauseDoesNotPutOffRecoveryForLong(t *testing.T) {
	s := newStage(t)
	s.answerAfter(time.Millisecond)
	s.answerAfter(3 * time.Second)
	txn, _ := s.coordinate()
	s.hear("A", vote(txn, no))
	s.hear("C", vote(txn, no))
	expect[*pb.Accept](s, "A") // which is lost
	lostAt := s.now
	expect[*pb.Recover](s, "A")
	if waited := s.now.Sub(lostAt); waited > maxRecoveryWait {
		t.Errorf("the keys stayed locked for %v", waited)
	}
}

func TestALinkThatStaysSlowIsWaitedFor(t *testing.T) {
	const roundTrip = time.Second
	s := newStage(t)
	for range 3 {
		s.answerAfter(roundTrip)
	}
	if timeout := s.node.roundTimeout(s.node.current); timeout < 3*roundTrip {
		t.Errorf("a round may take only %v", timeout)
	}
}

func TestAVoterMeasuresAgainWhileReservationsQueueUp(t *testing.T) {
	s := newStage(t)
	for _, l := range s.node.linkOrder {
		l.rtt = time.Second // from a bad spell that is over
	}
	// Each job is refused, retries for a while, and is cancelled.
	stale := func(serial uint64, started int64) *pb.Prepare {
		p := prepareOfA(stageEpoch, serial, "x")
		p.Reads[0].Version--
		p.Started, p.Reserve, p.TimeoutMillis = started, true, 5000
		return p
	}
	s.hear("A", stale(1, 1))
	s.now = s.now.Add(4 * time.Second)
	s.node.Advance(s.now)
	for attempt := range uint64(30) {
		clear(s.sent)
		s.hear("A", stale(2+attempt, 2))
		for _, m := range s.sent["A"] {
			if m.GetPing() != nil {
				env := s.envelope("A")
				env.Messages = []*pb.Message{{Echo: m.Sent}}
				s.node.Receive("A", env)
			}
		}
	}
	s.now = s.now.Add(2 * time.Second)
	s.node.Advance(s.now)
	clear(s.sent)
	if verdict := s.verdict(prepareOfA(stageEpoch, 99, "x")); verdict != yes {
		t.Errorf("two seconds after the last attempt, a new job gets %v", verdict)
	}
}
