package main

import (
	"context"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func groupCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "group",
		Short:   "Look at replica groups",
		Example: "  peer group show",
	}
	cmd.AddCommand(
		groupShowCommand(a),
	)
	return cmd
}

func groupShowCommand(a *app) *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "show [GROUP]",
		Short: "List the peers that hold a group's replicas",
		Example: `  peer group show
  peer group show main --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if cmd.Flags().Changed("group") && flags.group != args[0] {
					return api.Errorf(api.ErrInvalid, "both %q and --group %q are given; name one group", args[0], flags.group)
				}
				flags.group = args[0]
			}
			return a.call(func(ctx context.Context, peer *client.Client) error {
				group, err := peer.Group(ctx, flags.group)
				if err != nil {
					return err
				}
				return a.print(group, groupTable(group))
			})
		},
	}
	flags.addGroup(cmd)
	return cmd
}

func groupTable(group client.Group) string {
	rows := [][]string{{"GROUP", "REPLICA", "ID"}}
	for _, m := range group.Members {
		rows = append(rows, []string{group.Name, m.Name, shortID(m.ID)})
	}
	return table(rows...)
}
