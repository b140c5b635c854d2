package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func connectCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "connect ADDRESS",
		Short: "Dial a peer that cannot find or reach this one",
		Long: `Dial a peer at an address that ends in /p2p/ID. Use it for a member that has moved
and that nobody finds, or for a public newcomer while all members are behind NATs:
start the newcomer with its token, and its log prints the address to give here.`,
		Example: "  peer connect /ip4/192.0.2.1/tcp/4747/p2p/12D3KooW...",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				id, err := peer.Dial(ctx, args[0])
				if err != nil {
					return err
				}
				return a.console.print(map[string]string{"id": id}, fmt.Sprintf("Connected to %s.\n", id))
			})
		},
	}
}
