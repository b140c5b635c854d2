package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func inviteListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the invitations that can still be used",
		Example: "  peer invite list",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				open, err := peer.Invitations(ctx)
				if err != nil {
					return err
				}
				rows := [][]string{{"ID", "ROLE", "USED", "EXPIRES", "ISSUER", "USED BY", "GRANTS"}}
				for _, i := range open {
					rows = append(rows, []string{
						i.ID, describeRole(i.Role, i.Ephemeral), fmt.Sprintf("%d of %d", i.Used, i.Uses),
						i.Expires.Local().Format(time.DateTime), peerNames(i.Issuer), peerNames(i.UsedBy...), describeGrants(i.Role, i.Grants),
					})
				}
				return a.console.print(open, table(rows...))
			})
		},
	}
}

func inviteCancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel INVITATION",
		Short: "Cancel an invitation, by its ID or its token",
		Long: `Cancel an invitation, given its token or the start of its ID from 'peer invite
list'. Peers that have already used it stay.`,
		Example: "  peer invite cancel 3fa9",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				id, err := peer.CancelInvitation(ctx, args[0])
				if err != nil {
					return ifUnknown(err, "It is safe to run the same command again.")
				}
				return a.console.print(map[string]string{"id": id}, fmt.Sprintf("Cancelled invitation %s.\n", id))
			})
		},
	}
}
