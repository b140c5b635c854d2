package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

func groupChooseCommand(a *app) *cobra.Command {
	var keep string
	cmd := &cobra.Command{
		Use:   "choose GROUP",
		Short: "Keep one side of a split group",
		Long: `End the split of a group that was recovered or restored while its old quorum went on
taking writes. The side on which PEER holds a replica goes on. The replicas of the
other save their objects in superseded/ in their data directories, and give way.
'peer group show' names the peers of each side. Needs an admin. If the group is not
split, the exit code is 4.`,
		Example: "  peer group choose main --keep ada",
		RunE: func(_ *cobra.Command, args []string) error {
			if err := api.CheckName("group", args[0]); err != nil {
				return err
			}
			if keep == "" {
				return api.Errorf(api.ErrInvalid, "name a peer of the side to keep with --keep; `peer group show %s` lists them", display.ShellWord(args[0]))
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				group, err := peer.ChooseGroup(ctx, args[0], keep)
				if err != nil {
					return ifUnknown(err, "`peer group show "+display.ShellWord(args[0])+"` tells which.")
				}
				return a.console.print(group, groupTable(group))
			})
		},
	}
	cmd.Flags().StringVar(&keep, "keep", "", "keep the side on which this `PEER` holds a replica")
	return cmd
}

func splitSummary(group client.Group) string {
	if len(group.Sides) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\nThe group is SPLIT: two incarnations run, and each has writes that the other lacks.\n")
	for _, side := range group.Sides {
		used := ""
		if side.UsedHere {
			used = " (this peer uses it)"
		}
		fmt.Fprintf(&text, "  One is on %s%s.\n", plain(strings.Join(side.Peers, ", ")), used)
	}
	fmt.Fprintf(&text, "An admin keeps one with `peer group choose %s --keep PEER`.\n", display.ShellWord(group.Name))
	return text.String()
}
