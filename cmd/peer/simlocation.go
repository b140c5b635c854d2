package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simLocationCommand(a *app) *cobra.Command {
	var (
		common simFlags
		groups []int
		opts   = sim.LocationOptions{Network: sim.Network{Topology: "random"}}
	)
	cmd := &cobra.Command{
		Use:   "location",
		Short: "Measure the cost of a lookup by name, beside its theoretical bounds",
		Long: `Add resources until the peers' tables have settled, and then look each up from
every peer, for any one holder and without hints.

COST counts the peers that process a lookup, plus one reply. PAPER gives the published
bounds for a heavy load, or the estimate while every table has room.
MESSAGES also counts the answers that say "not here", and the holder's confirmation.`,
		Example: `  peer sim location --peers 20 --table 10 --groups 20,50,100,200
  peer sim location --groups 100 --resources 20`,
		RunE: func(*cobra.Command, []string) error {
			var results []sim.LocationResult
			err := a.simulate(&common, func(ctx context.Context, progress sim.Progress) ([]sim.Plot, error) {
				opts.Progress = progress
				for _, opts.Groups = range groups {
					result, err := sim.Location(ctx, opts)
					if err != nil {
						return nil, err
					}
					results = append(results, result)
				}
				return sim.LocationPlots(results), nil
			})
			if err != nil {
				return err
			}
			return a.console.print(results, locationTable(results))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Peers, "peers", 20, "the network's `SIZE`, L")
	flags.IntVar(&opts.Table, "table", 10, "a peer belongs to at most `M` groups")
	flags.IntSliceVar(&groups, "groups", []int{20, 50, 100, 200}, "the number of groups, `K`, or several with commas")
	flags.IntVar(&opts.Resources, "resources", 0, "`N` resources on random peers (default: the heavy load, one of every group on each peer)")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the seed of all that is random")
	flags.DurationVar(&opts.RTT, "rtt", 50*time.Millisecond, "the mean round trip")
	flags.Float64Var(&opts.Loss, "loss", 0, "the `SHARE` of messages that are lost, such as 0.05")
	flags.StringVar(&common.plotDir, "svg", "", "draw plots into `DIR`")
	return cmd
}

func locationTable(results []sim.LocationResult) string {
	rows := [][]string{{"GROUPS", "RESOURCES", "COST", "PAPER", "BROADCAST", "MESSAGES", "TIME", "MISSED", "LARGEST TABLE"}}
	for _, r := range results {
		paper := "-"
		if r.Upper > 0 {
			paper = fmt.Sprintf("%.3f to %.3f", r.Lower, r.Upper)
		} else if r.Estimate > 0 {
			paper = fmt.Sprintf("about %.3f", r.Estimate)
		}
		rows = append(rows, []string{
			fmt.Sprint(r.Groups), fmt.Sprint(r.Resources), fmt.Sprintf("%.3f", r.FindCost), paper, fmt.Sprint(r.Broadcast),
			fmt.Sprintf("%.1f", r.Messages), fmt.Sprintf("%.0f ms", r.MeanSeconds*1000), fmt.Sprintf("%d of %d", r.Missed, r.Lookups), fmt.Sprint(r.LargestTable),
		})
	}
	return table(rows...)
}
