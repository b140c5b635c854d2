package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/internal/logging"
	"example.com/kith/internal/settings"
)

func runCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "run",
		SuggestFor: []string{"join", "start", "up", "serve", "agent"},
		Short:      "Run this machine's peer",
		Long: `Run this machine's peer in the foreground, until Ctrl-C or SIGTERM. The first start
needs either 'peer init' before it, or --token; later ones need neither.

Flags override PEER_* variables, such as PEER_NAME, which override --config.
'peer reload' or SIGHUP reloads that file.

--name and --label are remembered for later starts. --label KEY- forgets a label.`,
		Example: `  peer run --name ada
  peer run --name ben --token TOKEN --label zone=attic
  peer run --listen /ip4/0.0.0.0/tcp/5000 --listen /ip4/0.0.0.0/udp/5000/quic-v1
  peer run --http 127.0.0.1:4780 --log-format json
  peer run --config /etc/kith/peer.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // it may be a token, so it is not repeated
				return errors.New("this command takes no arguments; give a token with --token, and a file with --config")
			}
			return nil
		},
		RunE: func(*cobra.Command, []string) error { return a.runPeer() },
	}
	settings.AddFlags(cmd.Flags(), &kith.Config{}, "data-dir")
	return cmd
}

func (a *app) runPeer() error {
	cfg, err := a.runConfig()
	if err != nil {
		return err
	}
	ignoreOutputSignals()
	forbidCoreDumps()
	a.stderr = logging.NewQueue(a.stderr, cfg.LogFormat) // for warnings and the last error too
	cfg.Logger = logging.ForProcess(a.stderr, cfg.LogLevel, cfg.LogFormat)
	cfg.Source = a.configAgain
	paceCollector()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	ctx, stop := untilSignal()
	defer stop()
	node, err := a.start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			return nil // told to stop, and stopped
		}
		return err
	}
	for {
		select {
		case <-hangups:
			changed, err := a.runConfig()
			if err == nil {
				err = node.Reload(changed)
			}
			if err != nil {
				cfg.Logger.Error("cannot reload the configuration", "error", err)
			}
			continue
		case <-ctx.Done():
		case <-node.Done():
		}
		return errors.Join(node.Err(), node.Close())
	}
}

func (a *app) runConfig() (kith.Config, error) {
	cfg, err := a.config()
	if err == nil {
		err = settings.FromFlags(&cfg, a.running.LocalFlags())
	}
	cfg.Remember = settings.Given(&cfg, a.running.LocalFlags(), "name", "label")
	return cfg, err
}

func (a *app) configAgain() (kith.Config, error) {
	if a.configFile == "" {
		return kith.Config{}, api.Errorf(api.ErrCondition, "this peer has no file to read again; restart it with `peer run --config FILE`")
	}
	return a.runConfig()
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
