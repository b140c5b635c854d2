package commit

import (
	"testing"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

func rivalConfig(incarnation uint32, origin *pb.Origin) *pb.Config {
	config, _ := FoundWith(Addr{"C", 9}, incarnation, 0, 0, nil, origin)
	return config
}

func TestWhichIncarnationsAMemberContests(t *testing.T) {
	for name, c := range map[string]struct {
		origin  *pb.Origin
		retired bool
	}{
		"it took the quorum for lost": {&pb.Origin{Parent: FirstEpoch}, false},
		"it overrules this one":       {&pb.Origin{Parent: FirstEpoch, Overrules: true}, true},
		"it overrules another":        {&pb.Origin{Parent: 50, Overrules: true}, false},
		"it has no origin":            {nil, true},
	} {
		s := newStage(t)
		s.node.Learn(rivalConfig(100, c.origin))
		if status := s.node.Status(); status.Retired != c.retired || status.Writable == c.retired || (status.Rival == nil) != c.retired {
			t.Errorf("%s: %+v", name, status)
		}
	}
}

func TestHoldingOutOutlastsARestartAndEndsWhenOverruled(t *testing.T) {
	s, rival := newStage(t), rivalConfig(100, &pb.Origin{Parent: FirstEpoch, Digest: []byte("d")})
	s.node.Learn(rival)
	s.node.HoldOut(func(error) {})
	s.hear("A")
	s.restart()
	stripped := rivalConfig(100, nil)
	stripped.Epoch++
	s.node.Learn(stripped)
	if status := s.node.Status(); !status.HoldsOut || !status.Writable || !proto.Equal(status.Rival.Origin, rival.Origin) {
		t.Fatalf("%+v", status)
	}
	s.node.Learn(rivalConfig(200, &pb.Origin{Lineage: 100, Parent: FirstEpoch, Overrules: true}))
	if !s.node.Status().Retired {
		t.Error("it still holds out")
	}
}

func TestAPromotedGroupKeepsItsObjectsAndItsMembers(t *testing.T) {
	g, rival := newTrial(t, "A", "B", "C"), rivalConfig(100, &pb.Origin{Parent: FirstEpoch})
	for _, n := range g.nodes {
		n.merge(&pb.Object{Key: []byte(configKey), Version: FirstVersion(stageEpoch - 1), Value: encode(n.state.Config)})
	}
	g.put("A", "before", "x")
	g.miss("C", func() {
		g.nodes["A"].Learn(rival)
		g.nodes["A"].HoldOut(func(error) {})
		g.nodes["A"].Submit(Promotion(FirstEpoch, 200, &pb.Origin{Parent: 100}, func(err error) {
			if err != nil {
				t.Error(err)
			}
		}))
		g.run(500)
		g.put("B", "after", "y")
	})
	g.run(500)
	g.destroy("B")
	for name, n := range g.nodes {
		n.Learn(rival)
		if status := n.Status(); !Supersedes(status.Config, rival) || Lineage(status.Config) != FirstEpoch || status.Rival != nil || status.HoldsOut {
			t.Errorf("%s: %+v", name, status)
		}
	}
	if x, y := g.get("C", "x"), g.get("C", "y"); x != "before" || y != "after" {
		t.Errorf("x is %q, and y %q", x, y)
	}
}

func TestAMemberThatVotedForAPromotionAwaitsItBeforeGivingWay(t *testing.T) {
	votes := func(_, _ string, m *pb.Message) bool { return m.GetVote() != nil }
	for name, c := range map[string]struct {
		promotedTo uint32
		lost       func(from, to string, m *pb.Message) bool
		healed     bool
		retired    bool
	}{
		"it commits":                {200, nil, true, false},
		"it aborts":                 {200, votes, true, true},
		"it is below the overruler": {120, nil, true, true},
		"its outcome stays unknown": {200, func(_, _ string, m *pb.Message) bool { return m.GetPrepare() == nil }, false, true},
	} {
		g := newTrial(t, "A", "B", "C")
		for _, n := range g.nodes {
			n.merge(&pb.Object{Key: []byte(configKey), Version: FirstVersion(stageEpoch - 1), Value: encode(n.state.Config)})
		}
		g.lose = c.lost
		g.nodes["A"].Submit(Promotion(FirstEpoch, c.promotedTo, &pb.Origin{Parent: 100}, func(error) {}))
		for g.nodes["B"].votedIncarnation() == 0 && g.now.Unix() < 2 {
			g.run(1)
		}
		for _, n := range g.nodes {
			n.Learn(rivalConfig(150, &pb.Origin{Lineage: 100, Parent: FirstEpoch, Overrules: true}))
		}
		g.run(10)
		if c.healed {
			g.lose = nil
		}
		g.run(int(promotionGrace.Milliseconds()) + 1)
		for peer, n := range g.nodes {
			if status := n.Status(); status.Retired != c.retired || !c.retired && status.Config.Incarnation != c.promotedTo {
				t.Errorf("%s: %s has %+v", name, peer, status)
			}
		}
	}
}
