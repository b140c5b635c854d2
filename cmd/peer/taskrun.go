package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
	"example.com/kith/internal/plaintext"
)

// taskRun is one `peer task run`, `retry` or `fetch`.
type taskRun struct {
	console             *console
	flags               *globalFlags
	spec                client.TaskSpec
	requestID, eachFile string
	all, detach, follow bool
	lines, inputs       []string
	outputDir           string
	quiet               bool // it prints no task's output
}

func taskRunCommand(a *app) *cobra.Command {
	r := &taskRun{console: a.console, flags: a.flags}
	cmd := &cobra.Command{
		Use:   "run TASK [ARGS...]",
		Short: "Run a task, and pass on its output and exit code",
		Long: `Run the command TASK on the least busy peer that lists it under 'tasks' in its
configuration. Put -- before ARGS; no shell reads them. If that peer dies, the task
runs again elsewhere. Exactly one result counts, but a command's outside effects can
happen more than once.

The command finds each --input in the directory $PEER_INPUT. What it leaves in
$PEER_OUTPUT comes back to --output if it succeeds, or later with 'peer task fetch'.

A terminal gets the output as it comes. A pipe gets it at the end, and only that of
the run that counts. Ctrl-C or --timeout cancels the task; the death of this process
or of its peer does not. --all and --each exit with 1 unless every task succeeds.`,
		Example: `  peer task run greet -- world
  peer task run render --where 'labels.gpu == "yes"' --threads 2 -- scene.blend
  peer task run uptime --all
  peer task run thumbnail --each photos.txt --input '{}' --output small --retries 2
  peer task run pi.estimate --object darts --detach -- 100`,
		RunE: func(_ *cobra.Command, args []string) error {
			r.spec.Name, r.spec.Args = args[0], args[1:]
			opts, err := r.options()
			if err != nil {
				return err
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error { return r.run(ctx, peer, opts) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&r.spec.Where, "where", "", "use only the peers that match this `EXPR`, such as 'labels.zone == \"eu\"'")
	flags.IntVar(&r.spec.Threads, "threads", 1, "run `M` copies on different peers, of which the first to end counts")
	flags.BoolVar(&r.detach, "detach", false, "print the id, and do not wait")
	flags.BoolVar(&r.all, "all", false, "run it once on every peer that matches")
	flags.StringVar(&r.eachFile, "each", "", "run it once for each line of `FILE` (-: standard input), which is its last argument")
	flags.StringArrayVar(&r.inputs, "input", nil, "send the file or directory at `PATH`; with --each, {} in it stands for the line")
	flags.StringVar(&r.outputDir, "output", "", outputUsage)
	flags.IntVar(&r.spec.Retries, "retries", 0, "run a command that fails up to `N` more times, elsewhere if possible")
	flags.BoolVarP(&r.follow, "follow", "f", false, "pass output on as it comes, also into a pipe")
	flags.StringVar(&r.spec.Object, "object", "", "TASK is a TYPE.OP, to run on the object `NAME`")
	flags.StringVar(&r.spec.Group, "group", "", "the object's replica `GROUP` (default main)")
	flags.StringVar(&r.requestID, "id", "", "a repeat with this `REQUEST` id joins the first task, until 24 hours after its end")
	return cmd
}

func (r *taskRun) batch() bool { return r.all || r.eachFile != "" }

func (r *taskRun) options() ([]client.Option, error) {
	if r.follow && (r.batch() || r.detach || r.console.json) {
		return nil, api.Errorf(api.ErrInvalid, "--follow does not go with --all, --each, --detach or --json; use `peer task logs ID --follow`")
	}
	if err := checkOutputDir(r.outputDir); err != nil {
		return nil, err
	}
	r.spec.WantsResult = r.outputDir != ""
	r.requestID = cmp.Or(r.requestID, rand.Text())
	opts := []client.Option{client.RequestID(r.requestID)}
	if r.all {
		opts = append(opts, client.OnAll())
	}
	if r.eachFile == "" {
		return opts, nil
	}
	input := r.console.stdin
	if r.eachFile != "-" {
		file, err := os.Open(r.eachFile)
		if err != nil {
			return nil, api.Errorf(api.ErrInvalid, "--each needs a file of lines: %w", err)
		}
		defer file.Close()
		input = file
	}
	var err error
	r.lines, err = readArguments(input)
	return append(opts, client.ForEach(r.lines)), err
}

// readArguments returns the lines that are not blank.
func readArguments(input io.Reader) (lines []string, err error) {
	saved, err := io.ReadAll(io.LimitReader(input, api.MaxBatchBytes+1))
	switch {
	case err != nil:
		return nil, api.Errorf(api.ErrInvalid, "--each: %w", err)
	case len(saved) > api.MaxBatchBytes:
		return nil, api.Errorf(api.ErrInvalid, "--each: the file is larger than the limit of 16 MiB")
	}
	text, number := lineEndings.Replace(string(plaintext.Bytes(saved))), 0
	for line := range strings.SplitSeq(text, "\n") {
		line = strings.TrimPrefix(line, "\uFEFF") // of a file that was appended to another
		number++
		switch {
		case strings.TrimSpace(line) == "":
		case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
			return nil, api.Errorf(api.ErrInvalid, "--each: line %d is not text; save the file as UTF-8", number)
		case len(line) > api.MaxTaskArgsBytes:
			return nil, api.Errorf(api.ErrInvalid, "--each: line %d is longer than the limit of 64 KiB", number)
		case len(lines) == api.MaxBatchTasks:
			return nil, api.Errorf(api.ErrInvalid, "--each: there are more lines than the limit of 10,000; split the file")
		default:
			lines = append(lines, line)
		}
	}
	return lines, nil
}

var lineEndings = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// submitting is not cut short by ctx, so that the task is either refused or can be cancelled.
func (r *taskRun) submitting(ctx context.Context, batch bool) (context.Context, context.CancelFunc) {
	limit := r.flags.timeout
	if batch && !r.flags.running.Flags().Changed("timeout") {
		limit = time.Minute
	}
	return context.WithTimeout(context.WithoutCancel(ctx), limit)
}

func (r *taskRun) run(ctx context.Context, peer *client.Client, opts []client.Option) error {
	ownInputs, err := r.uploadInputs(ctx, peer)
	if err != nil {
		return err
	}
	submitting, cancel := r.submitting(ctx, r.batch())
	defer cancel()
	submitted, err := peer.SubmitTask(submitting, r.spec, append(opts, ownInputs)...)
	again := "It is safe to run the command again, through any peer, with --id " + display.ShellWord(r.requestID)
	if err != nil {
		return ifUnknown(err, again)
	}
	return r.await(ctx, peer, submitted, again, func(ctx context.Context) (int, error) { return peer.CancelTasks(ctx, submitted.ID) })
}

// await follows tasks to their end, and calls stop if it is interrupted. again says how to join them later.
func (r *taskRun) await(ctx context.Context, peer *client.Client, submitted client.Submission, again string, stop func(context.Context) (int, error)) error {
	if r.detach {
		if r.outputDir != "" {
			fmt.Fprintf(r.console.stderr, "peer: `peer task fetch %s --output %s` saves the results\n", submitted.ID, plain(display.ShellWord(r.outputDir)))
		}
		return r.console.print(submitted, submitted.ID+"\n")
	}
	err := newTaskWaiter(r, peer, submitted).wait(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		ctx, cancel := context.WithTimeout(context.Background(), defaultTimeout)
		defer cancel()
		switch count, err := stop(ctx); {
		case err != nil:
			return api.Errorf(api.ErrUnknown, "stopped waiting, but could not cancel: %v\nRun `peer task cancel %s` later", err, submitted.ID)
		case count == 0:
			return api.Errorf(api.ErrUnknown, "stopped waiting, but it was too late to cancel; `peer task status %s` shows how it ended", submitted.ID)
		}
		return fmt.Errorf("interrupted or out of time, so %s is cancelled", submitted.ID)
	case errors.Is(err, api.ErrUnavailable):
		return api.Errorf(api.ErrUnknown, "%v\nThe task %s goes on. %s", err, submitted.ID, again)
	}
	return err
}
