package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/internal/settings"
)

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
	root := a.tree()
	a.prepare(root)
	return root
}

// tree returns the commands as they are declared, without their common behaviour.
func (a *app) tree() *cobra.Command {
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
