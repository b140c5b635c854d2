package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

func taskRetryCommand(a *app) *cobra.Command {
	r := &taskRun{console: a.console, flags: a.flags}
	var spec client.RetrySpec
	cmd := &cobra.Command{
		Use:        "retry ID",
		SuggestFor: []string{"rerun", "resume"},
		Short:      "Run a batch's failures again",
		Long: `Run a task that has failed again, or those of a batch that have, and wait for them as
'peer task run' does. They keep their ids, inputs and numbers, and get all their
retries back. Tasks that have succeeded, or not ended, stay as they are.`,
		Example: "  peer task retry 4kq2vxm7d3hs6bwa --output results",
		RunE: func(_ *cobra.Command, args []string) error {
			if err := checkOutputDir(r.outputDir); err != nil {
				return err
			}
			spec.WantsResult = r.outputDir != ""
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error { return r.retry(ctx, peer, args[0], spec) })
		},
	}
	cmd.Flags().BoolVar(&spec.Cancelled, "cancelled", false, "run the tasks that were cancelled too")
	cmd.Flags().BoolVar(&r.detach, "detach", false, "print the id, and do not wait")
	cmd.Flags().StringVar(&r.outputDir, "output", "", outputUsage)
	return cmd
}

func (r *taskRun) retry(ctx context.Context, peer *client.Client, id string, spec client.RetrySpec) error {
	reopening, cancel := r.submitting(ctx, true)
	defer cancel()
	retried, err := peer.RetryTasks(reopening, id, spec)
	if err != nil {
		return ifUnknown(err, "It is safe to run the command again.")
	}
	if len(retried.Tasks) == 0 {
		fmt.Fprintf(r.console.stderr, "peer: nothing to retry: no task of %s has failed\n", plain(id))
		if r.detach {
			return r.console.print(retried, id+"\n")
		}
		return r.console.print([]taskResult{}, "")
	}
	return r.await(ctx, peer, retried, fmt.Sprintf("`peer task status %s` shows how it stands", id), func(ctx context.Context) (int, error) {
		return cancelEach(ctx, peer, retried.Tasks) // others of the batch may be running for somebody else
	})
}

func cancelEach(ctx context.Context, peer *client.Client, ids []string) (int, error) {
	var total atomic.Int64
	var cancels errgroup.Group
	cancels.SetLimit(16)
	for _, id := range ids {
		cancels.Go(func() error {
			count, err := peer.CancelTasks(ctx, id)
			total.Add(int64(count))
			return err
		})
	}
	err := cancels.Wait()
	return int(total.Load()), err
}

// attemptEnd says how an attempt has ended.
func attemptEnd(a client.TaskAttempt) string {
	switch {
	case a.Outcome == "failed" && a.Error == "":
		return fmt.Sprint("failed with exit code ", a.ExitCode)
	case a.Error != "":
		return a.Outcome + ": " + a.Error
	}
	return a.Outcome
}

// attemptsText is the end of `peer task status`.
func attemptsText(attempts []client.TaskAttempt) string {
	var text strings.Builder
	for _, a := range attempts {
		when := ""
		if !a.Started.IsZero() {
			took := max(cmp.Or(a.Ended, time.Now()).Sub(a.Started), 0).Round(10 * time.Millisecond)
			when = fmt.Sprintf(", from %s for %s", localTime(a.Started), took)
		}
		fmt.Fprintf(&text, "\nAttempt %d on %s%s: %s\n", a.Number, plain(a.Worker), when, plain(attemptEnd(a)))
		for line := range strings.Lines(a.LastLines) {
			fmt.Fprintf(&text, "    %s\n", plainLines(strings.TrimRight(line, "\r\n")))
		}
	}
	return text.String()
}

// maxSummarised bounds the failures that a batch's summary names.
const maxSummarised = 100

// summary names the tasks of a batch that have not succeeded.
func summary(id string, unsuccessful []client.Task, total int, outputDir string) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%d of %d tasks did not succeed:\n", len(unsuccessful), total)
	for _, t := range unsuccessful[:min(len(unsuccessful), maxSummarised)] {
		what := workersOf(t)
		if n, ok := taskNumber(t.ID); ok && len(t.Args) > 0 {
			what = fmt.Sprintf("%d: %.100s", n, display.ShellWord(t.Args[len(t.Args)-1]))
		}
		fmt.Fprintf(&text, "  %s\n", plain(fmt.Sprintf("%s (%.200s)", what, cmp.Or(t.Error, fmt.Sprint("exit code ", t.ExitCode)))))
	}
	if more := len(unsuccessful) - maxSummarised; more > 0 {
		fmt.Fprintf(&text, "  and %d more\n", more)
	}
	fmt.Fprintf(&text, "`peer task status %s` lists them", id)
	retry := "peer task retry " + id
	if slices.ContainsFunc(unsuccessful, func(t client.Task) bool { return t.State == client.TaskCancelled }) {
		retry += " --cancelled"
	}
	if outputDir != "" {
		retry += " --output " + display.ShellWord(outputDir)
	}
	if unsuccessful[0].Object == "" {
		fmt.Fprintf(&text, ", and `%s` runs them again", retry)
	}
	return errors.New(text.String())
}
