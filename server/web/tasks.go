package web

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/display"
)

// maxFailures is how many of a batch's failed tasks are kept for a search.
const maxFailures = 1000

// taskStates are in the order in which a batch's counts are told.
var taskStates = []string{"running", "waiting", "failed", "cancelled", "succeeded"}

var stateTones = map[string]tone{"running": busy, "waiting": warning, "failed": bad, "succeeded": good, "committed": good}

func stateMark(state, text string) mark { return mark{cmp.Or(stateTones[state], neutral), text} }

func stateOf(t *kithv1.Task) string {
	return strings.ToLower(strings.TrimPrefix(t.GetState().String(), "TASK_STATE_"))
}

// tasks has a row for each task or batch of the last day: the open ones, then those that failed, then the rest.
func (s *Server) tasks(ctx context.Context) (panel, error) {
	p, batches := panel{Counts: map[string]int{}}, map[string]*batch{}
	for from, more := "", true; more; more = from != "" {
		page, next, err := s.cfg.Tasks.List(ctx, "", from)
		if err != nil {
			return panel{}, err
		}
		for _, t := range page {
			p.Counts[stateOf(t)]++
			if id, _, inBatch := strings.Cut(t.GetId(), "-"); !inBatch {
				p.Rows = append(p.Rows, taskRow(t))
			} else {
				batches[id] = batches[id].add(id, t)
			}
		}
		from = next
	}
	for _, b := range batches {
		p.Rows = append(p.Rows, b.finish())
	}
	rank := func(r row) int { return -slices.Index([]tone{bad, warning, busy}, r.Status.Tone) }
	slices.SortFunc(p.Rows, func(a, b row) int { return cmp.Or(rank(a)-rank(b), b.At.Compare(a.At), cmp.Compare(a.Note, b.Note)) })
	return p, nil
}

func taskRow(t *kithv1.Task) row {
	spec, state := t.GetSpec(), stateOf(t)
	r := row{Title: spec.GetName(), Note: "task " + t.GetId() + onObject(spec.GetObject(), spec.GetGroup()), Status: stateMark(state, state), Reason: reasonOf(t)}
	if t.GetStanding() != "" {
		r.Note += " of " + t.GetStanding()
	}
	var facts []string
	if len(t.GetWorkers()) > 0 {
		facts = append(facts, "on "+strings.Join(t.GetWorkers(), ", "))
	}
	if t.GetRuns() > 1 {
		facts = append(facts, fmt.Sprint(t.GetRuns(), " runs"))
	}
	r.When, r.At = "submitted", t.GetSubmitted().AsTime()
	if attempts := t.GetAttempts(); len(attempts) > 0 {
		first, last := attempts[0], attempts[len(attempts)-1]
		if waited := first.GetStarted().AsTime().Sub(r.At); first.GetNumber() == 1 && waited >= time.Second {
			facts = append(facts, "waited "+display.Duration(waited))
		}
		if state == "running" {
			r.When, r.At = "started", last.GetStarted().AsTime()
		} else if t.GetEnded() != nil && last.GetEnded() != nil {
			facts = append(facts, "took "+display.Duration(last.GetEnded().AsTime().Sub(last.GetStarted().AsTime())))
		}
	}
	if t.GetEnded() != nil {
		r.When, r.At = "ended", t.GetEnded().AsTime()
	}
	r.Facts = strings.Join(facts, ", ")
	return r
}

func onObject(object, group string) string {
	switch {
	case object == "":
		return ""
	case group == "" || group == api.MainGroup:
		return " on " + object
	}
	return " on " + object + " in " + group
}

func reasonOf(t *kithv1.Task) string {
	switch state := stateOf(t); {
	case state == "waiting" && t.GetWaitingFor() != "":
		return "It waits for " + t.GetWaitingFor() + "."
	case state != "failed":
		return t.GetExternal()
	case t.GetSpec().GetObject() != "": // an operation's error may hold a value
		return "The operation failed. `peer task status " + t.GetId() + "` says why."
	case t.GetError() != "":
		return fmt.Sprintf("Exit code %d: %s", t.GetExitCode(), t.GetError())
	}
	return fmt.Sprintf("Exit code %d. `peer task logs %s` has its output.", t.GetExitCode(), t.GetId())
}

// batch sums up the tasks of one submission.
type batch struct {
	row
	counts           map[string]int
	size             int
	submitted, ended time.Time
}

// add starts a batch if b is nil.
func (b *batch) add(id string, t *kithv1.Task) *batch {
	if b == nil {
		b = &batch{row: row{Title: t.GetSpec().GetName(), Note: "batch " + id, Key: id}, counts: map[string]int{}, submitted: t.GetSubmitted().AsTime()}
	}
	state := stateOf(t)
	b.counts[state]++
	b.size++
	if ended := t.GetEnded().AsTime(); ended.After(b.ended) {
		b.ended = ended
	}
	if state == "failed" && len(b.Parts) < maxFailures {
		b.Parts = append(b.Parts, taskRow(t))
	} else if state == "waiting" && b.Reason == "" {
		b.Reason = reasonOf(t)
	}
	return b
}

func (b *batch) finish() row {
	open := b.counts["running"] + b.counts["waiting"]
	for _, state := range taskStates {
		if count := b.counts[state]; count > 0 {
			b.Marks = append(b.Marks, stateMark(state, fmt.Sprint(count, " ", state)))
		}
	}
	b.Status, b.When, b.At = b.Marks[0], "ended", b.ended
	if open > 0 {
		b.Status.Text, b.When, b.At = fmt.Sprintf("%d of %d done", b.size-open, b.size), "submitted", b.submitted
	} else {
		b.Status.Text += fmt.Sprint(" of ", b.size)
	}
	if b.counts["failed"] > maxFailures {
		b.Facts = "only the first 1,000 failures are listed"
	}
	return b.row
}

// calls lists the latest calls through this peer that ran as separate threads.
func (s *Server) calls(context.Context) (p panel, _ error) {
	for _, trace := range s.cfg.Groups.Traces() {
		r := row{Title: trace.Op, Note: strings.TrimSpace(onObject(trace.Object, trace.Group)), Status: stateMark("running", "running"), When: "started", At: trace.Began}
		if !trace.Ended.IsZero() {
			r.Status, r.When, r.At, r.Facts = stateMark("succeeded", "succeeded"), "ended", trace.Ended, "took "+display.Duration(trace.Ended.Sub(trace.Began))
		}
		if trace.Failed { // the error may hold a value
			r.Status, r.Reason = stateMark("failed", "failed"), "Its caller was told why."
		}
		for _, thread := range trace.Threads {
			r.Marks = append(r.Marks, stateMark(thread.State, thread.Home+" "+thread.State))
		}
		p.Rows = append(p.Rows, r)
	}
	slices.SortStableFunc(p.Rows, func(a, b row) int { return b.At.Compare(a.At) })
	return p, nil
}
