package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simMutexCommand(a *app) *cobra.Command {
	opts := sim.MutexOptions{Network: sim.Network{Topology: "random"}}
	var sizes []int
	cmd := &cobra.Command{
		Use:   "mutex",
		Short: "Count the messages for each grant of a lock in token mode",
		Long: `Let peers take turns at the path-compression mutex of 'peer lock --mode token'.
STEPS counts the hops of a request. The commits that renew the token's lease, about
three in each time to live whatever the number of grants, are not counted.`,
		Example: `  peer sim mutex --peers 10,100,1000
  peer sim mutex --peers 100 --contenders 20`,
		RunE: func(*cobra.Command, []string) error {
			var results []sim.MutexResult
			err := a.simulate(&simFlags{}, func(ctx context.Context, progress sim.Progress) ([]sim.Plot, error) {
				for _, opts.Peers = range sizes {
					opts.Progress = progress
					result, err := sim.Mutex(ctx, opts)
					if err != nil {
						return nil, err
					}
					results = append(results, result)
				}
				return nil, nil
			})
			if err != nil {
				return err
			}
			rows := [][]string{{"PEERS", "LN PEERS", "MESSAGES/GRANT", "STEPS", "MOST STEPS", "WAIT"}}
			for _, r := range results {
				rows = append(rows, []string{
					fmt.Sprint(r.Peers), fmt.Sprintf("%.2f", r.LogPeers), fmt.Sprintf("%.2f", r.Messages),
					fmt.Sprintf("%.2f", r.Steps), fmt.Sprint(r.MostSteps), fmt.Sprintf("%.0f ms", r.WaitSeconds*1000),
				})
			}
			if len(results) == 1 {
				return a.console.print(results[0], table(rows...))
			}
			return a.console.print(results, table(rows...))
		},
	}
	flags := cmd.Flags()
	flags.IntSliceVar(&sizes, "peers", []int{10, 100, 1000}, "the network's `SIZES`, separated by commas")
	flags.IntVar(&opts.Grants, "grants", 10_000, "count `N` grants")
	flags.IntVar(&opts.Contenders, "contenders", 1, "`N` peers want the lock at any moment")
	flags.DurationVar(&opts.Hold, "hold", 10*time.Millisecond, "how long each holds it")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the seed of all that is random")
	flags.DurationVar(&opts.RTT, "rtt", 50*time.Millisecond, "the mean round trip")
	return cmd
}
