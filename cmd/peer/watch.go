package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func watchCommand(a *app) *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "watch [PREFIX]",
		Short: "Stream objects as they change",
		Long: `Print the objects whose names begin with PREFIX, and then a line whenever one
changes, until Ctrl-C or, if it is given, --timeout. Each object reaches its latest
state, but states in between may be skipped. A watch that is cut off from the
group's quorum ends within 15 seconds, with exit code 5.`,
		Example: `  peer watch config/
  peer watch --json | jq -r 'select(.deleted) | .name'`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.stream(func(ctx context.Context, peer *client.Client) error {
				for update, err := range peer.Watch(ctx, strings.Join(args, ""), client.InGroup(flags.group)) {
					if err == nil {
						err = a.printUpdate(update)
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
	return cmd
}

func (a *app) printUpdate(update client.Update) error {
	for _, change := range update.Changes {
		line := fmt.Sprintf("put     %s  %d  %s\n", plain(change.Name), change.Version, excerpt(change.Value, change.Size))
		if change.Deleted {
			line = fmt.Sprintf("delete  %s\n", plain(change.Name))
		}
		if err := a.print(change, line); err != nil {
			return err
		}
	}
	if update.Current {
		fmt.Fprintln(a.stderr, "Watching for changes.")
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
