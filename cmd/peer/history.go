package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func historyCommand(a *app) *cobra.Command {
	var flags objectFlags
	var limit int
	cmd := &cobra.Command{
		Use:   "history NAME",
		Short: "List the changes of an object in an ordered group",
		Long:  "List who changed an object, when, and to what, the latest first. What has been\ncompacted is left out.",
		Example: `  peer history config/db --group etcd
  peer get config/db --group etcd --revision 41`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				changes, rows := []client.Change{}, [][]string{{"REVISION", "TIME", "BY", "VALUE"}}
				for change, err := range peer.History(ctx, args[0], client.InGroup(flags.group)) {
					if err != nil {
						return err
					}
					value := strings.ToValidUTF8(string(change.Value[:min(len(change.Value), 60)]), "")
					if change.Deleted {
						value = "(deleted)"
					} else if len(value) < len(change.Value) {
						value += "... (" + strconv.Itoa(len(change.Value)) + " bytes)"
					}
					rows = append(rows, []string{strconv.FormatInt(change.Revision, 10), change.Time.Local().Format(time.DateTime), change.Author, value})
					if a.console.json {
						changes = append(changes, change)
					}
					if len(rows)-1 == limit {
						break
					}
				}
				return a.console.print(changes, table(rows...))
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().IntVar(&limit, "limit", 0, "list at most `N` changes (default: all)")
	return cmd
}

func (a *app) getAtRevision(name, group string, revision int64) error {
	return a.caller.call(func(ctx context.Context, peer *client.Client) error {
		object, err := peer.Get(ctx, name, client.InGroup(group), client.AtRevision(revision))
		if err != nil {
			return err
		}
		return a.console.printBytes(object, object.Value)
	})
}
