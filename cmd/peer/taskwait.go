package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api/client"
	"example.com/kith/internal/display"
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
	results       []taskResult       // kept for JSON
	succeeded     chan<- client.Task // those whose results are to be saved

	began, reported     time.Time
	cutOff, toldWaiting bool
}

type taskResult struct {
	client.Task
	outputDoc
}

func newTaskWaiter(r *taskRun, peer *client.Client, s client.Submission) *taskWaiter {
	w := &taskWaiter{taskRun: r, peer: peer, Submission: s, tasks: map[string]client.Task{}, began: time.Now(), reported: time.Now()}
	w.live = r.follow || isTerminal(r.console.stdout) && !w.batch() && !r.console.json && !r.quiet
	for _, id := range s.Tasks {
		w.tasks[id] = client.Task{}
	}
	return w
}

func (w *taskWaiter) batch() bool { return w.Tasks[0] != w.ID }

// awaitAll returns when every task has ended, and the results are saved.
func (w *taskWaiter) awaitAll(ctx context.Context) (saved []savedResult, err error) {
	saver := &resultSaver{peer: w.peer, dir: w.outputDir, succeeded: make(chan client.Task, len(w.Tasks)), taken: map[string]bool{}}
	w.succeeded = saver.succeeded
	defer saver.tellOfReplaced(w.console.stderr, saver.replaced())
	streams, ctx := errgroup.WithContext(ctx)
	if w.live {
		streams.Go(func() error { return followOutput(ctx, w.console, w.peer, w.ID) })
	}
	streams.Go(func() (err error) {
		saved, err = saver.run(ctx)
		return err
	})
	streams.Go(func() error {
		defer close(saver.succeeded)
		return w.watch(ctx)
	})
	err = streams.Wait()
	return saved, err
}

func (w *taskWaiter) wait(ctx context.Context) error {
	saved, err := w.awaitAll(ctx)
	if err != nil {
		return err
	}
	if w.printed < len(w.Tasks) {
		return fmt.Errorf("the task %s is no longer stored", w.Tasks[w.printed])
	}
	if w.console.json {
		var doc any = w.results
		if w.quiet {
			doc = append([]savedResult{}, saved...)
		} else if !w.batch() {
			doc = w.results[0]
		}
		if err := display.WriteJSON(w.console.stdout, doc); err != nil {
			return err
		}
	}
	switch t := w.tasks[w.ID]; {
	case w.failed == 0:
		return nil
	case w.batch():
		return summary(w.ID, w.unsuccessful(), len(w.Tasks), w.outputDir)
	case w.quiet:
		return errors.New(failureOf(t))
	case t.Error != "":
		fmt.Fprintln(w.console.stderr, "peer:", failureOf(t))
	}
	return exitStatus(w.tasks[w.ID].ExitCode)
}

func (w *taskWaiter) unsuccessful() (tasks []client.Task) {
	for _, id := range w.Tasks {
		if w.tasks[id].State != client.TaskSucceeded {
			tasks = append(tasks, w.tasks[id])
		}
	}
	return tasks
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
	for news, err := range mergedNews(ctx, w.peer, w.ID) {
		if err != nil {
			return err
		}
		w.wipe()
		if news.CutOff && !w.cutOff {
			fmt.Fprintln(w.console.stderr, "peer: cut off from the quorum; waiting for it")
		}
		w.cutOff = news.CutOff
		for _, t := range news.Tasks {
			w.note(t)
		}
		if err := w.printEnded(ctx); err != nil {
			return err
		}
		w.tellWhyWaiting(ctx)
		w.showProgress()
		if w.printed == len(w.Tasks) { // after a retry, others of the batch may go on
			break
		}
	}
	return nil
}

// note takes a task's first end for its last, although somebody may retry it.
func (w *taskWaiter) note(t client.Task) {
	before, awaited := w.tasks[t.ID]
	if !awaited || !before.Ended.IsZero() {
		return
	}
	w.tasks[t.ID] = t
	if !t.Ended.IsZero() {
		w.ended++
		if t.State != client.TaskSucceeded {
			w.failed++
		} else if w.outputDir != "" {
			w.succeeded <- t
		}
	}
	if before.ID != "" && !w.batch() && t.State == client.TaskRunning && t.Runs > max(before.Runs, t.Threads) {
		fmt.Fprintf(w.console.stderr, "peer: %s; the task now runs on %s\n", plain(whyAgain(t)), plain(workersOf(t)))
	}
}

func whyAgain(t client.Task) string {
	for _, a := range slices.Backward(t.Attempts) {
		if a.Outcome == "failed" {
			return fmt.Sprintf("attempt %d on %s %s", a.Number, a.Worker, attemptEnd(a))
		} else if a.Outcome != "running" {
			break
		}
	}
	return "a worker was lost"
}

// printEnded prints the results up to the first task that has not ended.
func (w *taskWaiter) printEnded(ctx context.Context) error {
	var ended []client.Task
	for ; w.printed < len(w.Tasks) && !w.tasks[w.Tasks[w.printed]].Ended.IsZero(); w.printed++ {
		ended = append(ended, w.tasks[w.Tasks[w.printed]])
	}
	if w.live || w.quiet {
		return nil
	}
	for some := range slices.Chunk(ended, outputsAtOnce) {
		outputs, err := readOutputs(ctx, w.peer, some)
		if err != nil {
			return err
		}
		for i, t := range some {
			if err := w.printResult(t, outputs[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *taskWaiter) printResult(t client.Task, output client.TaskOutput) error {
	if w.console.json {
		w.results = append(w.results, taskResult{t, newOutputDoc(output)})
		return nil
	}
	if isOfAll(t.ID) && w.batch() {
		output.Stdout, output.Stderr = prefixLines(workersOf(t), output.Stdout), prefixLines(workersOf(t), output.Stderr)
	}
	if w.batch() && isTerminal(w.console.stdout) { // or the line of progress would wipe an unfinished one
		output.Stdout, output.Stderr = endLine(output.Stdout), endLine(output.Stderr)
	}
	err := printOutput(w.console, output)
	if w.batch() && t.State != client.TaskSucceeded {
		fmt.Fprintln(w.console.stderr, "peer:", failureOf(t))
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
		fmt.Fprintf(w.console.stderr, "peer: the task %s is waiting for %s\n", w.ID, plain(tasks[0].WaitingFor))
	}
}

// showProgress keeps one line on a terminal, and elsewhere adds one now and then.
func (w *taskWaiter) showProgress() {
	line := fmt.Sprintf("%d of %d tasks have ended, %d without success", w.ended, len(w.Tasks), w.failed)
	switch {
	case !w.batch():
	case isTerminal(w.console.stderr):
		fmt.Fprint(w.console.stderr, line)
	case time.Since(w.reported) >= 2*time.Second || !isOfAll(w.Tasks[0]) && w.ended == len(w.Tasks):
		w.reported = time.Now()
		fmt.Fprintln(w.console.stderr, line)
	}
}

func (w *taskWaiter) wipe() {
	if w.batch() && isTerminal(w.console.stderr) {
		fmt.Fprint(w.console.stderr, "\r"+eraseToEnd)
	}
}
