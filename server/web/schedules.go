package web

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"example.com/kith/api/client"
)

// schedules lists the schedules and the kept tasks.
func (s *Server) schedules(ctx context.Context) (p panel, _ error) {
	all, err := s.cfg.Client.StandingTasks(ctx, "")
	for _, standing := range all {
		p.Rows = append(p.Rows, standingRow(standing))
	}
	worstFirst(p.Rows)
	return p, err
}

func standingRow(t client.StandingTask) row {
	r, running := row{Title: t.Name, At: t.Next}, 0
	for _, open := range t.Open {
		r.Marks = append(r.Marks, stateMark(string(open.State), strings.TrimSpace(strings.Join(open.Workers, ", ")+" "+string(open.State))))
		if string(open.State) == "running" {
			running++
		}
	}
	r.Facts = fmt.Sprintf("%d started, %d failed", t.Started, t.Failed)
	if t.LastError != "" {
		r.Reason = "The last failure: " + t.LastError
	}
	if t.Schedule == nil {
		r.Note, r.When = "keeps "+t.TaskSpec.Name, "restarts"
		if r.Status = (mark{good, fmt.Sprintf("%d of %d running", running, t.Copies)}); running == 0 {
			r.Status.Tone = bad
		} else if running < t.Copies {
			r.Status.Tone = warning
		}
		return r
	}
	r.Note = fmt.Sprintf("runs %s at %s %s", t.TaskSpec.Name, t.Schedule.Cron, cmp.Or(t.Schedule.TimeZone, "UTC"))
	r.Facts += fmt.Sprintf(", %d skipped, %d missed", t.Skipped, t.Missed)
	if r.Status, r.When = (mark{neutral, "scheduled"}), "next"; !t.FailingSince.IsZero() {
		r.Status = mark{bad, "its last run failed"}
	} else if t.Failed+t.Missed > 0 {
		r.Status = mark{warning, "has had failures"}
	}
	return r
}
