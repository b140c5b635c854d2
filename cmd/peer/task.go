package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

func taskCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "task",
		SuggestFor: []string{"tasks", "job", "exec"},
		Short:      "Run work on the least busy peers, and again elsewhere if they die",
		Long: `Run work on the least busy peers, and again elsewhere if they die. A peer runs only
the commands that its configuration file lists:

  tasks:
    greet: {command: [/bin/echo, hello]}

'peer query kith.tasks' shows what each peer lists.`,
		Example: `  peer task run greet -- world
  peer task list`,
	}
	cmd.AddCommand(taskRunCommand(a), taskListCommand(a), taskStatusCommand(a), taskLogsCommand(a), taskCancelCommand(a), taskCheckpointCommand(a))
	cmd.AddCommand(taskFetchCommand(a), taskRetryCommand(a))
	cmd.AddCommand(taskScheduleCommand(a), taskKeepCommand(a), taskStopCommand(a), taskStandingCommand(a))
	return cmd
}

func taskListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the tasks that wait, run, or ended in the last 24 hours",
		Example: "  peer task list",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				tasks, err := peer.Tasks(ctx, "")
				if err != nil {
					return err
				}
				return a.console.print(tasks, taskTable(tasks))
			})
		},
	}
}

func taskTable(tasks []client.Task) string {
	waiting := map[string]int{}
	rows := [][]string{{"ID", "STATE", "EXIT", "PEER", "RUNS", "SUBMITTED", "TASK"}}
	for _, t := range tasks {
		exit := "-"
		if !t.Ended.IsZero() {
			exit = fmt.Sprint(t.ExitCode)
		}
		rows = append(rows, []string{t.ID, string(t.State), exit, workersOf(t), fmt.Sprint(t.Runs), localTime(t.Submitted), fmt.Sprintf("%.60s", commandLine(t))})
		if t.WaitingFor != "" {
			waiting[t.WaitingFor]++
		}
	}
	text := table(rows...)
	for _, reason := range slices.Sorted(maps.Keys(waiting)) {
		text += fmt.Sprintf("%d waiting for %s\n", waiting[reason], plain(reason))
	}
	return text
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func workersOf(t client.Task) string {
	if len(t.Workers) == 0 {
		return "-"
	}
	return strings.Join(t.Workers, ",")
}

func commandLine(t client.Task) string {
	words := []string{t.Name}
	if t.Object != "" {
		words = append(words, "--object", display.ShellWord(t.Object))
	}
	for _, arg := range t.Args {
		words = append(words, display.ShellWord(arg))
	}
	return strings.Join(words, " ")
}

func taskStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status ID",
		Short:   "Show a task, a batch, a schedule or a kept task",
		Long:    "Show a task and its attempts, or the tasks of a batch. In place of ID, the name of\na schedule or kept task shows that.",
		Example: `  peer task status "$(peer task run backup --detach)"`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				tasks, err := peer.Tasks(ctx, args[0])
				if err != nil {
					return printStandingNamed(ctx, a.console, peer, args[0], err)
				}
				if len(tasks) != 1 || tasks[0].ID != args[0] {
					return a.console.print(tasks, taskTable(tasks))
				}
				t := tasks[0]
				rows := [][]string{
					{"Task", commandLine(t)}, {"State", string(t.State)}, {"Peer", workersOf(t)}, {"Runs", fmt.Sprint(t.Runs)},
					{"Checkpoints", fmt.Sprint(t.Checkpoints)}, {"Submitted", localTime(t.Submitted)},
				}
				for _, row := range [][]string{{"Made by", t.Standing}, {"Waits for", t.WaitingFor}, {"Job", t.External}} {
					if row[1] != "" {
						rows = append(rows, row)
					}
				}
				if !t.Ended.IsZero() {
					rows = append(rows, []string{"Ended", localTime(t.Ended)}, []string{"Exit code", fmt.Sprint(t.ExitCode)})
				}
				if t.Error != "" {
					rows = append(rows, []string{"Error", t.Error})
				}
				for _, input := range t.Inputs {
					rows = append(rows, []string{"Input", input.Name})
				}
				if t.ResultBytes > 0 {
					rows = append(rows, []string{"Result", fmt.Sprintf("%d bytes, for `peer task fetch`", t.ResultBytes)})
				}
				return a.console.print(t, table(rows...)+attemptsText(t.Attempts))
			})
		},
	}
}

