package main

import (
	"context"
	"fmt"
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
can join, so send it privately.

A member may read and write everything. An admin may also invite and revoke peers,
and change groups. A guest may do only what --allow grants: read:NAME, write:NAME,
service:NAME, offer:NAME, task:NAME, lock:NAME, topic:NAME, query:NAME or
backup:GROUP. service:NAME reaches a service, and offer:NAME publishes one. A * at
the end makes a name a prefix, and read@GROUP:NAME names a group other than main.`,
		Example: `  peer invite
  peer invite --uses 10 --ttl 1h
  peer invite --role admin
  peer invite --role guest --allow 'read:app/*' --allow service:wiki
  peer invite --role guest --allow 'write:builds/*' --ephemeral --uses 10000`,
		Args: argsThenGrants,
		RunE: func(_ *cobra.Command, args []string) error {
			inv.Grants = append(inv.Grants, args...)
			if err := checkInvitation(inv); err != nil {
				return err
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				token, err := peer.Invite(ctx, inv)
				if err != nil {
					return err
				}
				if inv.Role == client.RoleGuest && len(inv.Grants) == 0 {
					fmt.Fprintln(a.console.stderr, "peer: warning: with no --allow, the guest can join but do nothing; once it has joined, give it grants with `peer access set PEER --allow GRANT`")
				}
				return a.console.print(map[string]string{"token": token}, token+"\n")
			})
		},
	}
	cmd.Flags().StringVar((*string)(&inv.Role), "role", string(client.RoleMember), "the new peer's `ROLE`: member, admin or guest")
	cmd.Flags().StringArrayVar(&inv.Grants, "allow", nil, "a guest's `GRANT`, such as read:app/*; repeatable")
	cmd.Flags().BoolVar(&inv.Ephemeral, "ephemeral", false, "forget each guest a few minutes after it disconnects")
	cmd.Flags().IntVar(&inv.Uses, "uses", 1, "how many peers the token admits")
	cmd.Flags().DurationVar(&inv.TTL, "ttl", 24*time.Hour, "how long the token lasts")
	cmd.AddCommand(inviteListCommand(a), inviteCancelCommand(a))
	return cmd
}

// checkInvitation refuses zeros too, which the API would take as its defaults.
func checkInvitation(inv client.Invitation) error {
	switch {
	case inv.Role != client.RoleMember && inv.Role != client.RoleAdmin && inv.Role != client.RoleGuest:
		return api.Errorf(api.ErrInvalid, "--role is %q; choose member, admin or guest", inv.Role)
	case inv.Role != client.RoleGuest && (len(inv.Grants) > 0 || inv.Ephemeral):
		return api.Errorf(api.ErrInvalid, "--allow and --ephemeral need --role guest; a member needs no grants")
	case inv.Uses < 1:
		return api.Errorf(api.ErrInvalid, "--uses is %d; it must be at least 1", inv.Uses)
	case inv.TTL <= 0:
		return api.Errorf(api.ErrInvalid, "--ttl is %s; it must be positive, such as 24h", inv.TTL)
	}
	return nil
}
