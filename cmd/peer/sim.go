package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/kith/api"
	"example.com/kith/sim"
)

func simCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Simulate a large network on this machine",
		Long: `Run Kith's own protocols on a simulated network, in virtual time. It needs no
running peer, and one seed always gives one result.`,
		Example: "  peer sim gossip --peers 1000",
	}
	cmd.AddCommand(
		simGossipCommand(a),
		simDisseminationCommand(a),
		simWaveCommand(a),
		simElectionCommand(a),
		simLocationCommand(a),
		simMulticastCommand(a),
		simPlacementCommand(a),
		simMutexCommand(a),
	)
	return cmd
}

// simFlags are the flags that every scenario takes, beside --peers.
type simFlags struct {
	network sim.Network
	plotDir string
}

func (f *simFlags) add(flags *pflag.FlagSet) {
	flags.Uint64Var(&f.network.Seed, "seed", 1, "the seed of all that is random")
	flags.StringVar(&f.network.Topology, "topology", "random", "the network's `SHAPE`: "+strings.Join(sim.Topologies(), ", "))
	flags.DurationVar(&f.network.RTT, "rtt", 50*time.Millisecond, "the mean round trip")
	flags.Float64Var(&f.network.Loss, "loss", 0, "the `SHARE` of messages that are lost, such as 0.05")
	flags.Float64Var(&f.network.Churn, "churn", 0, "replace `N` peers a minute")
	flags.StringVar(&f.plotDir, "svg", "", "draw plots into `DIR`")
}

// simulate runs a scenario with a progress report, and saves the plots that it returns.
func (a *app) simulate(f *simFlags, scenario func(context.Context, sim.Progress) ([]sim.Plot, error)) error {
	if f.plotDir != "" {
		if err := os.MkdirAll(f.plotDir, 0o777); err != nil {
			return api.Errorf(api.ErrInvalid, "--svg needs a directory: %w", err)
		}
	}
	return a.caller.unbounded(func(ctx context.Context) error {
		progress, finish := simProgress(a.console)
		plots, err := scenario(ctx, progress)
		finish()
		if errors.Is(err, context.Canceled) {
			return errors.New("the simulation was stopped before its end")
		}
		for _, plot := range plots {
			if f.plotDir != "" && err == nil {
				err = os.WriteFile(filepath.Join(f.plotDir, plot.Name+".svg"), plot.SVG(), 0o666)
			}
		}
		return err
	})
}

// simProgress rewrites one line on a terminal, and elsewhere adds one now and then.
func simProgress(con *console) (report sim.Progress, finish func()) {
	const wipe = "\r\x1b[K"
	format, pause, finish := "%s: %.0f%%\n", 2*time.Second, func() {}
	if isTerminal(con.stderr) {
		format, pause, finish = wipe+"%s: %.0f%%", 100*time.Millisecond, func() { fmt.Fprint(con.stderr, wipe) }
	}
	last := time.Now()
	return func(phase string, done float64) {
		if time.Since(last) >= pause {
			last = time.Now()
			fmt.Fprintf(con.stderr, format, phase, 100*done)
		}
	}, finish
}
