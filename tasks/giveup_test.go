package tasks

import (
	"context"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	pb "example.com/kith/tasks/taskpb"
)

// replayed answers a transaction as when an earlier run of it has committed.
type replayed struct {
	Groups
	before, after record
}

func (r replayed) Transact(context.Context, replication.Update) (replication.Outcome, error) {
	return replication.Outcome{Result: encode(&pb.Change{Before: r.before.Record, After: r.after.Record})}, nil
}

// barCounter counts the attempts to bar an operation, and fails them.
type barCounter struct {
	Objects
	bars int
}

func (b *barCounter) Delete(context.Context, *kithv1.TxnRequest) error {
	b.bars++
	return api.ErrUnavailable
}

func operationWithLosses(losses uint32) record {
	spec := &kithv1.TaskSpec{Group: api.MainGroup, Object: "n"}
	return record{&pb.Record{Task: &kithv1.Task{Id: "t", Spec: spec, Runs: losses + 1}, Runs: []*pb.Run{{Token: "a"}}, Losses: losses}}
}

func TestTheRunThatCommitsDecidesWhetherAnOperationIsBarred(t *testing.T) {
	t.Parallel()
	lose := func(r record) { r.lose("a", time.Now()) }
	for losses, want := range map[uint32]int{0: 0, maxLosses - 1: 1} {
		before, objects := operationWithLosses(losses), &barCounter{}
		after := record{proto.CloneOf(before.Record)}
		if want == 0 {
			lose(after)
		}
		o := &operations{objects: objects, store: store{replayed{before: before, after: after}}}
		if _, _, err := o.giveUp(t.Context(), "t", lose); objects.bars != want {
			t.Errorf("after %d losses it was barred %d times, with %v", losses, objects.bars, err)
		}
	}
}
