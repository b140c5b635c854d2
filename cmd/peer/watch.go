package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func watchCommand(a *app) *cobra.Command {
	var flags objectFlags
	var after int64
	cmd := &cobra.Command{
		Use:   "watch [PREFIX]",
		Short: "Stream objects as they change",
		Long: `Print the objects whose names begin with PREFIX, and then a line whenever one
changes, until Ctrl-C or, if it is given, --timeout. Each object reaches its latest
state, but states in between may be skipped. A watch that is cut off from the
group's quorum ends within 15 seconds, with exit code 5.

In an ordered group no change is skipped, and a watch can resume through any peer.`,
		Example: `  peer watch config/
  peer watch --json | jq -r 'select(.deleted) | .name'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts := []client.Option{client.InGroup(flags.group)}
			if cmd.Flags().Changed("after-revision") {
				opts = append(opts, client.AfterRevision(after))
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
				for update, err := range peer.Watch(ctx, strings.Join(args, ""), opts...) {
					if err == nil {
						err, after = printUpdate(a.console, update), update.Revision
					} else if after > 0 && errors.Is(err, api.ErrUnavailable) {
						err = fmt.Errorf("%w; resume with --after-revision %d", err, after)
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().Int64Var(&after, "after-revision", 0, "in an ordered group, print the changes after revision `N`, and not the objects that exist")
	return cmd
}

func printUpdate(con *console, update client.Update) error {
	for _, change := range update.Changes {
		line := fmt.Sprintf("put     %s  %d  %s\n", plain(change.Name), change.Version, excerpt(change.Value, change.Size))
		if change.Deleted && change.Revision != 0 {
			line = fmt.Sprintf("delete  %s  %d\n", plain(change.Name), change.Revision)
		} else if change.Deleted {
			line = fmt.Sprintf("delete  %s\n", plain(change.Name))
		}
		if err := con.print(change, line); err != nil {
			return err
		}
	}
	if update.Current {
		fmt.Fprintln(con.stderr, "Watching for changes.")
	}
	return nil
}

// excerpt shows a value within one line, and only the start of a long one.
func excerpt(value []byte, size int64) string {
	const most = 200
	if size <= most {
		return plain(string(value))
	}
	return fmt.Sprintf("%s... (%d bytes)", plain(strings.ToValidUTF8(string(value[:min(len(value), most)]), "")), size)
}
