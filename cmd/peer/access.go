package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func accessCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "access",
		Short: "Show roles, and change a guest's grants",
		Example: `  peer access show
  peer access set shop --allow 'read:prices/*' --allow service:wiki`,
	}
	cmd.AddCommand(accessShowCommand(a), accessSetCommand(a))
	return cmd
}

func accessShowCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show [PEER]",
		Short: "Show what one peer, or each, may do",
		Long: `Show each peer's role, and each guest's grants. A guest chooses its own name, so
two may have the same. On a guest, this shows that guest alone.`,
		Example: `  peer access show
  peer access show shop --json`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				if len(args) > 0 {
					one, err := peer.Access(ctx, args[0])
					if err != nil {
						return err
					}
					return a.console.print(one, describeAccess(one))
				}
				all, err := peer.AllAccess(ctx)
				if err != nil {
					return err
				}
				return a.console.print(all, describeAccess(all...))
			})
		},
	}
}

func accessSetCommand(a *app) *cobra.Command {
	var grants []string
	var none bool
	cmd := &cobra.Command{
		Use:   "set PEER",
		Short: "Replace a guest's grants",
		Long: `Replace all of a guest's grants. Only an admin can. Within ten seconds the guest
loses the calls and forwarded connections that it is no longer granted.`,
		Example: `  peer access set shop --allow 'read:prices/*' --allow service:wiki
  peer access set shop --none`,
		Args: argsThenGrants,
		RunE: func(_ *cobra.Command, args []string) error {
			grants = append(grants, args[1:]...)
			if none == (len(grants) > 0) {
				return api.Errorf(api.ErrInvalid, "give either --allow with the grants, or --none")
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				now, err := peer.SetAccess(ctx, args[0], grants)
				if err != nil {
					return ifUnknown(err, "It is safe to run the same command again.")
				}
				return a.console.print(now, describeAccess(now))
			})
		},
	}
	cmd.Flags().StringArrayVar(&grants, "allow", nil, "a `GRANT`, such as read:app/* or service:wiki; repeatable")
	cmd.Flags().BoolVar(&none, "none", false, "take every grant away")
	return cmd
}

// argsThenGrants lets one --allow be followed by several grants, which the parser takes for arguments.
func argsThenGrants(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("allow") {
		args = args[:min(len(args), len(strings.Fields(cmd.Use))-1)]
	}
	return argsAsInUse(cmd, args)
}

func describeAccess(peers ...client.Access) string {
	rows := [][]string{{"NAME", "ID", "ROLE", "GRANTS"}}
	for _, p := range peers {
		rows = append(rows, []string{p.Name, shortID(p.ID), describeRole(p.Role, p.Ephemeral), describeGrants(p.Role, p.Grants)})
	}
	return table(rows...)
}

func describeRole(role client.Role, ephemeral bool) string {
	if ephemeral {
		return "ephemeral " + string(role)
	}
	return string(role)
}

func describeGrants(role client.Role, grants []string) string {
	switch {
	case role != client.RoleGuest:
		return "-"
	case len(grants) == 0:
		return "none"
	}
	return strings.Join(grants, " ")
}

func promoteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "promote PEER",
		Short: "Make a member an admin",
		Long: `Make a member an admin, with no restart and no new ID. Only an admin can, and
the member must be running.`,
		Example: "  peer promote ben",
		RunE:    func(_ *cobra.Command, args []string) error { return a.changeRole((*client.Client).Promote, args[0]) },
	}
}

func demoteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "demote PEER",
		Short: "Make an admin a member",
		Long: `Make an admin a member, whether it is running or not. Only an admin can, and it can
demote itself only while another admin is running. Those whom the peer admitted
stay, and its open invitations are cancelled.`,
		Example: "  peer demote ben",
		RunE:    func(_ *cobra.Command, args []string) error { return a.changeRole((*client.Client).Demote, args[0]) },
	}
}

func (a *app) changeRole(change func(*client.Client, context.Context, string) (client.RoleChange, error), whom string) error {
	return a.caller.call(func(ctx context.Context, peer *client.Client) error {
		c, err := change(peer, ctx, whom)
		if err != nil {
			return ifUnknown(err, "It is safe to run the same command again.")
		}
		role := map[client.Role]string{client.RoleAdmin: "an admin", client.RoleMember: "a member"}[c.Role]
		text := fmt.Sprintf("%s is now %s.\n", peerNames(c.PeerRef), role)
		if !c.Changed {
			text = fmt.Sprintf("%s is %s already.\n", peerNames(c.PeerRef), role)
		}
		if len(c.CancelledInvitations) > 0 {
			text += fmt.Sprintf("Cancelled the invitations that it had issued: %s.\n", strings.Join(c.CancelledInvitations, ", "))
		}
		if c.Changed && !c.Told {
			text += "It has not heard yet: it is down, or needs an upgrade.\n"
		}
		return a.console.print(c, text)
	})
}
