package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func inviteCommand(a *app) *cobra.Command {
	var inv client.Invitation
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print a token that admits a new peer",
		Long: `Print a token that admits a new peer. Only an admin can. Whoever has the token
can join, so send it privately.`,
		Example: `  peer invite
  peer invite --uses 10 --ttl 1h
  peer invite --role admin`,
		RunE: func(*cobra.Command, []string) error {
			if err := checkInvitation(inv); err != nil {
				return err
			}
			return a.call(func(ctx context.Context, peer *client.Client) error {
				token, err := peer.Invite(ctx, inv)
				if err != nil {
					return err
				}
				return a.print(map[string]string{"token": token}, token+"\n")
			})
		},
	}
	cmd.Flags().StringVar((*string)(&inv.Role), "role", string(client.RoleMember), "member, or admin to let the newcomer invite others")
	cmd.Flags().IntVar(&inv.Uses, "uses", 1, "how many peers the token admits")
	cmd.Flags().DurationVar(&inv.TTL, "ttl", 24*time.Hour, "how long the token lasts")
	cmd.AddCommand(inviteListCommand(a), inviteCancelCommand(a))
	return cmd
}

// checkInvitation refuses zeros too, which the API would take as its defaults.
func checkInvitation(inv client.Invitation) error {
	switch {
	case inv.Role != client.RoleMember && inv.Role != client.RoleAdmin:
		return api.Errorf(api.ErrInvalid, "--role is %q; choose member or admin", inv.Role)
	case inv.Uses < 1:
		return api.Errorf(api.ErrInvalid, "--uses is %d; it must be at least 1", inv.Uses)
	case inv.TTL <= 0:
		return api.Errorf(api.ErrInvalid, "--ttl is %s; it must be positive, such as 24h", inv.TTL)
	}
	return nil
}
