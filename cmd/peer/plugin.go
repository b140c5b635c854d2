package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/plugins"
)

// addTimeout leaves a small machine time to compile a large module.
const addTimeout = 5 * time.Minute

func pluginCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plugin",
		Short: "Add object types in WebAssembly, and check this peer's plugins",
		Example: `  peer plugin new tally && cd tally
  GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o tally.wasm
  peer plugin add tally.wasm
  peer call fruit tally.add apple`,
	}
	cmd.AddCommand(pluginNewCommand(a), pluginAddCommand(a), pluginListCommand(a), pluginRemoveCommand(a), pluginStatusCommand(a))
	return cmd
}

func pluginNewCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "new DIR",
		Short: "Write a Go project for an object type",
		Long: `Write a Go project for an object type, which is named after DIR. It holds a copy
of the SDK, and builds as it is, with no download. No peer need be running.`,
		Example: "  peer plugin new tally",
		RunE: func(_ *cobra.Command, args []string) error {
			kind, err := plugins.NewProject(args[0])
			if err != nil {
				return err
			}
			return a.console.print(map[string]string{"dir": args[0], "name": kind}, fmt.Sprintf(`Wrote the type %[2]s to %[1]s. In that directory:

  GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o %[2]s.wasm
  peer plugin add %[2]s.wasm
  peer call fruit %[2]s.add apple
`, plain(args[0]), kind))
		},
	}
}

func pluginAddCommand(a *app) *cobra.Command {
	var limits client.PluginLimits
	cmd := &cobra.Command{
		Use:        "add FILE.wasm",
		SuggestFor: []string{"upgrade", "update", "install"},
		Short:      "Add a WebAssembly module to the network, or upgrade one",
		Long: `Store a WebAssembly module in the network, and make it the code of each type that
it defines. Calls under way finish with the version that they began with. This
peer must be an admin. It compiles the module first, so --timeout is 5m here.`,
		Example: `  peer plugin add bank.wasm
  peer plugin add solver.wasm --max-memory 512 --max-time 1m`,
		RunE: func(cmd *cobra.Command, args []string) error {
			module, err := readModule(args[0])
			if err != nil {
				return api.Errorf(api.ErrInvalid, "cannot read the module: %w", err)
			}
			if limits.MemoryMiB == 0 || limits.Time == 0 {
				return api.Errorf(api.ErrInvalid, "--max-memory and --max-time cannot be 0: every call has limits")
			}
			if !cmd.Flags().Changed("timeout") {
				a.flags.timeout = addTimeout
			}
			a.caller.allowFor(len(module))
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				added, err := peer.AddPlugin(ctx, module, limits)
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				var text strings.Builder
				for _, p := range added {
					verb := "Added " + p.Name + " at"
					if p.Replaced != "" {
						verb = fmt.Sprintf("Upgraded %s from %.12s to", p.Name, p.Replaced)
					}
					fmt.Fprintf(&text, "%s %.12s, with %s.\n", verb, p.Hash, strings.Join(p.Operations, ", "))
				}
				return a.console.print(added, plainLines(text.String()))
			})
		},
	}
	cmd.Flags().Uint32Var(&limits.MemoryMiB, "max-memory", 64, "stop a call that needs more than this many `MiB`")
	cmd.Flags().DurationVar(&limits.Time, "max-time", 5*time.Second, "stop a call that runs this long without a checkpoint")
	return cmd
}

// readModule reads no more than it takes to see that a file is too large.
func readModule(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, api.MaxPluginBytes+1))
}

func pluginListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the network's WebAssembly types",
		Example: "  peer plugin list",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				list, err := peer.Plugins(ctx)
				if err != nil {
					return err
				}
				rows := [][]string{{"TYPE", "MODULE", "ADDED", "MEMORY", "TIME", "OPERATIONS"}}
				for _, p := range list {
					rows = append(rows, []string{
						p.Name, fmt.Sprintf("%.12s", p.Hash), p.Added.Local().Format(time.DateTime),
						fmt.Sprint(p.MaxMemoryMiB, " MiB"), fmt.Sprint(p.MaxTimeSeconds, " s"), strings.Join(p.Operations, " "),
					})
				}
				return a.console.print(list, table(rows...))
			})
		},
	}
}

func pluginRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "rm TYPE",
		Aliases:    []string{"remove"},
		SuggestFor: []string{"delete"},
		Short:      "Remove a WebAssembly type, and leave its objects",
		Example:    "  peer plugin rm bank",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				if err := peer.RemovePlugin(ctx, args[0]); err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				return a.console.print(map[string]string{"name": args[0]}, fmt.Sprintf("Removed %s. Its objects remain.\n", plain(args[0])))
			})
		},
	}
}

func pluginStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show how this peer's probes, connectors, handlers and responders fare",
		Example: "  peer plugin status",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				list, err := peer.LocalPlugins(ctx)
				if err != nil {
					return err
				}
				rows := [][]string{{"KIND", "NAME", "RUNS", "FAILURES", "RESOURCES", "LAST RUN", "ERROR"}}
				for _, p := range list {
					last := "-"
					if !p.LastRun.IsZero() {
						last = p.LastRun.Local().Format(time.DateTime)
					}
					rows = append(rows, []string{p.Kind, p.Name, fmt.Sprint(p.Runs), fmt.Sprint(p.Failures), fmt.Sprint(p.Resources), last, p.Error})
				}
				return a.console.print(list, table(rows...))
			})
		},
	}
}
