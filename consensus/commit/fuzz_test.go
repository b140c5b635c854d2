package commit

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

// FuzzReceive gives any envelope to a replica that is voting, coordinating and
// reading. It must not panic, nor store what it cannot load again.
func FuzzReceive(f *testing.F) {
	p, ballot := prepareOfA(stageEpoch, 1, "y"), uint64s(1, 1, 1)
	for _, body := range []proto.Message{
		prepareOfA(stageEpoch, 2, "x", "z"), vote(p.Txn, yes), &pb.Recover{Txn: p.Txn, Ballot: ballot},
		&pb.Promise{Txn: p.Txn}, &pb.Accept{Txn: p.Txn, Ballot: ballot, Value: decisionCommit}, &pb.Accepted{Txn: p.Txn},
		&pb.Outcome{Txn: p.Txn, Committed: true, WithWrites: true, Writes: p.Writes}, &pb.Forgotten{Txn: p.Txn},
		&pb.Check{Epoch: stageEpoch, Base: FirstEpoch, Reads: p.Reads, Spans: []*pb.Span{{End: []byte("z")}}},
		&pb.Checked{Newer: []*pb.Object{object(configKey, newVersion, "junk")}}, &pb.Close{Epoch: stageFloor + 1, Floor: stageFloor},
		&pb.Report{Floor: stageFloor + 1}, &pb.List{Through: lastEpoch + 1}, &pb.Scan{From: []byte("\xff\xff")},
		&pb.Fetch{Keys: [][]byte{[]byte("x")}}, &pb.Page{}, &pb.Pause{Epoch: stageEpoch, Base: FirstEpoch, Millis: 9}, &pb.Resume{},
		&pb.Prepare{}, &pb.Outcome{Txn: []byte("short")},
	} {
		f.Add(encode(newStage(f).envelope("A", body)))
	}
	f.Add(encode(&pb.Envelope{From: 1, Gone: true, Config: &pb.Config{Epoch: 9, Incarnation: FirstEpoch}}))
	f.Fuzz(func(t *testing.T, raw []byte) {
		env := &pb.Envelope{}
		if proto.Unmarshal(raw, env) != nil {
			return
		}
		s := newStage(t)
		s.hear("A", p)
		s.coordinate()
		s.read("x", "y")
		s.node.Receive("A", env)
		s.node.Advance(s.now.Add(time.Second))
		s.flush()
		s.sync()
		s.restart()
	})
}
