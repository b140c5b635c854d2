package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func statusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show this peer's identity and addresses",
		Example: `  peer status
  peer status --json | jq -r '.addrs[0]'`,
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				status, err := peer.Status(ctx)
				if err != nil {
					return err
				}
				rows := [][]string{
					{"Name", status.Name}, {"ID", status.ID}, {"Role", string(status.Role)}, {"Network", status.NetworkID},
				}
				if status.Role != client.RoleGuest {
					rows = append(rows, []string{"Load", fmt.Sprintf("%.2f across the network", status.NetworkLoad)})
				}
				for _, addr := range status.Addrs {
					rows = append(rows, []string{"Address", addr})
				}
				// A peer that has not been restarted since an upgrade does not know the request.
				forwards, _ := peer.Forwards(ctx)
				for _, f := range forwards {
					rows = append(rows, []string{"Forward", f.Name + ": " + forwardText(f.ForwardEvent)})
				}
				return a.console.print(struct {
					client.Status
					Forwards []client.LastingForward `json:"forwards"`
				}{status, forwards}, table(rows...))
			})
		},
	}
}
