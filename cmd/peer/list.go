package main

import (
	"context"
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
of up to 1,000, each a snapshot of its own; in an ordered group all are of one.
Without --timeout, each page has 10s.`,
		Example: `  peer list
  peer list orders/ --limit 20 --after orders/1042`,
		RunE: func(cmd *cobra.Command, args []string) error {
			connect := a.caller.stream
			if cmd.Flags().Changed("timeout") {
				connect = a.caller.call
			}
			return connect(func(ctx context.Context, peer *client.Client) error {
				objects := []client.ListedObject{}
				for object, err := range peer.List(ctx, strings.Join(args, ""), client.InGroup(flags.group), client.After(after), client.Limit(limit)) {
					if err != nil {
						return err
					}
					objects = append(objects, object)
				}
				return a.console.print(objects, listTable(objects))
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().IntVar(&limit, "limit", 0, "list at most `N` objects (default: all)")
	cmd.Flags().StringVar(&after, "after", "", "begin after this `NAME`, such as the last of the list before")
	allowEmpty(cmd, "after") // a loop over pages begins so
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
