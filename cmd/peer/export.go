package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

func exportCommand(a *app) *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "export [PREFIX]",
		Short: "Print objects as JSON lines",
		Long: `Print the objects whose names begin with PREFIX, one JSON document a line, for
peer import. Text is in "value", and other bytes in "value_base64". Each object is as
it was at some moment of the export; for one moment of all, use peer backup.`,
		Example: `  peer export app/ > app.jsonl
  peer export app/ | peer import - --group staging`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.transfer(func(ctx context.Context, peer *client.Client) error {
				out := interruptibleWriter(ctx, a.console.stdout)
				if !isTerminal(a.console.stdout) {
					var erase func()
					out, erase = a.console.writingWithProgress(out)
					defer erase()
				}
				if _, err := peer.Export(ctx, strings.Join(args, ""), out, client.InGroup(flags.group), client.Patience(a.flags.timeout)); err != nil {
					return withOutcome(err, "The output is not whole.")
				}
				return nil
			})
		},
	}
	flags.addGroup(cmd)
	return cmd
}

func importCommand(a *app) *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "import FILE|-",
		Short: "Store objects from JSON lines",
		Long: `Store the objects that peer export printed, over any of the same names. Each expires
when it would have, and is left out if that has passed. It stops at the first line
that is wrong or cannot be stored, and says what was applied.`,
		Example: `  peer import app.jsonl
  echo '{"name": "motd", "value": "back at noon"}' | peer import -`,
		RunE: func(_ *cobra.Command, args []string) error {
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return api.Errorf(api.ErrInvalid, "cannot read the objects: %w", err)
				}
				defer file.Close()
				a.console.stdin = file
			}
			return a.caller.transfer(func(ctx context.Context, peer *client.Client) error {
				lines, erase := a.console.withProgress(a.console.stdin, a.console.inputLeft())
				summary, err := peer.Import(ctx, interruptible(ctx, lines), client.InGroup(flags.group), client.Patience(a.flags.timeout))
				erase()
				if err != nil {
					return err
				}
				text := "Imported " + display.Count(summary.Imported, "object")
				if summary.Expired > 0 {
					text += fmt.Sprintf(", and left out %d that had expired", summary.Expired)
				}
				return a.console.print(summary, text+".\n")
			})
		},
	}
	flags.addGroup(cmd)
	return cmd
}

// withOutcome adds a line that says what a job had done when it failed.
func withOutcome(err error, sentence string) error { return fmt.Errorf("%w\n%s", err, sentence) }
