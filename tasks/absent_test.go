package tasks

import (
	"testing"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/tasks/taskpb"
)

func TestAnAbsentRunCountsUnlessASuccessorHasBegun(t *testing.T) {
	t.Parallel()
	successor := func(r record) { _ = r.claim(&pb.Run{Token: "b", Worker: []byte("y")}) }
	for name, c := range map[string]struct {
		meanwhile func(record)
		returns   bool
	}{
		"nothing":                    {func(record) {}, true},
		"a successor":                {successor, false},
		"a successor that was lost":  {func(r record) { successor(r); r.markAbsent("b", time.Now()) }, false},
		"a successor that stood off": {func(r record) { successor(r); r.unclaim("b") }, false},
		"a cancellation":             {record.cancel, false},
		"a restart of its worker":    {func(r record) { r.forgetAbsent("a") }, false},
	} {
		r := record{&pb.Record{Task: &kithv1.Task{Spec: &kithv1.TaskSpec{}}}}
		if err := r.claim(&pb.Run{Token: "a", Worker: []byte("x")}); err != nil {
			t.Fatal(err)
		}
		r.markAbsent("a", time.Now())
		if r.Task.State != kithv1.TaskState_TASK_STATE_WAITING {
			t.Fatalf("without its run the task is %v", r.Task.State)
		}
		c.meanwhile(r)
		r.rejoin("a")
		r.rejoin("a")
		if r.wants("a") != c.returns || c.returns && (len(r.Runs) != 1 || r.Task.Runs != 1 || r.Losses != 0) {
			t.Errorf("after %s the record is %v", name, r.Record)
		}
	}
}

func TestDrainsDoNotUseUpATasksTries(t *testing.T) {
	t.Parallel()
	r := record{&pb.Record{Task: &kithv1.Task{Spec: &kithv1.TaskSpec{}}, Losses: maxLosses - 1}}
	if err := r.claim(&pb.Run{Token: "a"}); err != nil {
		t.Fatal(err)
	}
	r.handOn("a", time.Now())
	if r.Task.State != kithv1.TaskState_TASK_STATE_WAITING || r.Losses != maxLosses-1 {
		t.Errorf("the record is %v", r.Record)
	}
}