// outputDoc is output as JSON: as text, and in base64 for what is not text.
type outputDoc struct {
	Stdout       string `json:"stdout"`
	Stderr       string `json:"stderr"`
	StdoutBase64 []byte `json:"stdout_base64"`
	StderrBase64 []byte `json:"stderr_base64"`
	Restart      bool   `json:"restart,omitempty"`
}

func newOutputDoc(o client.TaskOutput) outputDoc {
	return outputDoc{string(o.Stdout), string(o.Stderr), append([]byte{}, o.Stdout...), append([]byte{}, o.Stderr...), o.Restart}
}

func taskLogsCommand(a *app) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Print a task's output",
		Long: `Print a task's standard output and standard error to the same streams here: those
of the run that counts, or while it is running, what it has written so far.
Given the name of a schedule or kept task, it takes the oldest of its tasks that is
running, or else the last.`,
		Example: "  peer task logs 4kq2vxm7d3hs6bwa --follow",
		RunE: func(_ *cobra.Command, args []string) error {
			if follow {
				return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
					err := withTaskNamed(ctx, peer, args[0], func(id string) error { return followOutput(ctx, a.console, peer, id) })
					if ctx.Err() == nil {
						return err
					}
					return nil
				})
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				return withTaskNamed(ctx, peer, args[0], func(id string) error {
					output, err := wholeOutput(ctx, peer, id)
					if err != nil {
						return err
					}
					return printOutput(a.console, output)
				})
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the task has ended")
	return cmd
}

func wholeOutput(ctx context.Context, peer *client.Client, id string, opts ...client.Option) (whole client.TaskOutput, err error) {
	for piece, err := range peer.TaskOutput(ctx, id, opts...) {
		if err != nil {
			return whole, err
		}
		if piece.Restart {
			whole = client.TaskOutput{}
		}
		whole.Stdout, whole.Stderr = append(whole.Stdout, piece.Stdout...), append(whole.Stderr, piece.Stderr...)
	}
	return whole, nil
}

func followOutput(ctx context.Context, con *console, peer *client.Client, id string) error {
	for piece, err := range peer.TaskOutput(ctx, id, client.Wait()) {
		if piece.Restart {
			fmt.Fprintln(con.stderr, "peer: the output above is of a run that does not count; that of another follows")
		}
		if err == nil {
			err = printOutput(con, piece)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func printOutput(con *console, o client.TaskOutput) error {
	if con.json {
		return display.WriteJSON(con.stdout, newOutputDoc(o))
	}
	if isTerminal(con.stderr) {
		o.Stderr = []byte(plainLines(string(o.Stderr)))
	}
	_, _ = con.stderr.Write(o.Stderr) // there is nowhere to report a failure
	return con.printBytes(nil, o.Stdout)
}

func taskCancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "cancel ID",
		SuggestFor: []string{"kill"},
		Short:      "End a task or a batch",
		Long: `End a task, or all those of a batch. A running command gets SIGTERM, and two
seconds later SIGKILL. A task that has ended already stays as it is.`,
		Example: "  peer task cancel 4kq2vxm7d3hs6bwa",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				count, err := peer.CancelTasks(ctx, args[0])
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				text := fmt.Sprintf("Cancelled %d tasks.\n", count)
				if count < 2 {
					text = []string{"It had ended already.\n", "Cancelled 1 task.\n"}[count]
				}
				return a.console.print(map[string]int{"cancelled": count}, text)
			})
		},
	}
}

func taskCheckpointCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "checkpoint VALUE|-",
		Short: "Save the progress of the task that calls this",
		Long: `Store up to 4 MiB on a quorum, from within a task's command. If its worker dies, the
next run finds the value in the file $PEER_CHECKPOINT. It prints nothing. Exit code 4:
this run is no longer wanted, and should stop.`,
		Example: `  done=$(cat "$PEER_CHECKPOINT" 2>/dev/null || echo 0)
  peer task checkpoint "$((done + 1))"`,
		RunE: func(_ *cobra.Command, args []string) error {
			run := os.Getenv("PEER_TASK_RUN")
			if run == "" {
				return api.Errorf(api.ErrInvalid, "PEER_TASK_RUN is not set; only a command that `peer task run` has started can save a checkpoint")
			}
			data, err := a.console.input(args[0])
			if err != nil {
				return err
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				if err := peer.SaveCheckpoint(ctx, run, data); err != nil {
					return ifUnknown(err, "It is safe to go on, or to save again.")
				}
				return a.console.print(struct{}{}, "")
			})
		},
	}
}
