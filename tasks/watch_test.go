package tasks

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	pb "example.com/kith/tasks/taskpb"
)

func TestOnlyLostRunsKeepATaskFromAWorker(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		end     func(record)
		allowed int
	}{
		"failed":    {func(r record) { _, _ = r.report("run", runReport{code: 1}) }, 2},
		"unclaimed": {func(r record) { r.unclaim("run") }, 2},
		"drained":   {func(r record) { r.handOn("run", now) }, 2},
		"resigned":  {func(r record) { r.resign("run", "its disk is full", now) }, 1},
		"lost":      {func(r record) { r.lose("run", now) }, 1},
	} {
		r := record{&pb.Record{Task: &kithv1.Task{Spec: &kithv1.TaskSpec{Retries: 5}}, Losses: 1}}
		j := &job{givenUp: map[peer.ID]int{}, losses: r.Losses}
		for range 2 {
			if err := r.claim(&pb.Run{Token: "run", Worker: []byte("a")}); err != nil {
				t.Fatal(err)
			}
			c.end(r)
			j.noteEnd("a", runOver, r)
		}
		if allowed := j.allowedFor([]candidate{{ID: "a"}, {ID: "b"}}); len(allowed) != c.allowed {
			t.Errorf("after two runs that were %s, it may go to %v", name, allowed)
		}
	}
}

func TestATickIsNotRetried(t *testing.T) {
	tick := record{&pb.Record{Task: &kithv1.Task{Spec: &kithv1.TaskSpec{Name: "backup"}, Standing: "nightly"}}}
	if err := new(Service).checkRetry(t.Context(), []record{tick}, false); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), "nightly") {
		t.Errorf("got %v", err)
	}
}

type replicaIsA struct{ Groups }

func (replicaIsA) KnownTraits(string) replication.Traits {
	return replication.Traits{Members: []peer.ID{"a"}}
}

func TestReplicasAndFormerSchedulersExpectTasks(t *testing.T) {
	dir := t.TempDir()
	start := func(self peer.ID) *scheduler {
		return &scheduler{store: store{replicaIsA{}}, peers: &peers{self: self}, mark: newSchedulerMark(dir)}
	}
	if replica, other := start("a").expectsTasks(), start("b").expectsTasks(); !replica || other {
		t.Errorf("a replica expects tasks: %v; another peer: %v", replica, other)
	}
	start("b").add(record{&pb.Record{Task: &kithv1.Task{State: kithv1.TaskState_TASK_STATE_SUCCEEDED}}}, nil)
	if !start("b").expectsTasks() {
		t.Error("a peer has forgotten that it scheduled a task")
	}
}
