package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api/client"
)

// waitNotice is how long a task waits for a slot before the user is told.
const waitNotice = 3 * time.Second

// taskWaiter follows a submission to its end, and prints the results in order.
type taskWaiter struct {
	*taskRun
	peer *client.Client
	client.Submission
	live bool

	tasks         map[string]client.Task
	ended, failed int
	printed       int
	results       []taskResult // kept for JSON

	began, reported     time.Time
	cutOff, toldWaiting bool
}

type taskResult struct {
	client.Task
	outputDoc
}

func newTaskWaiter(r *taskRun, peer *client.Client, s client.Submission) *taskWaiter {
	return &taskWaiter{
		taskRun: r, peer: peer, Submission: s, tasks: map[string]client.Task{}, began: time.Now(), reported: time.Now(),
		live: r.follow || isTerminal(r.stdout) && !r.batch() && !r.json,
	}
}

func (w *taskWaiter) wait(ctx context.Context) error {
	streams, ctx := errgroup.WithContext(ctx)
	if w.live {
		streams.Go(func() error { return w.followOutput(ctx, w.peer, w.ID) })
	}
	streams.Go(func() error { return w.watch(ctx) })
	if err := streams.Wait(); err != nil {
		return err
	}
	if w.printed < len(w.Tasks) {
		return fmt.Errorf("the task %s is no longer stored", w.Tasks[w.printed])
	}
	if w.json {
		var doc any = w.results
		if !w.batch() {
			doc = w.results[0]
		}
		if err := writeJSON(w.stdout, doc); err != nil {
			return err
		}
	}
	switch t := w.tasks[w.ID]; {
	case w.failed == 0:
		return nil
	case w.batch():
		return fmt.Errorf("%d of %d tasks did not succeed; `peer task status %s` lists them", w.failed, len(w.Tasks), w.ID)
	case t.Error != "":
		fmt.Fprintln(w.stderr, "peer:", failureOf(t))
	}
	return exitStatus(w.tasks[w.ID].ExitCode)
}

func failureOf(t client.Task) string {
	where := ""
	if len(t.Workers) > 0 {
		where = " on " + t.Workers[0]
	}
	return plainLines(fmt.Sprintf("%.100s%s: %s", commandLine(t), where, cmp.Or(t.Error, fmt.Sprint("it exited with code ", t.ExitCode))))
}

func (w *taskWaiter) watch(ctx context.Context) error {
	defer w.wipe()
	for news, err := range w.peer.WatchTasks(ctx, w.ID) {
		if err != nil {
			return err
		}
		w.wipe()
		if news.CutOff && !w.cutOff {
			fmt.Fprintln(w.stderr, "peer: cut off from the quorum; waiting for it")
		}
		w.cutOff = news.CutOff
		for _, t := range news.Tasks {
			w.note(t)
		}
		for ; w.printed < len(w.Tasks) && !w.tasks[w.Tasks[w.printed]].Ended.IsZero(); w.printed++ {
			if err := w.printResult(ctx, w.tasks[w.Tasks[w.printed]]); err != nil {
				return err
			}
		}
		w.tellWhyWaiting(ctx)
		w.showProgress()
	}
	return nil
}

func (w *taskWaiter) note(t client.Task) {
	before, known := w.tasks[t.ID]
	w.tasks[t.ID] = t
	if before.Ended.IsZero() && !t.Ended.IsZero() {
		w.ended++
		if t.State != client.TaskSucceeded {
			w.failed++
		}
	}
	if known && !w.batch() && t.State == client.TaskRunning && t.Runs > max(before.Runs, t.Threads) {
		fmt.Fprintln(w.stderr, "peer: a worker was lost; the task now runs on", plain(workersOf(t)))
	}
}

func (w *taskWaiter) printResult(ctx context.Context, t client.Task) error {
	if w.live {
		return nil
	}
	output, err := wholeOutput(ctx, w.peer, t.ID, client.Wait())
	if err != nil {
		return err
	}
	if w.json {
		w.results = append(w.results, taskResult{t, newOutputDoc(output)})
		return nil
	}
	if w.all {
		output.Stdout, output.Stderr = prefixLines(workersOf(t), output.Stdout), prefixLines(workersOf(t), output.Stderr)
	}
	if w.batch() && isTerminal(w.stdout) { // or the line of progress would wipe an unfinished one
		output.Stdout, output.Stderr = endLine(output.Stdout), endLine(output.Stderr)
	}
	err = w.printOutput(output)
	if w.batch() && t.State != client.TaskSucceeded {
		fmt.Fprintln(w.stderr, "peer:", failureOf(t))
	}
	return err
}

func endLine(text []byte) []byte {
	if len(text) > 0 && text[len(text)-1] != '\n' {
		return append(text, '\n')
	}
	return text
}

func prefixLines(name string, text []byte) (prefixed []byte) {
	name = plain(name)
	for line := range bytes.Lines(endLine(text)) {
		prefixed = fmt.Appendf(prefixed, "%s: %s", name, line)
	}
	return prefixed
}

// tellWhyWaiting speaks once, if nothing has begun after a while.
func (w *taskWaiter) tellWhyWaiting(ctx context.Context) {
	if w.toldWaiting || time.Since(w.began) < waitNotice {
		return
	}
	w.toldWaiting = true
	for _, t := range w.tasks {
		if t.State != client.TaskWaiting {
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, waitNotice)
	defer cancel()
	if tasks, _ := w.peer.Tasks(ctx, w.Tasks[0]); len(tasks) > 0 && tasks[0].WaitingFor != "" { // the watch reports any trouble
		fmt.Fprintf(w.stderr, "peer: the task %s is waiting for %s\n", w.ID, plain(tasks[0].WaitingFor))
	}
}

// showProgress keeps one line on a terminal, and elsewhere adds one now and then.
func (w *taskWaiter) showProgress() {
	line := fmt.Sprintf("%d of %d tasks have ended, %d without success", w.ended, len(w.Tasks), w.failed)
	switch {
	case !w.batch():
	case isTerminal(w.stderr):
		fmt.Fprint(w.stderr, line)
	case time.Since(w.reported) >= 2*time.Second || w.eachFile != "" && w.ended == len(w.Tasks):
		w.reported = time.Now()
		fmt.Fprintln(w.stderr, line)
	}
}

func (w *taskWaiter) wipe() {
	if w.batch() && isTerminal(w.stderr) {
		fmt.Fprint(w.stderr, "\r"+eraseToEnd)
	}
}
