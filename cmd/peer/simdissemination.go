package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simDisseminationCommand(a *app) *cobra.Command {
	var (
		common simFlags
		opts   sim.DisseminationOptions
	)
	cmd := &cobra.Command{
		Use:   "dissemination",
		Short: "Compare the cost and the error of the dissemination protocols",
		Long: `Give each peer a value that changes every second, and spread it with each protocol
in turn. OVERHEAD is the bytes as a share of flooding's. The ERROR is the mean
difference between a peer's view and the truth; WEIGHTED divides each by the hops
between them. The matched run is unbiased forwarding at the cost of the default.`,
		Example: `  peer sim dissemination --topology waxman --model gaussian --svg plots
  peer sim dissemination --protocol adaptive --loss 0.05 --churn 10`,
		RunE: func(*cobra.Command, []string) error {
			var results []sim.DisseminationResult
			err := a.simulate(&common, func(ctx context.Context, progress sim.Progress) (_ []sim.Plot, err error) {
				opts.Network, opts.Progress = common.network, progress
				results, err = sim.Dissemination(ctx, opts)
				return sim.DisseminationPlots(results), err
			})
			if err != nil {
				return err
			}
			return a.console.print(results, disseminationTable(results))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&common.network.Peers, "peers", 150, "the network's `SIZE`")
	common.add(flags)
	flags.StringVar(&opts.Model, "model", "monotonic", "the `MODEL` by which values vary: "+strings.Join(sim.Models(), ", "))
	flags.StringSliceVar(&opts.Protocols, "protocol", nil, "run flooding and only these `PROTOCOLS`: "+strings.Join(sim.Protocols(), ", "))
	flags.DurationVar(&opts.Duration, "duration", time.Minute, "the virtual time that each protocol runs")
	return cmd
}

func disseminationTable(results []sim.DisseminationResult) string {
	rows := [][]string{{"PROTOCOL", "SENT/PEER", "MESSAGES", "OVERHEAD", "WEIGHTED", "ERROR"}}
	for _, r := range results {
		rows = append(rows, []string{
			r.Label(), kilobytes(r.BytesPerSecond) + "/s", fmt.Sprintf("%.1f/s", r.MessagesPerSecond),
			fmt.Sprintf("%.3f", r.Overhead), fmt.Sprintf("%.4f", r.WeightedError), fmt.Sprintf("%.4f", r.AbsoluteError),
		})
	}
	return table(rows...)
}
