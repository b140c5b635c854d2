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
		RunE: func(*cobra.Command, []string) error { return runner{a.console, a.flags}.run() },
	}
	settings.AddFlags(cmd.Flags(), &kith.Config{}, "data-dir")
	allowEmpty(cmd, "token")                               // a peer that has joined needs none, and any other fails without
	allowEmpty(cmd, "name")                                // forgets it
	allowEmpty(cmd, "http", "api", "etcd", "dns", "proxy") // turns off what the file or a variable has turned on
	return cmd
}

// runner runs the peer in this process, and reloads its configuration.
type runner struct {
	console *console
	flags   *globalFlags
}

func (r runner) run() error {
	cfg, err := r.config()
	if err != nil {
		return err
	}
	ignoreOutputSignals()
	forbidCoreDumps()
	r.console.stderr = logging.NewQueue(r.console.stderr, cfg.LogFormat) // for warnings and the last error too
	cfg.Logger = logging.ForProcess(r.console.stderr, cfg.LogLevel, cfg.LogFormat)
	cfg.Source = r.configAgain
	paceCollector()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	ctx, stop := untilSignal()
	defer stop()
	node, err := r.start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			return nil // told to stop, and stopped
		}
		return err
	}
	for {
		select {
		case <-hangups:
			changed, err := r.config()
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

func (r runner) config() (kith.Config, error) {
	cfg, err := r.flags.config()
	if err == nil {
		err = settings.FromFlags(&cfg, r.flags.running.LocalFlags())
	}
	cfg.Remember = settings.Given(&cfg, r.flags.running.LocalFlags(), "name", "label")
	return cfg, err
}

func (r runner) configAgain() (kith.Config, error) {
	if r.flags.configFile == "" {
		return kith.Config{}, api.Errorf(api.ErrCondition, "this peer has no file to read again; restart it with `peer run --config FILE`")
	}
	return r.config()
}

// start waits to be admitted for as long as it takes, unless --timeout is given.
func (r runner) start(ctx context.Context, cfg kith.Config) (*kith.Node, error) {
	if r.flags.running.Flags().Changed("timeout") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.flags.timeout)
		defer cancel()
	}
	return kith.Start(ctx, cfg)
}
