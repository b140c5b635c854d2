package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

const safeToRepeat = "It is safe to run the command again."

func taskScheduleCommand(a *app) *cobra.Command {
	var task client.TaskSpec
	var when client.Schedule
	cmd := &cobra.Command{
		Use:        "schedule NAME TASK [ARGS...]",
		SuggestFor: []string{"cron"},
		Short:      "Run a task at set times",
		Long: `Run TASK at each time ("tick") that --cron gives, once in the whole network, until
'peer task stop NAME'. It replaces any schedule of that NAME. Put -- before ARGS.

A tick is skipped while an earlier one has not ended. After an outage, the latest
of the ticks that were missed starts, once. When clocks change, a time of day that
is left out ticks at the change, and one that comes twice ticks the first time.`,
		Example: `  peer task schedule nightly backup --cron '30 2 * * *' --time-zone Europe/Berlin
  peer task schedule poll fetch --cron '@every 90s' -- feeds.txt`,
		RunE: func(_ *cobra.Command, args []string) error {
			if when.Cron == "" {
				return api.Errorf(api.ErrInvalid, "--cron is missing; write minute, hour, day, month and weekday, like --cron '30 2 * * *'")
			}
			task.Name, task.Args = args[1], args[2:]
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				s, err := peer.ScheduleTask(ctx, args[0], task, when)
				if err != nil {
					return ifUnknown(err, safeToRepeat)
				}
				return a.console.print(s, fmt.Sprintf("Scheduled %s for %s. The next tick is at %s.\n", plain(s.Name), plain(whenOf(s)), s.Next.Local().Format("2006-01-02 15:04:05 MST")))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&when.Cron, "cron", "", "when to tick: a `SPEC` of five fields, six with seconds first, @daily, or '@every 90s'")
	flags.StringVar(&when.TimeZone, "time-zone", "", "read --cron in this `ZONE`, such as Europe/Berlin (default UTC)")
	flags.BoolVar(&when.Overlap, "overlap", false, "start a tick even if an earlier one has not ended")
	flags.DurationVar(&when.MaxDelay, "max-delay", 0, "do not start a tick that is later than this `DURATION`")
	flags.StringVar(&task.Where, "where", "", "use only the peers that match this `EXPR`")
	flags.IntVar(&task.Retries, "retries", 0, "run a tick that fails again, up to `N` times")
	return cmd
}

func taskKeepCommand(a *app) *cobra.Command {
	var task client.TaskSpec
	var copies int
	cmd := &cobra.Command{
		Use:        "keep NAME TASK [ARGS...]",
		SuggestFor: []string{"service", "start"},
		Short:      "Keep copies of a task running",
		Long: `Keep TASK running until 'peer task stop NAME'. A copy that ends starts again after a
growing pause, and one whose peer dies moves. If the configuration gives TASK a port,
each copy is published as the service NAME. Put -- before ARGS.

Run it again to change --copies. With another TASK, ARGS or --where, the copies are
replaced.`,
		Example: `  peer task keep wiki serve-wiki --copies 2
  peer task logs wiki --follow`,
		RunE: func(_ *cobra.Command, args []string) error {
			task.Name, task.Args = args[1], args[2:]
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				s, err := peer.KeepTask(ctx, args[0], task, copies)
				if err != nil {
					return ifUnknown(err, safeToRepeat)
				}
				text := fmt.Sprintf("Keeping %s of %s running.\n", whenOf(s), plain(s.Name))
				if s.Unpublished {
					text += plainLines(fmt.Sprintf("It is not published as a service, which takes the grants task:%s and service:%[1]s.\n", s.Name))
				}
				return a.console.print(s, text)
			})
		},
	}
	cmd.Flags().IntVar(&copies, "copies", 1, "keep `N` copies running")
	cmd.Flags().StringVar(&task.Where, "where", "", "use only the peers that match this `EXPR`")
	return cmd
}

func taskStopCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "stop NAME",
		SuggestFor: []string{"unschedule"},
		Short:      "End a schedule or a kept task",
		Long: `End a schedule or a kept task. Copies are stopped as by 'peer task cancel', and so are
ticks that wait. A tick that is running goes on to its end.`,
		Example: "  peer task stop nightly",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				running, err := peer.StopTask(ctx, args[0])
				if err != nil {
					return ifUnknown(err, "Run the command again: exit code 3 then means that it has stopped.")
				}
				text := fmt.Sprintf("Stopped %s.\n", plain(args[0]))
				for _, id := range running {
					text += fmt.Sprintf("A tick is still running; `peer task cancel %s` ends it.\n", plain(id))
				}
				return a.console.print(map[string]any{"name": args[0], "running": running}, text)
			})
		},
	}
}

func taskStandingCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "standing",
		SuggestFor: []string{"schedules", "kept"},
		Short:      "List the schedules and kept tasks",
		Example:    "  peer task standing",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				all, err := peer.StandingTasks(ctx, "")
				if err != nil {
					return err
				}
				rows := [][]string{{"NAME", "WHEN", "RUNNING ON", "NEXT", "STARTED", "FAILED", "TASK"}}
				for _, s := range all {
					var workers []string
					for _, t := range s.Open {
						workers = append(workers, t.Workers...)
					}
					line := fmt.Sprintf("%.60s", commandLine(client.Task{TaskSpec: s.TaskSpec}))
					rows = append(rows, []string{s.Name, whenOf(s), cmp.Or(strings.Join(workers, ","), "-"), nextOf(s), fmt.Sprint(s.Started), fmt.Sprint(s.Failed), line})
				}
				return a.console.print(all, table(rows...))
			})
		},
	}
}

func whenOf(s client.StandingTask) string {
	switch {
	case s.Schedule == nil && s.Copies == 1:
		return "1 copy"
	case s.Schedule == nil:
		return fmt.Sprint(s.Copies, " copies")
	case strings.Contains(s.Schedule.Cron, "TZ=") || strings.HasPrefix(s.Schedule.Cron, "@every"):
		return s.Schedule.Cron
	}
	return s.Schedule.Cron + " in " + cmp.Or(s.Schedule.TimeZone, "UTC")
}

func nextOf(s client.StandingTask) string {
	if s.Next.IsZero() {
		return "-"
	}
	return localTime(s.Next)
}

// standingNamed returns the schedule or kept task that a word names, if looking it up
// as an id has failed because there is no such task. Otherwise it returns that failure.
func standingNamed(ctx context.Context, peer *client.Client, word string, failure error) (client.StandingTask, error) {
	if word != "" && errors.Is(failure, api.ErrNotFound) {
		if found, _ := peer.StandingTasks(ctx, word); len(found) == 1 {
			return found[0], nil
		}
	}
	return client.StandingTask{}, failure
}

// printStandingNamed is `peer task status` for a word that is no id.
func printStandingNamed(ctx context.Context, con *console, peer *client.Client, word string, failure error) error {
	s, err := standingNamed(ctx, peer, word, failure)
	if err != nil {
		return err
	}
	rows := [][]string{{"Task", commandLine(client.Task{TaskSpec: s.TaskSpec})}, {"Since", localTime(s.Since)}, {"Started", fmt.Sprint(s.Started)}, {"Failed", fmt.Sprint(s.Failed)}}
	if s.Schedule == nil {
		rows = append(rows, []string{"Keeps", whenOf(s)}, []string{"Next restart", nextOf(s)})
	} else {
		rows = append(rows, []string{"Skipped", fmt.Sprint(s.Skipped)}, []string{"Missed", fmt.Sprint(s.Missed)}, []string{"Schedule", whenOf(s)}, []string{"Next tick", nextOf(s)})
	}
	rows = append(rows, []string{"Last task", cmp.Or(s.LastTask, "-")}, []string{"Last error", cmp.Or(s.LastError, "-")})
	for _, t := range s.Open {
		rows = append(rows, []string{"Open", strings.TrimSpace(fmt.Sprint(t.ID, " ", t.State, " ", strings.Join(t.Workers, ",")))})
	}
	return con.print(s, table(rows...))
}

// withTaskNamed calls use with a word as an id. If it is instead the name of a schedule or
// kept task, use gets the oldest of its tasks that is running, or else the last.
func withTaskNamed(ctx context.Context, peer *client.Client, word string, use func(id string) error) error {
	failure := use(word)
	if failure == nil {
		return nil
	}
	s, err := standingNamed(ctx, peer, word, failure)
	if err != nil {
		return err
	}
	for _, t := range s.Open {
		if t.State == client.TaskRunning {
			return use(t.ID)
		}
	}
	if s.LastTask == "" {
		return api.Errorf(api.ErrNotFound, "the schedule %.64q has not started a task yet; its next tick is at %s", word, nextOf(s))
	}
	return use(s.LastTask)
}
