package server

import (
	"fmt"
	"slices"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/display"
	"example.com/kith/tasks/standing"
)

// longWait is how long a task of a schedule or kept task may wait for a worker without remark.
const longWait = 5 * time.Minute

// judgeStanding reports the schedules and kept tasks that do not do their work. Nobody watches those run.
func judgeStanding(all *kithv1.ListStandingTasksResponse, now time.Time) []*kithv1.Finding {
	const most = 10
	open := map[string][]*kithv1.Task{}
	for _, t := range all.GetTasks() {
		open[t.GetStanding()] = append(open[t.GetStanding()], t)
	}
	var f findings
	for _, s := range all.GetStanding() {
		name := s.GetSpec().GetName()
		advice := fmt.Sprintf("See `peer task status %[1]s` and `peer task logs %[1]s`. If it is not wanted, run `peer task stop %[1]s`.", display.ShellWord(name))
		stuck := slices.IndexFunc(open[name], func(t *kithv1.Task) bool {
			return t.GetState() != kithv1.TaskState_TASK_STATE_RUNNING && now.Sub(t.GetSubmitted().AsTime()) > longWait
		})
		switch {
		case s.GetFailingSince() != nil:
			f.add(problem, advice, "The last run of the schedule %s failed: %s.", name, s.GetLastError())
			f.dateLast(s.GetFailingSince().AsTime())
		case standing.KeepsEnding(s, now):
			f.add(problem, advice, "A copy of the kept task %s ends again and again, soon after its start.", name)
		case stuck >= 0:
			severity := note // a tick may wait its turn
			if s.GetSpec().GetSchedule() == nil {
				severity = problem
			}
			f.add(severity, advice, "The %s %s waits for a worker.", standing.Kind(s.GetSpec()), name)
			f.dateLast(open[name][stuck].GetSubmitted().AsTime())
		}
	}
	if count := len(f); count > most {
		f = problemsFirst(f)[:most]
		f.add(note, "`peer task standing` lists them.", "In all, %d schedules and kept tasks are in trouble.", count)
	}
	return f
}
