package tasks

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/tasks/taskpb"
)

func newRecord(threads uint32) record {
	return record{&pb.Record{Task: &kithv1.Task{Spec: &kithv1.TaskSpec{Threads: threads}, State: kithv1.TaskState_TASK_STATE_WAITING}}}
}

// Workers and schedulers act in any order, and repeat a step whose outcome they did not learn.
func TestOneResultCountsWhateverTheOrder(t *testing.T) {
	now := time.Unix(1, 0)
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		r, lost, finishers := newRecord(1+rng.Uint32N(3)), map[string]bool{}, map[string]bool{}
		var final *kithv1.Task
		for range 60 {
			n, action, number := rng.IntN(8), rng.IntN(20), rng.Uint64N(9)
			token, checkpoints := fmt.Sprint(n), r.Task.Checkpoints
			step := func() {
				switch {
				case action < 9 && !lost[token]:
					_ = r.claim(&pb.Run{Token: token, Worker: []byte{byte(n % 4)}})
				case action < 13:
					lost[token] = lost[token] || r.wants(token)
					r.lose(token, now)
				case action < 17:
					if keep, _ := r.checkpoint(token, number); keep && lost[token] {
						t.Fatalf("seed %d: a lost run saved a checkpoint", seed)
					}
				case action < 19:
					if r.finish(token, n, "", now) == nil {
						finishers[token] = true
					}
				case n == 0:
					r.end(kithv1.TaskState_TASK_STATE_CANCELLED, 1, "", now)
				}
			}
			step()
			once := proto.CloneOf(r.Record)
			step()
			workers := map[string]bool{}
			for _, run := range r.Runs {
				workers[string(run.Worker)] = true
			}
			if final == nil && r.ended() {
				final = once.Task
			}
			for rule, holds := range map[string]bool{
				"a repeat changes nothing":       proto.Equal(once, r.Record),
				"copies are few, and kept apart": len(r.Runs) <= r.threads() && len(workers) == len(r.Runs),
				"checkpoints only advance":       r.Task.Checkpoints >= checkpoints,
				"one run finishes, not a lost":   len(finishers) <= 1 && (!finishers[token] || !lost[token]),
				"the end is final":               final == nil || proto.Equal(final, r.Task),
			} {
				if !holds {
					t.Fatalf("seed %d: it is not so that %s: %v", seed, rule, r)
				}
			}
		}
	}
}

func TestATaskThatKeepsLosingWorkersFailsUnlessItAdvances(t *testing.T) {
	for _, advances := range []bool{false, true} {
		r := newRecord(1)
		for i := range uint64(maxLosses) {
			if err := r.claim(&pb.Run{Token: "run"}); err != nil {
				t.Fatal(err)
			}
			if advances {
				_, _ = r.checkpoint("run", i+1)
			}
			r.lose("run", time.Now())
		}
		if r.ended() == advances {
			t.Errorf("with checkpoints %v, the task is %v", advances, r.Task)
		}
	}
}
