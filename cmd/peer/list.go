package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func listCommand(a *app) *cobra.Command {
	var flags objectFlags
	var after string
	var limit int
	cmd := &cobra.Command{
		Use:        "list [PREFIX]",
		SuggestFor: []string{"ls", "keys"},
		Short:      "List objects",
		Long: `List the objects whose names begin with PREFIX, in order. They are fetched in pages
of up to 1,000, each a snapshot of its own. Without --timeout, each page has 10s.`,
		Example: `  peer list
  peer list orders/ --limit 20 --after orders/1042`,
		RunE: func(cmd *cobra.Command, args []string) error {
			connect := a.stream
			if cmd.Flags().Changed("timeout") {
				connect = a.call
			}
			return connect(func(ctx context.Context, peer *client.Client) error {
				objects := []client.ListedObject{}
				for object, err := range peer.List(ctx, strings.Join(args, ""), client.InGroup(flags.group), client.After(after), client.Limit(limit)) {
					if err != nil {
						return err
					}
					objects = append(objects, object)
				}
				return a.print(objects, listTable(objects))
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().IntVar(&limit, "limit", 0, "list at most `N` objects (default: all)")
	cmd.Flags().StringVar(&after, "after", "", "begin after this `NAME`, such as the last of the list before")
	return cmd
}

func listTable(objects []client.ListedObject) string {
	rows := [][]string{{"NAME", "VERSION", "SIZE", "EXPIRES"}}
	for _, object := range objects {
		expires := ""
		if !object.Expires.IsZero() {
			expires = object.Expires.Local().Format(time.DateTime)
		}
		rows = append(rows, []string{object.Name, strconv.FormatUint(object.Version, 10), strconv.FormatInt(object.Size, 10), expires})
	}
	return table(rows...)
}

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
