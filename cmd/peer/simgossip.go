package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simGossipCommand(a *app) *cobra.Command {
	var (
		common simFlags
		opts   sim.GossipOptions
		sizes  []int
	)
	cmd := &cobra.Command{
		Use:   "gossip",
		Short: "Measure how fast tables fill, and how failures are detected",
		Long: `Start peers that know only themselves, and count the rounds of one exchange each
until their tables are full.

With --duration, also run a full network for so long on the default settings, count
its traffic and its false alarms, and then kill a peer and time its detection.`,
		Example: `  peer sim gossip --peers 100,200,500,1000 --svg plots
  peer sim gossip --peers 50 --rtt 200ms --loss 0.05 --starved 1 --duration 1h`,
		RunE: func(*cobra.Command, []string) error {
			var results []*sim.GossipResult
			err := a.simulate(&common, func(ctx context.Context, progress sim.Progress) ([]sim.Plot, error) {
				opts.Network, opts.Progress = common.network, progress
				for _, opts.Peers = range sizes {
					result, err := sim.Gossip(ctx, opts)
					if err != nil {
						return nil, err
					}
					results = append(results, result)
				}
				return sim.GossipPlots(results), nil
			})
			if err != nil {
				return err
			}
			if len(results) == 1 {
				return a.console.print(results[0], gossipTable(results))
			}
			return a.console.print(results, gossipTable(results))
		},
	}
	cmd.Flags().IntSliceVar(&sizes, "peers", []int{100}, "the network's `SIZE`, or several with commas")
	common.add(cmd.Flags())
	cmd.Flags().DurationVar(&opts.Duration, "duration", 0, "also run the network for this much virtual time")
	cmd.Flags().IntVar(&opts.Starved, "starved", 0, "starve `N` peers of CPU while it runs")
	return cmd
}

func gossipTable(results []*sim.GossipResult) string {
	rows := [][]string{{"PEERS", "MEAN ROUNDS", "MAX", "SENT/PEER", "MEMORY/PEER"}}
	for i, r := range results {
		row := []string{
			fmt.Sprint(r.Peers), fmt.Sprintf("%.2f", r.MeanRounds), fmt.Sprint(r.MaxRounds),
			kilobytes(float64(r.FillBytes)), kilobytes(float64(r.MemoryBytes)),
		}
		if s := r.Steady; s != nil {
			if i == 0 {
				rows[0] = append(rows[0], "THEN SENT", "FALSE TRANSIT", "FALSE DEAD", "DETECTION")
			}
			row = append(row, kilobytes(s.BytesPerSecond)+"/s", fmt.Sprint(s.FalseSuspicions), fmt.Sprint(s.FalseDeaths),
				fmt.Sprintf("%.2f s", s.DetectionSeconds))
		}
		rows = append(rows, row)
	}
	return table(rows...)
}

func kilobytes(bytes float64) string { return fmt.Sprintf("%.1f KB", bytes/1000) }
