package commit

import (
	"testing"

	pb "example.com/kith/consensus/commit/commitpb"
)

func configOf(base, epoch uint32, names ...string) *pb.Config {
	var members []Addr
	for _, name := range names {
		members = append(members, addrs[name])
	}
	c := &pb.Config{Epoch: epoch, Incarnation: FirstEpoch, Current: NewMembership(members)}
	c.Current.Base = base
	return c
}

func TestAGroupDoesNotFollowACopyFromWhenItHadOneMember(t *testing.T) {
	s := newStage(t, func(s *pb.State) { s.Config.Current.Base = stageFloor })
	fork := configOf(FirstEpoch, stageEpoch+4, "A")
	s.header = &pb.Envelope{Base: FirstEpoch, Epoch: fork.Epoch, Floor: fork.Epoch - sweepLag, Config: fork}
	s.node.Receive("A", s.envelope("A"))
	out, _ := s.node.Flush()
	if status := s.node.Status(); !status.Serving || !status.CaughtUp || status.Config.Epoch != stageEpoch {
		t.Errorf("B took the copy's config or floor: %+v", status)
	}
	if len(out.Sends) != 1 || out.Sends[0].Envelope.Config == nil {
		t.Errorf("B does not tell the copy of its members: %v", out.Sends)
	}
}

func TestACopyThatWentOnAloneStopsWhenItLearnsOfOtherMembers(t *testing.T) {
	for _, base := range []uint32{stageEpoch - 1, stageEpoch + 1} { // it has passed the change, or not
		s := newStage(t, copied, func(s *pb.State) { s.Config = configOf(FirstEpoch, stageEpoch, "B") })
		s.node.Learn(configOf(base, base, "A", "B", "C"))
		if !s.node.Status().Retired {
			t.Errorf("it keeps its data as a member from epoch %d: %+v", base, s.node.Status())
		}
	}
}
