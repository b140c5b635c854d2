package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func tokenCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Manage API tokens, for programs that run no peer",
		Long: `Manage the tokens with which programs call the API over TCP. Only an admin can.
Every member that runs with --api accepts them. With PEER_API and PEER_API_TOKEN
set, this command line calls that member instead of a peer on this machine.

The token with which a machine joins is another kind: see 'peer invite'.`,
		Example: `  peer token create ci --allow 'write:builds/*' --ttl 720h
  PEER_API=10.0.0.5:4790 PEER_API_TOKEN=... peer put builds/7 ok`,
	}
	cmd.AddCommand(tokenCreateCommand(a), tokenListCommand(a), tokenRevokeCommand(a))
	return cmd
}

func tokenCreateCommand(a *app) *cobra.Command {
	var allow []string
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:   "create NAME [GRANT...]",
		Short: "Print a new API token",
		Long: `Print a new token, which cannot be shown again. It can do only what its grants
allow: read:NAME, write:NAME, lock:NAME, topic:NAME, service:NAME, task:NAME,
query:NAME or backup:GROUP. A * at the end makes a name a prefix, and
read@GROUP:NAME names a group other than main.`,
		Example: `  peer token create app --allow 'read:config/*' --allow 'write:app/*'
  peer token create nightly --allow backup:main --ttl 8760h`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("ttl") && ttl <= 0 {
				return api.Errorf(api.ErrInvalid, "--ttl is %s; it must be positive, such as 720h", ttl)
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				token, info, err := peer.CreateToken(ctx, args[0], append(allow, args[1:]...), ttl)
				if err != nil {
					return ifUnknown(err, "If `peer token list` shows it, revoke it before you try again.")
				}
				return a.console.print(struct {
					client.TokenInfo
					Token string `json:"token"`
				}{info, token}, token+"\n")
			})
		},
	}
	cmd.Flags().StringArrayVar(&allow, "allow", nil, "a `GRANT`, such as 'read:app/*'; repeatable")
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "how long the token lasts (default: until it is revoked)")
	return cmd
}

func tokenListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the tokens and their grants",
		Example: "  peer token list",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				tokens, err := peer.Tokens(ctx)
				if err != nil {
					return err
				}
				rows := [][]string{{"NAME", "CREATED", "EXPIRES", "ALLOW"}}
				for _, t := range tokens {
					expires := "never"
					if !t.Expires.IsZero() {
						expires = t.Expires.Local().Format(time.DateTime)
					}
					rows = append(rows, []string{t.Name, t.Created.Local().Format(time.DateTime), expires, strings.Join(t.Allow, " ")})
				}
				return a.console.print(tokens, table(rows...))
			})
		},
	}
}

func tokenRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NAME",
		Short:   "End a token, and its open calls, within 10 seconds",
		Example: "  peer token revoke ci",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				info, err := peer.RevokeToken(ctx, args[0])
				if err != nil {
					return ifUnknown(err, "It is safe to run the same command again.")
				}
				return a.console.print(info, fmt.Sprintf("Revoked the token %s.\n", plain(args[0])))
			})
		},
	}
}
