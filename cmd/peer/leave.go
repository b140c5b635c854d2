package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func leaveCommand(a *app) *cobra.Command {
	var options client.LeaveOptions
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "Take this peer out of the network for good",
		Long: `Hand this peer's replicas to others, end its certificate, and stop it. To come
back it needs a new token, and gets a new ID. An admin leaves only while another
admin is running. To stop a peer for a while, end its 'peer run' instead.`,
		Example: `  peer leave
  peer leave --force`,
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				departure, err := peer.LeaveWith(ctx, options)
				if err != nil {
					return ifUnknown(err, "It is safe to run `peer leave` again.")
				}
				if !departure.Recorded {
					fmt.Fprintf(a.console.stderr, "peer: warning: no member has stored the end of this peer's certificate; run `peer revoke %s` on an admin\n", departure.ID)
				}
				return a.console.print(departure, "This peer has left the network, and is stopping.\n")
			})
		},
	}
	cmd.Flags().BoolVar(&options.Force, "force", false, "leave even if no other admin is running, or no member can be told")
	return cmd
}
