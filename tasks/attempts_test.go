package tasks

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/tasks/taskpb"
)

func recordOf(spec *kithv1.TaskSpec) record {
	return record{&pb.Record{Task: &kithv1.Task{Id: "id", Spec: spec, State: kithv1.TaskState_TASK_STATE_WAITING}}}
}

func (r record) begin(t *testing.T, token string) {
	t.Helper()
	if err := r.claim(&pb.Run{Token: token, Worker: []byte(token), WorkerName: token}); err != nil {
		t.Fatal(err)
	}
}

func (r record) outcomes() (all []string) {
	for _, a := range r.shown().Attempts {
		all = append(all, fmt.Sprint(a.Number, a.Worker, " ", a.Outcome))
	}
	return all
}

func TestOnlyFailuresUseUpRetries(t *testing.T) {
	r, now := recordOf(&kithv1.TaskSpec{Retries: 1, Threads: 2}), time.Now()
	r.begin(t, "a")
	r.lose("a", now)
	r.begin(t, "b")
	r.begin(t, "c")
	if counts, err := r.report("b", runReport{code: 3, lastLines: "oh\n", ended: now}); counts || err != nil || !r.wants("c") {
		t.Fatalf("the first failure gave %t, %v and %v", counts, err, r)
	}
	if _, err := r.report("b", runReport{code: 3, lastLines: "oh\n", ended: now}); !errors.Is(err, errUnwanted) || len(r.FailedOn) != 1 {
		t.Fatalf("its repeat gave %v and %v", err, r)
	}
	r.begin(t, "d")
	if want := []string{"1a lost", "2b failed", "3c running", "4d running"}; !slices.Equal(r.outcomes(), want) {
		t.Errorf("got %q, want %q", r.outcomes(), want)
	}
	if counts, err := r.report("d", runReport{code: 4, ended: now}); !counts || err != nil || r.Task.ExitCode != 4 {
		t.Fatalf("the second failure gave %t, %v and %v", counts, err, r)
	}
	r.reopen()
	r.begin(t, "e")
	if counts, _ := r.report("e", runReport{code: 5, ended: now}); counts {
		t.Error("a task that was reopened has no retries")
	}
	if want := []string{"1a lost", "2b failed", "3c stopped", "4d failed", "5e failed"}; !slices.Equal(r.outcomes(), want) {
		t.Errorf("got %q, want %q", r.outcomes(), want)
	}
}

func TestPausesGrowAndTheRecordDoesNot(t *testing.T) {
	r, now := recordOf(&kithv1.TaskSpec{Retries: 300}), time.Now()
	for i, want := 0, time.Second; i < 300; i, want = i+1, min(2*want, longestRetryPause) {
		r.begin(t, fmt.Sprint(i))
		if _, err := r.report(fmt.Sprint(i), runReport{code: 1, lastLines: strings.Repeat("x", maxLastBytes), ended: now}); err != nil {
			t.Fatal(err)
		}
		for _, clock := range []time.Time{now, now.Add(-time.Hour)} {
			if got := r.notBefore(clock).Sub(clock); got != want {
				t.Fatalf("pause %d is %v, want %v", i+1, got, want)
			}
		}
	}
	if size := proto.Size(r); size > 32<<10 {
		t.Errorf("the record has %d bytes", size)
	}
}

// A worker of the first release claims only a record whose name is that of a command that it lists.
func TestAReleasedWorkerCannotClaimWhatItWouldGetWrong(t *testing.T) {
	for i, spec := range []*kithv1.TaskSpec{{}, {Retries: 1}, {WantsResult: true}, {Inputs: []*kithv1.TaskInput{{Name: "x"}}}} {
		spec.Name = "train"
		r, released := recordOf(spec), &pb.Record{}
		if err := proto.Unmarshal(r.stored(), released); err != nil || (released.Task.Spec.Name == "train") != (i == 0) {
			t.Errorf("%v is stored as %v, %v", spec, released, err)
		}
		if read, err := decodeRecord("id", r.stored()); err != nil || !proto.Equal(read.Record, r.Record) {
			t.Errorf("%v is read as %v, %v", spec, read, err)
		}
	}
}
