package server

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/tasks/standing"
)

func TestDoctorReportsStandingTasksUntilTheyWork(t *testing.T) {
	now := time.Now()
	all := &kithv1.ListStandingTasksResponse{}
	want := func(text string) {
		t.Helper()
		got := ""
		for _, f := range judgeStanding(all, now) {
			got += f.Severity + ": " + f.Text
		}
		if !strings.HasPrefix(got, text) || text == "" && got != "" {
			t.Errorf("got %q, want %q", got, text)
		}
	}

	nightly := &kithv1.StandingTask{Spec: &kithv1.StandingSpec{Name: "nightly", Schedule: &kithv1.Schedule{Cron: "@daily"}}}
	all.Standing = []*kithv1.StandingTask{nightly}
	standing.Ended(nightly, "1", "the disk is full", now)
	want("problem: The last run of the schedule nightly failed: the disk is full")
	standing.Ended(nightly, "2", "", now)
	want("")

	wiki := &kithv1.StandingTask{Spec: &kithv1.StandingSpec{Name: "wiki", Copies: 1}}
	all.Standing = []*kithv1.StandingTask{wiki}
	restart := func() {
		now = now.Add(10 * time.Second)
		if started, err := standing.Advance(wiki, now, func() string { return "copy" }); len(started) != 1 {
			t.Fatal(started, err)
		}
	}
	for range 3 {
		want("")
		restart()
		standing.Ended(wiki, "copy", "it exited with code 3", now)
	}
	restart()
	want("problem: A copy of the kept task wiki ends again and again")
	all.Tasks = []*kithv1.Task{{Standing: "wiki", Submitted: timestamppb.New(now)}}
	now = now.Add(time.Hour)
	want("problem: The kept task wiki waits")
	all.Tasks[0].State = kithv1.TaskState_TASK_STATE_RUNNING
	want("")
}
