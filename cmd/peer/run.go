package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"example.com/kith"
	"example.com/kith/internal/settings"
)

func runCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run this machine's peer",
		Long: `Run this machine's peer until SIGINT or SIGTERM. The first start needs either
'peer init' or a token; later ones need neither.

Flags override PEER_* variables, such as PEER_NAME, which override --config.`,
		Example: `  peer run --name ada
  peer run --name ben --token TOKEN --label zone=attic
  peer run --listen /ip4/0.0.0.0/tcp/5000 --listen /ip4/0.0.0.0/udp/5000/quic-v1
  peer run --config /etc/kith/peer.yaml`,
		RunE: func(*cobra.Command, []string) error { return a.runPeer() },
	}
	settings.AddFlags(cmd.Flags(), &kith.Config{}, "data-dir")
	return cmd
}

func (a *app) runPeer() error {
	cfg, err := a.config()
	if err != nil {
		return err
	}
	if err := settings.FromFlags(&cfg, a.running.LocalFlags()); err != nil {
		return err
	}
	ctx, stop := untilSignal()
	defer stop()
	node, err := a.start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			return nil // told to stop, and stopped
		}
		return err
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	return errors.Join(node.Err(), node.Close())
}

// start waits to be admitted for as long as it takes, unless --timeout is given.
func (a *app) start(ctx context.Context, cfg kith.Config) (*kith.Node, error) {
	if a.running.Flags().Changed("timeout") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.timeout)
		defer cancel()
	}
	return kith.Start(ctx, cfg)
}
