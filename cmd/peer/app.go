package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/logging"
	"example.com/kith/internal/settings"
)

const defaultTimeout = 10 * time.Second

// app holds the parts that the commands share.
type app struct {
	console *console
	flags   *globalFlags
	caller  *caller
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	con := &console{stdin: stdin, stdout: stdout, stderr: stderr}
	flags := &globalFlags{console: con}
	return &app{console: con, flags: flags, caller: &caller{flags}}
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "peer",
		Short: "Join machines into one private network with no servers",
		Long: `Kith joins machines into one private network with no servers. Use it to reach a
service behind a NAT, share settings and locks, and run tasks on idle machines.
Each machine runs one peer, with 'peer run'; most other commands call that peer.

Exit codes: 0 done, 1 other failure, 2 wrong usage or input, 3 not found,
4 condition failed, 5 unavailable (certainly not applied), 6 outcome unknown.`,
		Example: `  peer demo                             # five peers here, to look around
  peer init && peer run                 # found a network
  peer invite                           # make a token for the next machine
  peer run --token TOKEN                # join from that machine
  peer resource add wiki --port 8080    # publish a service on one machine,
  peer forward wiki                     # and reach it from another`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.String("data-dir", "", "the peer's state is in `DIR` (default ~/.local/state/kith, or under $XDG_STATE_HOME)")
	flags.StringVar(&a.flags.configFile, "config", settings.Unended(os.Getenv("PEER_CONFIG")), "read settings from a YAML `FILE`")
	flags.BoolVar(&a.console.json, "json", false, "print JSON")
	flags.DurationVar(&a.flags.timeout, "timeout", defaultTimeout, "give up on a call after this long")
	for _, s := range sections {
		root.AddGroup(&cobra.Group{ID: s.title, Title: s.title + ":"})
		for _, build := range s.commands {
			cmd := build(a)
			cmd.GroupID = s.title
			root.AddCommand(cmd)
		}
	}
	root.SetHelpCommandGroupID(sections[len(sections)-1].title)
	root.SetFlagErrorFunc(explainFlagError)
	a.prepare(root)
	return root
}

// execute runs a command line and returns its exit code.
func (a *app) execute(args []string) int {
	defer a.console.flushLog()
	root := a.root()
	checkHelpTopics(root)
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		a.offerNames(root)
	}
	root.SetOut(a.console.stdout)
	root.SetErr(a.console.stderr)
	root.SetArgs(escapeNegativeNumbers(root, args))
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if a.flags.running == nil {
		err = usageError(cmd, err)
	}
	fmt.Fprintf(a.console.stderr, "peer: %s\n", plainLines(err.Error()))
	return exitCode(err)
}

// console is the standard streams, and the form in which results go to them.
type console struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
}

func (con *console) flushLog() {
	if log, ok := con.stderr.(*logging.Queue); ok {
		log.Flush()
	}
}

// globalFlags are those of every command: which peer is meant, and how long to wait for it.
type globalFlags struct {
	configFile string
	timeout    time.Duration
	running    *cobra.Command // set once the command line has parsed
	console    *console       // for warnings
}

// config merges the file, the environment and the global flags, weakest first.
func (g *globalFlags) config() (cfg kith.Config, err error) {
	if g.configFile != "" {
		if cfg, err = kith.LoadConfig(g.configFile); err != nil {
			return cfg, err
		}
	}
	if err := settings.FromEnv(&cfg, os.Getenv); err != nil {
		return cfg, err
	}
	for _, warning := range settings.Misspelt(&cfg, os.Environ()) {
		fmt.Fprintln(g.console.stderr, "peer: warning:", plain(warning))
	}
	if err := settings.FromFlags(&cfg, g.running.InheritedFlags()); err != nil {
		return cfg, err
	}
	if cfg.DataDir == "" {
		if g.running.Flags().Changed("data-dir") { // a script's unset variable must not reach another peer
			return cfg, api.Errorf(api.ErrInvalid, "--data-dir is empty; name a directory, or leave the flag out")
		}
		if cfg.DataDir, err = client.DefaultDataDir(); err != nil {
			return cfg, api.Errorf(api.ErrInvalid, "there is no default data directory, because %w; pass --data-dir", err)
		}
	}
	cfg.DataDir, err = filepath.Abs(cfg.DataDir)
	return cfg, err
}

// caller reaches the running peer, and ends a call at --timeout or a signal.
type caller struct{ flags *globalFlags }

// call gives fn a client of the running peer, and a context that ends with
// --timeout or a signal.
func (c *caller) call(fn func(context.Context, *client.Client) error) error {
	return c.transfer(func(ctx context.Context, peer *client.Client) error {
		ctx, cancel := context.WithTimeout(ctx, c.flags.timeout)
		defer cancel()
		return fn(ctx, peer)
	})
}

// transfer is like call, but leaves it to fn to apply --timeout.
func (c *caller) transfer(fn func(context.Context, *client.Client) error) error {
	if c.flags.timeout <= 0 {
		return api.Errorf(api.ErrInvalid, "--timeout is %s; it must be positive, such as 30s", c.flags.timeout)
	}
	peer, err := c.client()
	if err != nil {
		return err
	}
	defer peer.Close()
	ctx, stop := untilSignal()
	defer stop()
	return fn(ctx, peer)
}

// stream is like call, but --timeout ends the context only if it was given.
func (c *caller) stream(fn func(context.Context, *client.Client) error) error {
	peer, err := c.client()
	if err != nil {
		return err
	}
	defer peer.Close()
	return c.unbounded(func(ctx context.Context) error { return fn(ctx, peer) })
}

// unbounded gives fn a context that ends with a signal, and with --timeout only
// if that was given.
func (c *caller) unbounded(fn func(context.Context) error) error {
	ctx, stop := untilSignal()
	defer stop()
	if c.flags.running.Flags().Changed("timeout") {
		if c.flags.timeout <= 0 {
			return api.Errorf(api.ErrInvalid, "--timeout is %s; it must be positive, such as 30s", c.flags.timeout)
		}
		// Not a deadline: the peer would learn of that, and end a stream with an error first.
		defer time.AfterFunc(c.flags.timeout, stop).Stop()
	}
	return fn(ctx)
}

// untilSignal returns a context that ends at SIGINT, SIGTERM or one of more. A
// second signal ends the process at once.
func untilSignal(more ...os.Signal) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), append(more, os.Interrupt, syscall.SIGTERM)...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
