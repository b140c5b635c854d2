package main

import (
	"context"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func leaveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "leave",
		Short: "Take this peer out of the network for good",
		Long: `Hand this peer's replicas to others, tell the network that it has left, and stop
it. To come back it needs a new token. To stop a peer for a while, end its
'peer run' instead.`,
		Example: "  peer leave",
		RunE: func(*cobra.Command, []string) error {
			return a.call(func(ctx context.Context, peer *client.Client) error {
				if err := peer.Leave(ctx); err != nil {
					return ifUnknown(err, "It is safe to run `peer leave` again.")
				}
				return a.print(struct{}{}, "This peer has left the network, and is stopping.\n")
			})
		},
	}
}
