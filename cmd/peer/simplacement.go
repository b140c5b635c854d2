package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simPlacementCommand(a *app) *cobra.Command {
	opts := sim.PlacementOptions{Network: sim.Network{Topology: "random"}}
	cmd := &cobra.Command{
		Use:   "placement",
		Short: "Compare the placement of tasks by load groups with other schedulers",
		Long: `Give the same tasks, which arrive at random peers, to four schedulers: one that knows
every load and acts at once, Kith's load groups, the better of two random workers,
and one random worker.

RATIO is the mean response time as a multiple of the first's. Messages are per task:
REQUESTS ask workers and answer, and ANNOUNCEMENTS tell neighbours of a change of group.`,
		Example: "  peer sim placement --peers 100 --slots 4 --utilisation 0.9",
		RunE: func(*cobra.Command, []string) error {
			var results []sim.PlacementResult
			err := a.simulate(&simFlags{}, func(ctx context.Context, progress sim.Progress) (_ []sim.Plot, err error) {
				opts.Progress = progress
				results, err = sim.Placement(ctx, opts)
				return nil, err
			})
			if err != nil {
				return err
			}
			rows := [][]string{{"SCHEDULER", "MEAN RESPONSE", "RATIO", "P99 WAIT", "REQUESTS", "ANNOUNCEMENTS"}}
			for _, r := range results {
				rows = append(rows, []string{
					r.Scheduler, fmt.Sprintf("%.2f s", r.MeanResponseSeconds), fmt.Sprintf("%.3f", r.Ratio),
					fmt.Sprintf("%.2f s", r.P99WaitSeconds), fmt.Sprintf("%.1f", r.Requests), fmt.Sprintf("%.1f", r.Announcements),
				})
			}
			return a.console.print(results, table(rows...))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Peers, "peers", 50, "the network's `SIZE`")
	flags.IntVar(&opts.Slots, "slots", 1, "each peer runs `N` tasks at once")
	flags.Float64Var(&opts.Utilisation, "utilisation", 0.8, "the `SHARE` of all slots that is in use")
	flags.DurationVar(&opts.TaskTime, "task-time", 5*time.Second, "the mean length of a task")
	flags.IntVar(&opts.Tasks, "tasks", 20000, "run `N` tasks")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the seed of all that is random")
	flags.DurationVar(&opts.RTT, "rtt", 50*time.Millisecond, "the mean round trip")
	return cmd
}
