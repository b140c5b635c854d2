package commit

import (
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

func TestAReadWaitsForTheIntentsThatItSees(t *testing.T) {
	for committed, want := range map[bool]string{true: "new", false: "old"} {
		s, p := newStage(t), prepareOfA(stageEpoch, 1, "x")
		values, end := s.read("x")
		pending := &pb.Pending{Txn: p.Txn, Key: []byte("x"), Version: newVersion}
		s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token, Pending: []*pb.Pending{pending}})
		if end.done {
			t.Fatal("the read ignores a write that may have been acknowledged")
		}
		s.hear("A", &pb.Outcome{Txn: p.Txn, Committed: committed, WithWrites: true, Writes: p.Writes})
		if !end.done || values["x"] != want {
			t.Fatalf("committed %v: the read is %+v with %v", committed, end, values)
		}
	}
}

func TestASnapshotEndsOnlyWithARoundThatFindsNothingNew(t *testing.T) {
	s := newStage(t)
	values, end := s.read("x", "y")
	s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token, Newer: []*pb.Object{object("y", newVersion, "new")}})
	if end.done {
		t.Fatalf("the snapshot is %v, though x may have changed before y", values)
	}
	s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token, Newer: []*pb.Object{object("x", newVersion, "new")}})
	s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token})
	if !end.done || values["x"] != "new" || values["y"] != "new" {
		t.Fatalf("the snapshot is %+v with %v", end, values)
	}
}

func TestASnapshotDistrustsAFloorThatRoseDuringItsRound(t *testing.T) {
	s := newStage(t)
	_, end := s.read("x", "absent")
	s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token, Floor: stageFloor + 1})
	if end.done {
		t.Fatal("the key may have existed when the round began, and been deleted and forgotten since")
	}
	s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token, Floor: stageFloor + 1})
	if !end.done {
		t.Fatal("the second round does not end the read")
	}
}

func TestAMemberThatWasSlowOnceIsMeasuredAgain(t *testing.T) {
	s := newStage(t)
	s.node.links[addrs["C"]].rtt = time.Second
	clear(s.sent)
	for range remeasureEvery {
		s.read("x")
		s.hear("A", &pb.Checked{Token: expect[*pb.Check](s, "A").Token})
	}
	if _, pinged := take[*pb.Ping](s, "C"); !pinged || len(s.sent["C"]) > 0 {
		t.Fatalf("C was pinged: %v, and also got %v", pinged, s.sent["C"])
	}
}
