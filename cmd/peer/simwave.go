package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/sim"
)

func simWaveCommand(a *app) *cobra.Command {
	var opts sim.WaveOptions
	cmd := &cobra.Command{
		Use:   "wave",
		Short: "Compare the waves behind queries and broadcasts with the classic echo",
		Long: `Send one wave of each kind over a random directed graph in which each peer knows some
others. PI gives no feedback; PIF-1 and PIF-2 tell the initiator when all are reached.

RADIUS is the greatest distance from the initiator. STEPS has every message take one
step, and TIME has the topology's delays. The last two rows use every edge, and are
left out where that would take long.`,
		Example: "  peer sim wave --peers 200 --knows 3,0",
		RunE: func(*cobra.Command, []string) error {
			var results []sim.WaveResult
			err := a.simulate(&simFlags{}, func(ctx context.Context, progress sim.Progress) (_ []sim.Plot, err error) {
				opts.Progress = progress
				results, err = sim.Waves(ctx, opts)
				return nil, err
			})
			if err != nil {
				return err
			}
			rows := [][]string{{"KNOWS", "RADIUS", "WAVE", "SPLIT", "REACHED", "STEPS", "MESSAGES", "TIME"}}
			for _, r := range results {
				rows = append(rows, []string{
					fmt.Sprint(r.Knows), fmt.Sprint(r.Radius), r.Algorithm, r.Split,
					fmt.Sprint(r.Reached), fmt.Sprint(r.Steps), fmt.Sprint(r.Messages), fmt.Sprintf("%.0f ms", r.Seconds*1000),
				})
			}
			return a.console.print(results, table(rows...))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Peers, "peers", 100, "the network's `SIZE`")
	flags.IntSliceVar(&opts.Knows, "knows", []int{3, 0}, "each peer knows `N,...` others; 0 is all, as gossip has it")
	flags.IntVar(&opts.Fanout, "fanout", 4, "split `K` ways, beside sequential and parallel")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the seed of all that is random")
	flags.StringVar(&opts.Topology, "topology", "random", "the `SHAPE` that gives the delays: "+strings.Join(sim.Topologies(), ", "))
	flags.DurationVar(&opts.RTT, "rtt", 50*time.Millisecond, "the mean round trip")
	return cmd
}

func simElectionCommand(a *app) *cobra.Command {
	var opts sim.ElectionOptions
	cmd := &cobra.Command{
		Use:   "election",
		Short: "Compare the two elections, with or without crashes",
		Long: `Run elections on random directed graphs, with messages that overtake each other. Half
of the candidates start at once, and the others late.

AGREED counts the runs that ended with one leader, known to every living candidate.
STEPS and MESSAGES are means until then. A message takes up to one step. Nobody is
told of a crash, so that takes timeouts, which count a thousand steps to the second.`,
		Example: `  peer sim election --peers 100 --candidates 20
  peer sim election --peers 20 --crashes 3 --runs 1000`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("candidates") {
				opts.Candidates = min(max(opts.Peers/5, opts.Crashes+2), opts.Peers, 50)
			}
			var results []sim.ElectionResult
			err := a.simulate(&simFlags{}, func(ctx context.Context, progress sim.Progress) (_ []sim.Plot, err error) {
				opts.Progress = progress
				results, err = sim.Elections(ctx, opts)
				return nil, err
			})
			if err != nil {
				return err
			}
			rows := [][]string{{"ALGORITHM", "AGREED", "MOST LEADERS AT ONCE", "STEPS", "MESSAGES"}}
			for _, r := range results {
				rows = append(rows, []string{
					r.Algorithm, fmt.Sprintf("%d of %d", r.Agreed, r.Runs), fmt.Sprint(r.MostLeaders), fmt.Sprintf("%.1f", r.Steps), fmt.Sprintf("%.0f", r.Messages),
				})
			}
			return a.console.print(results, table(rows...))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Peers, "peers", 100, "the network's `SIZE`")
	flags.IntVar(&opts.Knows, "knows", 3, "each peer knows `N` others; 0 is all, as gossip has it")
	flags.IntVar(&opts.Candidates, "candidates", 0, "`N` of the peers stand (default: a fifth, and at most 50)")
	flags.IntVar(&opts.Crashes, "crashes", 0, "`N` peers crash in each run, the leader among them if there is one by then")
	flags.IntVar(&opts.Runs, "runs", 20, "hold `N` elections with each algorithm")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the seed of all that is random")
	return cmd
}
