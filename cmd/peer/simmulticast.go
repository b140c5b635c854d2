package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simMulticastCommand(a *app) *cobra.Command {
	var opts sim.MulticastOptions
	cmd := &cobra.Command{
		Use:   "multicast",
		Short: "Compare the topics' multicast trees with a minimum spanning tree",
		Long: `Replace the members of a multicast tree one at a time, and update it by each
heuristic. Beside them stand a minimum spanning tree, computed anew at each change
from every distance, and a direct copy from the root to each member.

COST is the length of a tree's edges as a multiple of the minimum's. MOVES counts
the members that take a new parent at each join or leave.`,
		Example: "  peer sim multicast --peers 1000 --members 100",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("members") {
				opts.Members = min(max(opts.Peers/4, 2), 1000)
			}
			var results []sim.MulticastResult
			err := a.simulate(&simFlags{}, func(ctx context.Context, progress sim.Progress) (_ []sim.Plot, err error) {
				opts.Progress = progress
				results, err = sim.Multicast(ctx, opts)
				return nil, err
			})
			if err != nil {
				return err
			}
			return a.console.print(results, multicastTable(results))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Peers, "peers", 200, "the network's `SIZE`")
	flags.IntVar(&opts.Members, "members", 0, "`N` of the peers are in the tree (default: a quarter)")
	flags.IntVar(&opts.Changes, "changes", 200, "replace a member `N` times")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the seed of all that is random")
	flags.StringVar(&opts.Topology, "topology", "random", "the network's `SHAPE`: "+strings.Join(sim.Topologies(), ", "))
	flags.DurationVar(&opts.RTT, "rtt", 50*time.Millisecond, "the mean round trip")
	return cmd
}

func multicastTable(results []sim.MulticastResult) string {
	rows := [][]string{{"TREE", "COST", "MESSAGES", "STEPS", "DELAY", "MOST CHILDREN", "MOVES/CHANGE", "MESSAGES/CHANGE"}}
	for _, r := range results {
		control := "-"
		if r.ControlMessages > 0 {
			control = fmt.Sprintf("%.1f", r.ControlMessages)
		}
		rows = append(rows, []string{
			r.Tree, fmt.Sprintf("%.2f", r.Cost), fmt.Sprint(r.Messages), fmt.Sprintf("%.1f", r.Steps),
			fmt.Sprintf("%.0f ms", r.DelaySeconds*1000), fmt.Sprint(r.MaxChildren), fmt.Sprintf("%.2f", r.Moves), control,
		})
	}
	return table(rows...)
}
