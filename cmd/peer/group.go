package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func groupCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "group",
		Short: "Show and change which peers keep the objects",
		Long: `A group is a set of objects, with the peers that keep copies of them: its replicas.
Every network has the group main, which commands use unless --group names another.`,
		Example: `  peer group show
  peer group create orders --replicas 5`,
	}
	cmd.AddCommand(
		groupShowCommand(a),
		groupListCommand(a),
		groupCreateCommand(a),
		groupSetCommand(a),
		groupDeleteCommand(a),
		groupRecoverCommand(a),
		groupChooseCommand(a),
	)
	return cmd
}

func groupShowCommand(a *app) *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "show [GROUP]",
		Short: "Show a group's replicas and settings",
		Example: `  peer group show
  peer group show main --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if cmd.Flags().Changed("group") && flags.group != args[0] {
					return api.Errorf(api.ErrInvalid, "both %q and --group %q are given; name one group", args[0], flags.group)
				}
				flags.group = args[0]
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				group, err := peer.Group(ctx, flags.group)
				if err != nil {
					return err
				}
				return a.console.print(group, groupTable(group))
			})
		},
	}
	flags.addGroup(cmd)
	return cmd
}

func groupTable(group client.Group) string {
	rows := [][]string{{"GROUP", "REPLICA", "ID", "STATE", "ZONE"}}
	for _, m := range group.Members {
		rows = append(rows, []string{group.Name, m.Name, shortID(m.ID), m.State, m.Zone})
	}
	addSeats(rows, group)
	return table(rows...) + "\n" + groupSummary(group) + hindranceSummary(group) + quorumSummary(group) + consistencySummary(group) + splitSummary(group)
}

func hindranceSummary(group client.Group) string {
	var text strings.Builder
	for _, m := range group.Members {
		if m.Reason != "" {
			fmt.Fprintf(&text, "%s does not vote: %s. %s\n", plain(cmp.Or(m.Name, shortID(m.ID))), plain(m.Reason), plain(m.Advice))
		}
	}
	return text.String()
}

func consistencySummary(group client.Group) string {
	if group.Consistency == api.Ordered {
		return "It is ordered: every change has a revision, and `peer history` shows them.\n"
	}
	if !group.Consistency.Weak() {
		return ""
	}
	return fmt.Sprintf("It is %s: each peer reads and writes its own copy. Only its settings need a quorum.\n", group.Consistency)
}

func groupSummary(group client.Group) string {
	if !group.Available {
		return "No quorum answers; these are the last known replicas.\n"
	}
	replaced := "A dead one is never replaced."
	if group.ReplaceAfter > 0 {
		replaced = fmt.Sprintf("A dead one is replaced after %s.", group.ReplaceAfter)
	}
	summary := fmt.Sprintf("Replicas: %d of %d wanted. %s\n", len(group.Members), group.Replicas, replaced)
	if len(group.Only) > 0 {
		summary += fmt.Sprintf("It is kept only on %s.\n", peerNames(group.Only...))
	}
	if group.ReadOnly {
		summary += "Too few are up for writes; only reads are served.\n"
	}
	return summary
}

func groupListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "list",
		SuggestFor: []string{"ls"},
		Short:      "List the groups",
		Example:    "  peer group list",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				groups, err := peer.Groups(ctx)
				if err != nil {
					return err
				}
				rows := [][]string{{"GROUP", "STATE", "WANTED", "REPLICAS"}}
				for _, group := range groups {
					rows = append(rows, groupRow(group))
				}
				return a.console.print(groups, table(rows...))
			})
		},
	}
}

func groupRow(group client.Group) []string {
	var members []string
	for _, m := range group.Members {
		name := m.Name
		if name == "" {
			name = shortID(m.ID)
		}
		if m.State != "alive" {
			name += " (" + m.State + ")"
		}
		members = append(members, name)
	}
	if len(group.Sides) > 0 {
		return []string{group.Name, "split", "", strings.Join(members, ", ")}
	}
	if !group.Available {
		return []string{group.Name, "no quorum", "", strings.Join(members, ", ")}
	}
	state := "available"
	if group.ReadOnly {
		state = "read-only"
	}
	return []string{group.Name, state, strconv.Itoa(group.Replicas), strings.Join(members, ", ")}
}

func groupDeleteCommand(a *app) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:        "delete GROUP",
		SuggestFor: []string{"rm", "remove"},
		Short:      "Delete a group",
		Long:       "Delete a group. If it holds objects, locks, messages or tasks, the exit code is 4\nunless --force is given.",
		Example:    "  peer group delete scratch --force",
		RunE: func(_ *cobra.Command, args []string) error {
			if err := api.CheckName("group", args[0]); err != nil {
				return err
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				if err := peer.DeleteGroup(ctx, args[0], force); err != nil {
					return ifUnknown(err, "It is safe to run the same command again.")
				}
				return a.console.print(map[string]string{"name": args[0]}, fmt.Sprintf("Deleted the group %s.\n", plain(args[0])))
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "delete its objects too, and even if it has no quorum")
	return cmd
}
